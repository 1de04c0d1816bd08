//! The log, on standard error.

use std::io::IsTerminal;

use rowcall_common::Error;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::output::terminal;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    /// `RUST_LOG` overrides `level`.
    pub fn start(self, level: &str) {
        let lines = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        let lines = match self {
            Self::Text => lines.with_ansi(std::io::stderr().is_terminal() && console::colors_enabled_stderr()).boxed(),
            Self::Json => lines.json().flatten_event(true).boxed(),
        };
        let wanted = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
        tracing_subscriber::registry().with(lines).with(wanted).with(filter_fn(is_safe)).init();
    }

    /// Says something that scripts wait for, whatever the level.
    pub fn announce(self, message: &str) {
        self.say("INFO", message, || terminal::note(message));
    }

    pub fn fail(self, error: &Error) {
        self.say("ERROR", &error.message, || terminal::error(error));
    }

    fn say(self, level: &str, message: &str, as_text: impl FnOnce()) {
        let Self::Json = self else { return as_text() };
        let line = serde_json::json!({"timestamp": jiff::Timestamp::now(), "level": level, "message": message});
        terminal::note(&line.to_string());
    }
}

/// Drivers log statements, which hold keys, and transports log frames. No setting lets those through.
fn is_safe(event: &Metadata<'_>) -> bool {
    event.target().starts_with("rowcall")
        || (event.target().starts_with("opentelemetry") && *event.level() <= Level::WARN)
}
