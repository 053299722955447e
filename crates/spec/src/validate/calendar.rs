use duely_proto::v1::Calendar;
use duely_schedule::Days;
use jiff::civil::Date;

use super::{check_long_name, require};
use crate::Invalid;
use crate::error::clip;

/// How many dates each of a calendar's lists holds.
const DATES: usize = 10_000;
const WEEKDAYS: [&str; 7] =
    ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

/// Checks a calendar's name, dates and weekdays.
pub fn validate_calendar(calendar: &Calendar) -> Result<(), Invalid> {
    check_long_name("name", &calendar.name)?;
    calendar_days(calendar).map(drop)
}

/// The days that a calendar allows, in the form that a timetable looks them up in.
pub fn calendar_days(calendar: &Calendar) -> Result<Days, Invalid> {
    let mut weekdays = 0u8;
    for (index, name) in calendar.exclude_weekdays.iter().enumerate() {
        let (field, name) = (format!("exclude_weekdays[{index}]"), clip(name).to_lowercase());
        let Some(day) = WEEKDAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name))
        else {
            return Err(Invalid::new(field, format!("`{name}` is not a weekday from mon to sun")));
        };
        require!(weekdays >> day & 1 == 0, field, "`{name}` is listed twice");
        weekdays |= 1 << day;
    }
    let included = dates("include_dates", &calendar.include_dates)?;
    require!(
        weekdays.count_ones() < 7 || !included.is_empty(),
        "exclude_weekdays",
        "every weekday is excluded and `include_dates` is empty, so no day is left"
    );
    Ok(Days::new(weekdays, dates("exclude_dates", &calendar.exclude_dates)?, included))
}

fn dates(field: &str, texts: &[String]) -> Result<Vec<i32>, Invalid> {
    require!(texts.len() <= DATES, field, "there are {}, and the limit is {DATES}", texts.len());
    let day = |(index, text): (usize, &String)| match text.parse::<Date>() {
        Ok(date) if text.len() == "YYYY-MM-DD".len() => {
            Ok((date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24) as i32)
        }
        _ => {
            let cause = format!("`{}` is not a valid date in the form YYYY-MM-DD", clip(text));
            Err(Invalid::new(format!("{field}[{index}]"), cause))
        }
    };
    texts.iter().enumerate().map(day).collect()
}
