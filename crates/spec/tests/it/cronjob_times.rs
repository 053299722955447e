//! An imported schedule fires when the CronJob did. The model here builds an expression together
//! with its meaning, so it shares no parser with the import.

use duely_proto::time::SECOND;
use duely_schedule::{Cron, Dialect, Zone};
use duely_spec::Timetable;
use jiff::{Timestamp, ToSpan};
use proptest::prelude::*;
use serde_json::json;

use crate::cronjob::{cronjob, imported};
use crate::seeded;

const HOUR: i64 = 3600 * SECOND;

#[derive(Clone, Debug)]
struct Field {
    text: String,
    values: Vec<i8>,
    /// It has a star with no step over 1.
    is_open: bool,
}

fn field(least: i8, most: i8, names: &'static str) -> impl Strategy<Value = Field> {
    let step = prop::option::of(prop_oneof![4 => 1..5usize, 1 => 5..70usize]);
    let item = (0..6, least..=most, least..=most, step, any::<bool>());
    let item = item.prop_map(move |(form, a, b, step, is_named)| {
        let name = |value: i8| match names.split_whitespace().nth((value - least) as usize) {
            Some(name) if is_named => name.to_owned(),
            _ => value.to_string(),
        };
        let (range, low, high) = match form {
            0 | 1 => ("*".into(), least, most),
            2 => ("?".into(), least, most),
            3 => (format!("{}-{}", name(a.min(b)), name(a.max(b))), a.min(b), a.max(b)),
            _ => (name(a), a, if step.is_some() { most } else { a }),
        };
        Field {
            text: range + &step.map(|step| format!("/{step}")).unwrap_or_default(),
            values: (low..=high).step_by(step.unwrap_or(1)).collect(),
            is_open: form <= 2 && step.unwrap_or(1) == 1,
        }
    });
    prop::collection::vec(item, 1..3).prop_map(|items| Field {
        text: Vec::from_iter(items.iter().map(|item| item.text.as_str())).join(","),
        values: items.iter().flat_map(|item| item.values.clone()).collect(),
        is_open: items.iter().any(|item| item.is_open),
    })
}

fn fields() -> impl Strategy<Value = [Field; 5]> {
    let months = field(1, 12, "jan FEB Mar apr may jun jul aug sep oct nov dec");
    let weekdays = field(0, 6, "SUN mon Tue wed thu fri SAT");
    (field(0, 59, ""), field(0, 23, ""), field(1, 31, ""), months, weekdays).prop_map(Into::into)
}

/// Kubernetes fires whenever the wall clock matches.
fn fires([minute, hour, day, month, weekday]: &[Field; 5], zone: &Zone, at: i64) -> bool {
    let wall = zone.time_zone().to_datetime(Timestamp::from_microsecond(at).unwrap());
    let by_date = day.values.contains(&wall.day());
    let by_weekday = weekday.values.contains(&wall.weekday().to_sunday_zero_offset());
    let is_both = day.is_open || weekday.is_open;
    minute.values.contains(&wall.minute())
        && hour.values.contains(&wall.hour())
        && month.values.contains(&wall.month())
        && if is_both { by_date && by_weekday } else { by_date || by_weekday }
}

/// The schedule that the import gives, and its warnings.
fn import(fields: &[Field; 5], zone: &str) -> (Option<Timetable>, String) {
    let text = Vec::from_iter(fields.iter().map(|field| field.text.as_str())).join(" ");
    let (jobs, warnings) =
        imported(cronjob(json!({"schedule": text, "timeZone": zone}), json!({})));
    assert_eq!(duely_spec::warnings::of_job(&jobs[0]), []);
    let timetable = jobs[0].schedule.as_ref().map(|it| Timetable::new(it, 0, None).unwrap());
    (timetable, warnings.join("\n"))
}

fn micros(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_microsecond()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_days_and_times_are_the_same(fields in fields()) {
        let (timetable, _) = import(&fields, "UTC");
        let ours = |at: i64| timetable.as_ref().is_some_and(|it| it.next_after(at - 1) == Some(at));
        let time = (i64::from(fields[1].values[0]) * 60 + i64::from(fields[0].values[0])) * 60 * SECOND;
        let start: Timestamp = "2032-01-01T00:00Z".parse().unwrap();
        let days = Vec::from_iter(start.series(24.hours()).take(366).map(Timestamp::as_microsecond));
        let day = days.iter().find(|day| fires(&fields, &Zone::UTC, *day + time)).unwrap_or(&days[0]);
        let minutes = (0..24 * 60).map(|minute| day + minute * 60 * SECOND);
        for at in days.iter().map(|day| day + time).chain(minutes) {
            prop_assert_eq!(ours(at), fires(&fields, &Zone::UTC, at), "at {}", at);
        }
    }

    #[test]
    fn a_change_of_the_clocks_is_the_same_or_is_warned_of(fields in fields()) {
        let zone = Zone::named("America/New_York").unwrap();
        let (timetable, warnings) = import(&fields, zone.name());
        let advised = warnings.split('"').nth(1).map(|it| Cron::parse(it, Dialect::Spring).unwrap());
        for change in [micros("2031-03-09T07:00Z"), micros("2031-11-02T06:00Z")] {
            for at in (change - 2 * HOUR..change + 2 * HOUR).step_by(60 * SECOND as usize) {
                let next = match (&advised, &timetable) {
                    (Some(spring), _) => spring.next_after(&zone, at - 1),
                    _ if warnings.contains("clocks change") => continue,
                    (None, timetable) => timetable.as_ref().and_then(|it| it.next_after(at - 1)),
                };
                prop_assert_eq!(next == Some(at), fires(&fields, &zone, at), "at {}", at);
            }
        }
    }
}
