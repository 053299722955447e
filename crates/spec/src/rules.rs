//! Checks of single values, and the report that gathers what they refuse.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::limits;
use duely_proto::time::{Duration, Micros, Timestamp};
use duely_schedule::END_OF_TIME;

use crate::error::{MAX_FAULTS, clip};
use crate::template::is_key_char;
use crate::{Invalid, format_duration};

pub(crate) type Checked = Result<(), Invalid>;

/// Three such names and their separators fit in the 249 characters of a Kafka topic's name.
const SHORT_NAME: usize = 63;
/// Linux passes no longer argument or environment entry to a program.
const ARGUMENT: usize = 128 * 1024 - 1;
const LONGEST_SPAN: i64 = duely_units::LONGEST_DURATION as i64;

/// Returns a refusal of `field` unless the condition holds.
macro_rules! require {
    ($holds:expr, $field:expr, $($cause:tt)+) => {
        if !$holds {
            return Err($crate::Invalid::new($field, format!($($cause)+)));
        }
    };
}
pub(crate) use require;

/// Adds a refusal of `field` to the report unless the condition holds.
macro_rules! check {
    ($report:expr, $holds:expr, $field:expr, $($cause:tt)+) => {
        if !$holds {
            $report.add(Err($crate::Invalid::new($field, format!($($cause)+))));
        }
    };
}
pub(crate) use check;

/// Every rule that was found broken, up to a limit.
#[derive(Default)]
pub(crate) struct Report(Vec<Invalid>);

impl Report {
    pub fn of(check: impl FnOnce(&mut Report)) -> Vec<Invalid> {
        let mut report = Report::default();
        check(&mut report);
        report.0
    }

    pub fn first(check: impl FnOnce(&mut Report)) -> Checked {
        Report::of(check).into_iter().next().map_or(Ok(()), Err)
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > MAX_FAULTS
    }

    /// Whether the rule was kept.
    pub fn add(&mut self, checked: Checked) -> bool {
        let is_kept = checked.is_ok();
        if !self.is_full() {
            self.0.extend(checked.err());
        }
        is_kept
    }

    pub fn within(&mut self, parent: impl std::fmt::Display, check: impl FnOnce(&mut Report)) {
        for invalid in Report::of(check) {
            self.add(Err(invalid.within(&parent.to_string())));
        }
    }
}

/// Checks the name of a namespace, a queue or the like; `kind` becomes the refusal's field. These
/// names are parts of Kafka topic names, which dots divide, so they hold none.
pub fn validate_name(kind: &str, name: &str) -> Result<(), Invalid> {
    check_name(kind, name, SHORT_NAME, "-_")
}

pub fn validate_job_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_long_name(field, name)
}

/// Checks the name of an event, such as `order.paid`; `field` becomes the refusal's field.
pub fn validate_event_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_long_name(field, name)
}

pub(crate) fn check_queue(field: &str, queue: &str) -> Checked {
    validate_name(field, duely_proto::or_default(queue))
}

/// Checks the names, the count and the size of a job's or a run's parameters.
pub fn validate_params(params: &BTreeMap<String, String>) -> Result<(), Invalid> {
    Report::first(|report| check_params(report, params))
}

pub(crate) fn check_params(report: &mut Report, params: &BTreeMap<String, String>) {
    if report.add(check_count("params", params.len(), limits::PARAMS)) {
        let size: usize = params.iter().map(|(name, value)| name.len() + value.len()).sum();
        report.add(check_size("params", size, limits::PARAMS_SIZE));
        for name in params.keys() {
            report.add(check_key(&format!("params.{}", clip(name)), name));
        }
    }
}

pub(crate) fn check_count(field: &str, count: usize, limit: usize) -> Checked {
    require!(count <= limit, field, "there are {count}, and the limit is {limit}");
    Ok(())
}

/// The name of a job, a step or a calendar.
pub(crate) fn check_long_name(field: &str, name: &str) -> Checked {
    check_name(field, name, limits::NAME, "-_.")
}

pub(crate) fn check_name(field: &str, name: &str, longest: usize, marks: &str) -> Checked {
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
pub(crate) fn check_key(field: &str, name: &str) -> Checked {
    require!(
        name.starts_with(is_key_char) && name.chars().all(|c| is_key_char(c) || c == '.'),
        field,
        "`{}` is not a valid name: use letters, digits and any of `-_.`, with no dot first",
        clip(name)
    );
    check_size(field, name.len(), limits::NAME)
}

pub(crate) fn check_keys(report: &mut Report, field: &str, names: &[String]) {
    if !report.add(check_count(field, names.len(), limits::PARAMS)) {
        return;
    }
    let mut seen = BTreeSet::new();
    for (index, name) in names.iter().enumerate() {
        let field = format!("{field}[{index}]");
        if report.add(check_key(&field, name)) {
            check!(report, seen.insert(name), field, "`{name}` is listed twice");
        }
    }
}

pub(crate) fn check_size(field: &str, size: usize, limit: usize) -> Checked {
    require!(size <= limit, field, "the size is {size} bytes, and the limit is {limit}");
    Ok(())
}

pub(crate) fn check_argument(field: &str, text: &str) -> Checked {
    require!(!text.contains('\0'), field, "must not hold a NUL character");
    check_size(field, text.len(), ARGUMENT)
}

/// Text of one line.
pub(crate) fn check_line(field: &str, text: &str, limit: usize) -> Checked {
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

pub(crate) fn check_nanos(field: &str, nanos: i32) -> Checked {
    require!((0..1_000_000_000).contains(&nanos), field, "`nanos` must be from 0 to 999999999");
    Ok(())
}

pub(crate) fn check_enum<E: TryFrom<i32>>(field: &str, number: i32) -> Checked {
    require!(E::try_from(number).is_ok(), field, "this release does not know the value {number}");
    Ok(())
}
