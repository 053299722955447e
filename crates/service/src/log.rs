//! Logs: to standard error, with times in UTC to the microsecond.

use std::fmt::Display;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// The flags that shape the log. Flatten it into a program's arguments.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Logs", about = None, long_about = None)]
pub struct LogArgs {
    /// error, warn, info, debug or trace; add MODULE=LEVEL after a comma for one part or library
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = parse_filter)]
    log_level: Targets,

    /// The form of a line
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
}

/// The form of a log line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    /// For people
    Text,
    /// One JSON object a line
    Json,
}

impl LogArgs {
    /// Starts logging. Only the first call in a process has any effect.
    pub fn init(&self) {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        // Reporting a failed write means printing to the same closed stream, which panics.
        let lines = lines.log_internal_errors(false);
        let registry = tracing_subscriber::registry().with(self.log_level.clone());
        let _ = match self.log_format {
            LogFormat::Json => registry.with(lines.json().flatten_event(true)).try_init(),
            LogFormat::Text => {
                let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
                let colour = std::io::stderr().is_terminal() && !plain;
                registry.with(lines.with_target(false).with_ansi(colour)).try_init()
            }
        };
    }
}

/// A bare level is for Duely's own modules. Libraries stay at `warn` unless they are named, since
/// their detail drowns ours and can show requests' headers.
fn parse_filter(text: &str) -> Result<Targets, String> {
    let level = |text: &str| {
        let level = text.trim().parse::<LevelFilter>().ok().filter(|_| !text.trim().is_empty());
        level.ok_or_else(|| format!("{text:?} is not one of error, warn, info, debug and trace"))
    };
    let (mut own, mut targets) = (LevelFilter::INFO, Targets::new());
    for part in text.split(',') {
        match part.split_once('=') {
            Some((module, text)) => targets = targets.with_target(module.trim(), level(text)?),
            None => own = level(part)?,
        }
    }
    Ok(targets.with_target("duely", own).with_default(own.min(LevelFilter::WARN)))
}

/// Logs a fault that repeats in two lines: one when it begins, and one when it ends.
#[derive(Debug)]
pub struct Outage {
    operation: String,
    patience: Duration,
    since: Option<Instant>,
    active: bool,
}

impl Outage {
    /// `operation` completes "cannot ...", as in "trim the journal".
    pub fn new(operation: impl Into<String>) -> Self {
        Self { operation: operation.into(), patience: Duration::ZERO, since: None, active: false }
    }

    /// Says nothing of a fault that passes, or is [`explained`](Self::explained), within this time.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The operation failed for a reason that the log already gives.
    pub fn explained(&mut self) {
        self.since = None;
    }

    /// The operation failed, and will be tried again.
    pub fn failed(&mut self, cause: impl Display) {
        let lasting = self.since.get_or_insert_with(Instant::now).elapsed() >= self.patience;
        if lasting && !std::mem::replace(&mut self.active, true) {
            tracing::warn!("cannot {}, and will keep trying: {cause}", self.operation);
        }
    }

    /// The operation worked.
    pub fn succeeded(&mut self) {
        self.since = None;
        if std::mem::take(&mut self.active) {
            tracing::info!("can {} again", self.operation);
        }
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn a_level_is_for_our_own_modules_unless_another_is_named() {
        let filter = parse_filter("DEBUG, h2=trace").unwrap();
        assert!(filter.would_enable("duely_master::link", &Level::DEBUG));
        assert!(filter.would_enable("h2::codec", &Level::TRACE));
        assert!(!filter.would_enable("hyper", &Level::INFO));
        assert!(parse_filter("loud").unwrap_err().contains("\"loud\" is not one of"));
    }
}
