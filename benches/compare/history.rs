//! The grants of one lock, as its contenders recorded them: checked first, then measured.

use std::ops::Range;

use hdrhistogram::Histogram;

/// A measured stretch of the monotonic clock, in nanoseconds.
pub type Window = Range<i64>;

#[derive(Clone, Copy, Debug)]
struct Grant {
    contender: usize,
    asked: i64,
    granted: i64,
    released: i64,
    /// Negative for a lock that has no queue.
    ticket: i64,
}

pub struct History {
    /// In order of time, once checked.
    grants: Vec<Grant>,
    served: Vec<bool>,
}

pub struct Figures {
    /// Grants a second, in each window.
    pub rates: Vec<f64>,
    /// From a release to the next grant, in nanoseconds.
    pub handoffs: Histogram<u64>,
    /// For each grant, how many contenders had asked earlier and were still waiting.
    pub overtakes: f64,
    /// The most grants that went to others during one wait.
    pub longest_wait: usize,
    /// The share of grants that followed the grant of a lower ticket.
    pub in_order: f64,
}

impl History {
    pub fn new(contenders: usize) -> History {
        History { grants: Vec::new(), served: vec![false; contenders] }
    }

    pub fn len(&self) -> usize {
        self.grants.len()
    }

    pub fn served_all(&self) -> bool {
        !self.served.contains(&false)
    }

    /// Adds the grants in a driver's reply.
    pub fn record(&mut self, reply: &str) {
        for line in reply.lines() {
            let mut fields = line.split_ascii_whitespace().map(|field| field.parse::<i64>().ok());
            let [contender, asked, granted, released, ticket] = std::array::from_fn(|_| {
                fields.next().flatten().unwrap_or_else(|| panic!("odd line {line:?}"))
            });
            self.served[contender as usize] = true;
            self.grants.push(Grant { contender: contender as usize, asked, granted, released, ticket });
        }
    }

    /// Panics if two holds overlap, or if a ticket was served after a higher one.
    pub fn check(&mut self, label: &str) {
        self.grants.sort_by_key(|grant| grant.granted);
        for [earlier, later] in self.grants.array_windows() {
            assert!(earlier.released <= later.granted, "{label}: two holders: {earlier:?}, {later:?}");
            let in_order = later.ticket < 0 || earlier.ticket < later.ticket;
            assert!(in_order, "{label}: out of order: {earlier:?}, {later:?}");
        }
    }

    pub fn rate(&self, window: &Window) -> f64 {
        self.within(window).len() as f64 * 1e9 / (window.end - window.start) as f64
    }

    /// The queue must have drained, so that even a starved contender's wait is on record.
    pub fn figures(&self, windows: &[Window]) -> Figures {
        let measured: Vec<_> = windows.iter().map(|window| self.within(window)).collect();
        let mut handoffs = Histogram::new(3).expect("three digits are allowed");
        for [earlier, later] in measured.iter().flat_map(|range| self.grants[range.clone()].array_windows()) {
            handoffs.record((later.granted - earlier.released) as u64).expect("the histogram grows");
        }
        let overtakes = self.overtakes();
        let total: usize = measured.iter().flat_map(|range| &overtakes[range.clone()]).sum();
        let count: usize = measured.iter().map(Range::len).sum();
        let span = measured[0].start..measured[measured.len() - 1].end;
        let waits = self.grants.iter().enumerate().map(|(index, grant)| self.before(grant.asked)..index);
        let waits = waits.filter(|wait| wait.start < span.end && span.start <= wait.end);
        let in_order = self.grants.array_windows().filter(|[a, b]| a.ticket < b.ticket).count();
        Figures {
            rates: windows.iter().map(|window| self.rate(window)).collect(),
            handoffs,
            overtakes: total as f64 / count.max(1) as f64,
            longest_wait: waits.map(|wait| wait.len()).max().unwrap_or(0),
            in_order: in_order as f64 / (self.grants.len() - 1) as f64,
        }
    }

    /// For each grant, the number of later grants that had been asked for earlier.
    fn overtakes(&self) -> Vec<usize> {
        // Walking backwards, only a contender's next request can be older than the one in hand.
        let mut next_asked = vec![None; self.served.len()];
        let mut sorted: Vec<i64> = Vec::new();
        let mut overtakes = vec![0; self.grants.len()];
        for (index, grant) in self.grants.iter().enumerate().rev() {
            if let Some(old) = next_asked[grant.contender].replace(grant.asked) {
                sorted.remove(sorted.partition_point(|&asked| asked < old));
            }
            overtakes[index] = sorted.partition_point(|&asked| asked < grant.asked);
            sorted.insert(overtakes[index], grant.asked);
        }
        overtakes
    }

    fn within(&self, window: &Window) -> Range<usize> {
        self.before(window.start)..self.before(window.end)
    }

    fn before(&self, time: i64) -> usize {
        self.grants.partition_point(|grant| grant.granted < time)
    }
}

impl Figures {
    pub fn rate(&self) -> f64 {
        median(self.rates.clone())
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
