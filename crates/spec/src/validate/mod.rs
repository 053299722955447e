//! The rules that a job or a calendar must keep, however it arrived.

mod action;
mod calendar;
mod job;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::limits;
use duely_proto::time::{Duration, Micros, Timestamp};
use duely_schedule::END_OF_TIME;

pub(crate) use action::check_variable;
pub use calendar::{calendar_days, validate_calendar};
pub use job::validate;

use crate::error::clip;
use crate::template::is_key_char;
use crate::units::DAY;
use crate::{Invalid, format_duration};

type Checked = Result<(), Invalid>;

/// Three such names and their separators fit in the 249 characters of a Kafka topic's name.
const SHORT_NAME: usize = 63;
/// A hundred years: sums of times and durations stay far from overflow.
const LONGEST_SPAN: i64 = 36_500 * DAY;

/// Returns a refusal of `field` unless the condition holds.
macro_rules! require {
    ($holds:expr, $field:expr, $($cause:tt)+) => {
        if !$holds {
            return Err($crate::Invalid::new($field, format!($($cause)+)));
        }
    };
}
use require;

/// Checks the name of a namespace, a queue or the like; `kind` becomes the refusal's field. These
/// names are parts of Kafka topic names, which dots divide, so they hold none.
pub fn validate_name(kind: &str, name: &str) -> Result<(), Invalid> {
    check_name(kind, name, SHORT_NAME, "-_")
}

/// Checks the names, the count and the size of a job's or a run's parameters.
pub fn validate_params(params: &BTreeMap<String, String>) -> Result<(), Invalid> {
    let (count, most) = (params.len(), limits::PARAMS);
    require!(count <= most, "params", "there are {count}, and the limit is {most}");
    let size: usize = params.iter().map(|(name, value)| name.len() + value.len()).sum();
    check_size("params", size, limits::PARAMS_SIZE)?;
    params.keys().try_for_each(|name| check_key(&format!("params.{}", clip(name)), name))
}

/// The name of a job, a step or a calendar.
fn check_long_name(field: &str, name: &str) -> Checked {
    check_name(field, name, limits::NAME, "-_.")
}

fn check_name(field: &str, name: &str, longest: usize, marks: &str) -> Checked {
    require!(!name.is_empty(), field, "a name is required");
    require!(
        name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
            && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'),
        field,
        "`{}` is not a valid name: use ASCII letters, digits and any of `{marks}`, and start with \
         a letter, a digit or `_`",
        clip(name)
    );
    check_size(field, name.len(), longest)
}

/// The name of a parameter or a secret.
fn check_key(field: &str, name: &str) -> Checked {
    require!(
        name.starts_with(is_key_char) && name.chars().all(|c| is_key_char(c) || c == '.'),
        field,
        "`{}` is not a valid name: use letters, digits and any of `-_.`, with no dot first",
        clip(name)
    );
    check_size(field, name.len(), limits::NAME)
}

fn check_keys(field: &str, names: &[String]) -> Checked {
    let (count, most) = (names.len(), limits::PARAMS);
    require!(count <= most, field, "there are {count}, and the limit is {most}");
    let mut seen = BTreeSet::new();
    for (index, name) in names.iter().enumerate() {
        let field = format!("{field}[{index}]");
        check_key(&field, name)?;
        require!(seen.insert(name), field, "`{name}` is listed twice");
    }
    Ok(())
}

fn check_size(field: &str, size: usize, limit: usize) -> Checked {
    require!(size <= limit, field, "the size is {size} bytes, and the limit is {limit}");
    Ok(())
}

/// Text of one line.
fn check_line(field: &str, text: &str, limit: usize) -> Checked {
    require!(!text.contains(char::is_control), field, "must not hold a control character");
    check_size(field, text.len(), limit)
}

pub(crate) fn check_span(field: &str, span: Option<Duration>, least: i64) -> Checked {
    let Some(span) = span else { return Ok(()) };
    let micros = span.micros();
    require!(least != 1 || micros > 0, field, "must be more than zero");
    require!(micros >= least, field, "must be at least {}", format_duration(least));
    require!(micros <= LONGEST_SPAN, field, "must be at most {}", format_duration(LONGEST_SPAN));
    check_nanos(field, span.nanos)
}

pub(crate) fn check_time(field: &str, time: Timestamp) -> Result<i64, Invalid> {
    check_nanos(field, time.nanos)?;
    let at = time.micros();
    require!((0..=END_OF_TIME).contains(&at), field, "must be within the years 1970 to 9998");
    Ok(at)
}

fn check_nanos(field: &str, nanos: i32) -> Checked {
    require!((0..1_000_000_000).contains(&nanos), field, "`nanos` must be from 0 to 999999999");
    Ok(())
}

fn check_enum<E: TryFrom<i32>>(field: &str, number: i32) -> Checked {
    require!(E::try_from(number).is_ok(), field, "this release does not know the value {number}");
    Ok(())
}
