//! The grammar of a whole expression, in each dialect.

use crate::cron::{Cron, Dialect};
use crate::error::Error;
use crate::field::{HOURS, MINUTES, MONTH, SECONDS, month_days, weekdays, years};

/// Room for every value of every field, written out.
pub(crate) const MAX_LENGTH: usize = 2048;

pub(crate) fn read(text: &str, dialect: Dialect) -> Result<Cron, Error> {
    if text.len() > MAX_LENGTH {
        return Err(Error::Form(format!("the expression is over {MAX_LENGTH} bytes long")));
    }
    let text = expand_macro(text.trim(), dialect)?.to_ascii_uppercase();
    let [second, minute, hour, day, month, weekday, year] = split(&text, dialect)?;
    let is_open = |field: &str| field.starts_with(['*', '?']);
    let is_interval = |field: &&str| field.contains(['*', '?', '-', '/']);
    let cron = Cron {
        seconds: SECONDS.set(second, dialect)?,
        minutes: MINUTES.set(minute, dialect)?,
        hours: HOURS.set(hour, dialect)? as u32,
        days: month_days(day, dialect)?,
        months: MONTH.set(month, dialect)? as u16,
        weekdays: weekdays(weekday, dialect)?,
        years: years(year)?,
        either_day: dialect != Dialect::Spring && !is_open(day) && !is_open(weekday),
        both_passes: dialect == Dialect::Spring || [second, minute, hour].iter().any(is_interval),
        fires_for_gap: dialect != Dialect::Spring,
    };
    if cron.can_fire() { Ok(cron) } else { Err(Error::NeverFires) }
}

fn expand_macro(text: &str, dialect: Dialect) -> Result<&str, Error> {
    let Some(name) = text.strip_prefix('@') else { return Ok(text) };
    let cause = match name.to_ascii_lowercase().as_str() {
        _ if dialect == Dialect::Quartz => "a Quartz expression has no macros; use `cron`",
        "yearly" | "annually" => return Ok("0 0 0 1 1 *"),
        "monthly" => return Ok("0 0 0 1 * *"),
        "weekly" => return Ok("0 0 0 * * 0"),
        "daily" | "midnight" => return Ok("0 0 0 * * *"),
        "hourly" => return Ok("0 0 * * * *"),
        "reboot" => "a cluster has no boot; start the job with `duely run`",
        name if name.starts_with("every") => "write a fixed rate as `every: 90s`",
        _ => "the macros are @yearly, @annually, @monthly, @weekly, @daily, @midnight and @hourly",
    };
    Err(Error::Form(format!("`{text}` is not supported: {cause}")))
}

/// All seven fields, with those that were left out filled in.
fn split(text: &str, dialect: Dialect) -> Result<[&str; 7], Error> {
    let given: Vec<&str> = text.split_whitespace().collect();
    let refuse = |cause: &str| Err(Error::Form(cause.to_owned()));
    let skipped = match (dialect, given.len()) {
        (_, 0) => return refuse("the expression is empty"),
        _ if given[0].contains("TZ=") => return refuse("give the zone as `timezone`, not `TZ=`"),
        (Dialect::Unix, 5) => 1,
        (_, 6) | (Dialect::Quartz, 7) => 0,
        (Dialect::Unix, count) => {
            let has_year = count == 7 && given[6].starts_with(['*', '1', '2']);
            let hint = if has_year { "; for a year, use `quartz`" } else { "" };
            return refuse(&format!(
                "expected 5 fields (minute, hour, day of month, month, day of week), \
                 or 6 with seconds first, but found {count}{hint}"
            ));
        }
        (Dialect::Spring, count) => {
            return refuse(&format!(
                "expected 6 fields (second, minute, hour, day of month, month, day of week), \
                 but found {count}"
            ));
        }
        (Dialect::Quartz, count) => {
            return refuse(&format!(
                "expected 6 fields (second, minute, hour, day of month, month, day of week), \
                 or 7 with the year last, but found {count}"
            ));
        }
    };
    let mut fields = ["0", "*", "*", "*", "*", "*", "*"];
    fields[skipped..skipped + given.len()].copy_from_slice(&given);
    let one_day_is_open = (fields[3] == "?") != (fields[5] == "?");
    if dialect == Dialect::Quartz && !(one_day_is_open && text.matches('?').count() == 1) {
        return refuse(
            "exactly one of day of month and day of week must be `?`, and no other field",
        );
    }
    if dialect == Dialect::Spring && [0, 1, 2, 4].iter().any(|&at| fields[at].contains('?')) {
        return refuse("only day of month and day of week may be `?`");
    }
    Ok(fields)
}
