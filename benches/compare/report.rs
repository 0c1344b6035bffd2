//! What a scenario found, as Markdown that also reads well in a terminal.

use std::fmt;

pub const TARGET_COLUMNS: [&str; 5] = ["Scenario", "Measure", "Target", "Measured", "Verdict"];

/// The targets and the last release are printed, and left out of the docs.
pub struct Report {
    /// What ran, and for how long.
    pub caption: String,
    pub table: Table,
    pub last_release: Table,
    targets: Vec<[String; 4]>,
    /// An SVG document.
    pub chart: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
    Exactly(f64),
}

impl Report {
    pub fn new(caption: String, table: Table) -> Report {
        Report { caption, table, last_release: Table::new(&[]), targets: Vec::new(), chart: None }
    }

    /// `measured` is `None` when a contestant that it needs was left out.
    pub fn target(&mut self, measure: &str, bound: Bound, unit: &str, measured: Option<f64>) {
        let (words, limit, holds): (_, _, fn(&f64, &f64) -> bool) = match bound {
            Bound::AtLeast(limit) => ("at least", limit, f64::ge),
            Bound::AtMost(limit) => ("at most", limit, f64::le),
            Bound::Under(limit) => ("under", limit, f64::lt),
            Bound::Exactly(limit) => ("exactly", limit, f64::eq),
        };
        let (shown, verdict) = match measured {
            None => (NONE.into(), "not run"),
            Some(value) => (number(value) + unit, if holds(&value, &limit) { "met" } else { "**missed**" }),
        };
        self.targets.push([measure.into(), format!("{words} {limit}{unit}"), shown, verdict.into()]);
    }

    pub fn target_rows(&self, scenario: &str) -> Table {
        let mut table = Table::new(&TARGET_COLUMNS);
        for target in &self.targets {
            table.row([format!("`{scenario}`")].into_iter().chain(target.clone()));
        }
        table
    }
}

/// The cell for what does not apply.
pub const NONE: &str = "-";

pub struct Table {
    columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(columns: &[&str]) -> Table {
        Table { columns: columns.iter().map(|&column| column.into()).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Removes the columns that apply to no row.
    pub fn trim(&mut self) {
        for index in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[index] == NONE) {
                self.columns.remove(index);
                for row in &mut self.rows {
                    row.remove(index);
                }
            }
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let mut lines = vec![String::new(); self.rows.len() + 2];
        for (index, heading) in self.columns.iter().enumerate() {
            let cells = || self.rows.iter().map(|row| &row[index]);
            let width = cells().chain([heading]).map(|cell| cell.chars().count()).fold(3, usize::max);
            let figures = cells().all(|cell| cell == NONE || cell.starts_with(|c: char| c.is_ascii_digit()));
            let rule = format!("{:->width$}", if figures { ":" } else { "" });
            for (line, cell) in lines.iter_mut().zip([heading, &rule].into_iter().chain(cells())) {
                *line += &if figures { format!("| {cell:>width$} ") } else { format!("| {cell:width$} ") };
            }
        }
        lines.iter().try_for_each(|line| writeln!(f, "{line}|"))
    }
}

/// Whole numbers as they are; others to about three digits.
pub fn number(value: f64) -> String {
    if value < 100.0 && value.fract() != 0.0 {
        let decimals = [10.0, 0.2].iter().filter(|&&step| value < step).count() + 1;
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

pub fn duration(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (size, unit) = units.into_iter().find(|&(size, _)| nanoseconds >= size).unwrap_or((1.0, "ns"));
    format!("{} {unit}", number(nanoseconds / size))
}
