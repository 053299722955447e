//! Checks a calendar, and reads its days.

use duely_proto::v1::Calendar;
use duely_schedule::Days;
use jiff::civil::Date;

use crate::Invalid;
use crate::error::clip;
use crate::rules::{Report, check, check_count, check_long_name};

/// How many dates each of a calendar's lists holds.
const DATES: usize = 10_000;
const WEEKDAYS: [&str; 7] =
    ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

/// Checks a calendar's name, dates and weekdays.
pub fn validate_calendar(calendar: &Calendar) -> Result<(), Invalid> {
    Report::first(|report| check_calendar(report, calendar))
}

pub(crate) fn check_calendar(report: &mut Report, calendar: &Calendar) {
    report.add(check_long_name("name", &calendar.name));
    read_days(report, calendar);
}

/// The days that a calendar allows, in the form that a timetable looks them up in.
pub fn calendar_days(calendar: &Calendar) -> Result<Days, Invalid> {
    let mut days = Days::default();
    Report::first(|report| days = read_days(report, calendar)).map(|()| days)
}

fn read_days(report: &mut Report, calendar: &Calendar) -> Days {
    let mut weekdays = 0u8;
    for (index, name) in calendar.exclude_weekdays.iter().enumerate() {
        let (field, name) = (format!("exclude_weekdays[{index}]"), clip(name).to_lowercase());
        let day = WEEKDAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name));
        let bit = day.map_or(0, |day| 1 << day);
        check!(report, day.is_some(), &field, "`{name}` is not a weekday from mon to sun");
        check!(report, weekdays & bit == 0, field, "`{name}` is listed twice");
        weekdays |= bit;
    }
    let included = dates(report, "include_dates", &calendar.include_dates);
    check!(
        report,
        weekdays.count_ones() < 7 || !calendar.include_dates.is_empty(),
        "exclude_weekdays",
        "every weekday is excluded and `include_dates` is empty, so no day is left"
    );
    Days::new(weekdays, dates(report, "exclude_dates", &calendar.exclude_dates), included)
}

fn dates(report: &mut Report, field: &str, texts: &[String]) -> Vec<i32> {
    if !report.add(check_count(field, texts.len(), DATES)) {
        return Vec::new();
    }
    let day = |(index, text): (usize, &String)| {
        let date = text.parse::<Date>().ok().filter(|_| text.len() == "YYYY-MM-DD".len());
        check!(
            report,
            date.is_some(),
            format!("{field}[{index}]"),
            "`{}` is not a valid date in the form YYYY-MM-DD",
            clip(text)
        );
        Some((date?.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24) as i32)
    };
    texts.iter().enumerate().filter_map(day).collect()
}
