//! The library's events, from all tests of this process. A process has only one subscriber.

use std::io::Write;
use std::sync::{LazyLock, Mutex, Once};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

static LINES: Mutex<Vec<u8>> = Mutex::new(Vec::new());

static FILTER: LazyLock<reload::Handle<Targets, Registry>> = LazyLock::new(|| {
    let (filter, handle) = reload::Layer::new(Targets::new().with_default(Level::WARN));
    tracing_subscriber::registry()
        .with(filter)
        .with(fmt::layer().with_ansi(false).with_writer(|| Writer))
        .init();
    handle
});

/// Keeps warnings from now on.
pub fn keep_warnings() {
    LazyLock::force(&FILTER);
}

/// Keeps the library's events of every level from now on.
pub fn keep_everything() {
    static RAISED: Once = Once::new();
    RAISED.call_once(|| {
        let targets = Targets::new().with_default(Level::WARN).with_target("fairlock", Level::TRACE);
        FILTER.reload(targets).expect("change the filter");
    });
}

/// All that has been kept.
pub fn everything() -> String {
    String::from_utf8_lossy(&LINES.lock().unwrap()).into_owned()
}

pub fn warnings() -> String {
    everything().split_inclusive('\n').filter(|line| line.contains(" WARN ")).collect()
}

struct Writer;

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LINES.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
