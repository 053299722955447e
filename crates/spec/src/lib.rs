//! What a job may say, when it fires, and how it is written in a file.
//!
//! Nothing here reads a clock, a file or the network, so the core can call all of it. Times and
//! durations are in microseconds.

pub mod crontab;
mod day;
mod error;
mod file;
mod format;
pub mod json;
pub mod template;
mod timetable;
mod units;
mod validate;
pub mod warnings;
mod yaml;

pub use day::parse_day;
pub use duely_schedule::Days;
pub use error::{FileError, Invalid};
pub use file::{
    JobFile, Source, calendar_diff, decode_text, diff, export, json_schema, parse, to_json, to_yaml,
};
pub use timetable::{Timetable, describe, jitter};
pub use units::{format_duration, format_time, parse_duration, parse_time, parse_time_in};
pub use validate::{calendar_days, validate, validate_calendar, validate_name, validate_params};
