mod cases;
mod dialects;
mod model;

use duely_schedule::{Cron, Dialect};

/// Expressions that hold a `?` are read as Quartz.
fn parse(text: &str) -> Result<Cron, duely_schedule::Error> {
    Cron::parse(text, if text.contains('?') { Dialect::Quartz } else { Dialect::Unix })
}

/// Reads `2025-03-09T07:00`, in UTC.
fn micros(time: &str) -> i64 {
    format!("{time}Z").parse::<jiff::Timestamp>().unwrap().as_microsecond()
}
