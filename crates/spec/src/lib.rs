//! What a job may say, when it fires, and how it is written in a file.
//!
//! Nothing here reads a clock, a file or the network, so the core can call all of it. Times and
//! durations are in microseconds.

mod calendar;
pub mod cronjob;
pub mod crontab;
mod day;
mod error;
mod file;
mod format;
pub mod json;
mod labels;
mod lists;
mod rules;
pub mod template;
mod timetable;
mod units;
mod validate;
pub mod warnings;
mod yaml;

pub use calendar::{calendar_days, validate_calendar};
pub use day::{Period, parse_day, period_around};
pub use duely_schedule::Days;
pub use error::{FileError, Invalid};
pub use file::{
    JobFile, Source, calendar_diff, decode_text, diff, export, json_schema, parse, to_json, to_yaml,
};
pub use labels::{validate_label_key, validate_labels};
pub use rules::{validate_event_name, validate_job_name, validate_name, validate_params};
pub use timetable::{Timetable, describe, jitter};
pub use units::{
    format_duration, format_rate, format_time, parse_duration, parse_rate, parse_time,
    parse_time_in,
};
pub use validate::{validate, validate_approval, validate_signal_name};
