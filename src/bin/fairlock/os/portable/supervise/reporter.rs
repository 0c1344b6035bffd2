//! The supervisor's way to standard error, which is through a thread. A full pipe or a selection in the console would keep
//! it from ending the job in time.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::os::screen::Screen;

const MOST_PENDING: usize = 1000;
/// A wait that is shorter than this shows nothing.
const FIRST_REFRESH: Duration = Duration::from_millis(300);
const REFRESH: Duration = Duration::from_secs(1);
/// How long a job waits for the live line to be erased.
const CLEARING: Duration = Duration::from_millis(100);

type Order = Box<dyn FnOnce(&mut Screen) + Send>;

#[derive(Clone)]
pub struct Reporter {
    orders: SyncSender<Order>,
    /// When the live line is first due, if there is one.
    first_line: Option<Instant>,
}

impl Reporter {
    pub(super) fn start(live_line: bool) -> io::Result<Self> {
        let (orders, received) = mpsc::sync_channel::<Order>(MOST_PENDING);
        std::thread::Builder::new().spawn(move || {
            let mut screen = Screen::new();
            for order in received {
                order(&mut screen);
                screen.finish();
            }
        })?;
        let first_line = (live_line && Screen::can_show_line()).then(|| Instant::now() + FIRST_REFRESH);
        Ok(Self { orders, first_line })
    }

    fn order(&self, order: impl FnOnce(&mut Screen) + Send + 'static) {
        let _ = self.orders.try_send(Box::new(order));
    }

    pub(super) fn say(&self, message: &str) {
        let message = message.to_owned();
        self.order(move |screen| screen.say(&message));
    }

    /// Waits until the live line is due.
    pub async fn line_wanted(&self) {
        let Some(first) = self.first_line else { return std::future::pending().await };
        sleep(first.checked_duration_since(Instant::now()).unwrap_or(REFRESH)).await;
    }

    /// The first of the `forms` that fits is shown, with as much of the `details` as does.
    pub fn show(&self, forms: &[String], details: &str) {
        let forms = forms.to_vec();
        let details = details.to_owned();
        self.order(move |screen| screen.show_line(&forms, &details));
    }

    pub(super) async fn clear(&self) {
        let (done, is_done) = oneshot::channel::<()>();
        self.order(Screen::erase_line);
        self.order(|_| drop(done));
        let _ = timeout(CLEARING, is_done).await;
    }

    /// Writes the rest, however long that takes.
    pub(super) fn finish(&self) {
        let (done, is_done) = mpsc::channel::<()>();
        let _ = self.orders.send(Box::new(Screen::erase_line));
        let _ = self.orders.send(Box::new(|_| drop(done)));
        let _ = is_done.recv();
    }

    /// No run can enter our locks.
    pub fn note_nested_run(&self, _pid: i32) {}
}
