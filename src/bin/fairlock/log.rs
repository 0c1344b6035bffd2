//! Messages for the operator: one line each, on standard error only.

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::OnceLock;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use crate::text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verbosity {
    /// No warnings.
    Quiet,
    Normal,
    /// Each step.
    Verbose,
}

type Messenger = Box<dyn Fn(&str) + Send + Sync>;

static DIVERSION: OnceLock<Messenger> = OnceLock::new();

pub fn say(message: &str) {
    match DIVERSION.get() {
        Some(messenger) => messenger(message),
        // One write, so that lines from several processes do not mix.
        None => drop(std::io::stderr().write_all(line(message).as_bytes())),
    }
}

pub fn line(message: &str) -> String {
    format!("fairlock: {}\n", text::escape(message))
}

/// Hands every later message to `messenger`, for a process that must not wait for standard error.
pub fn divert(messenger: impl Fn(&str) + Send + Sync + 'static) {
    let _ = DIVERSION.set(Box::new(messenger));
}

/// Passes the `tracing` events of this command and its library to [`say`].
pub fn init(verbosity: Verbosity) {
    let level = match verbosity {
        Verbosity::Quiet => LevelFilter::ERROR,
        Verbosity::Normal => LevelFilter::WARN,
        Verbosity::Verbose => LevelFilter::DEBUG,
    };
    let _ = tracing::subscriber::set_global_default(Stderr(level));
}

struct Stderr(LevelFilter);

impl Subscriber for Stderr {
    /// Other crates' events are left out: some of them show what is sent to log in. Of a loss we tell ourselves.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_wanted = metadata.target().starts_with("fairlock") && metadata.target() != "fairlock::lost";
        metadata.is_event() && *metadata.level() <= self.0 && is_wanted
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            // The other fields repeat it, for programs.
            if field.name() == "message" {
                let _ = write!(line, "{value:?}");
            }
        });
        say(&line);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
