//! A job's `schedule`, or its `schedules`.

use duely_proto::limits;
use duely_proto::time::Micros;
use duely_proto::v1::schedule::Kind;
use duely_proto::v1::{JobSpec, Schedule};

use crate::Timetable;
use crate::rules::{
    Checked, Report, check, check_count, check_long_name, check_params, check_span, require,
};

pub(super) fn check_schedules(report: &mut Report, job: &JobSpec) {
    if let Some(schedule) = &job.schedule {
        report.within("schedule", |report| check_schedule(report, schedule));
        let is_alone = job.schedules.is_empty();
        check!(report, is_alone, "schedules", "a job has `schedule` or `schedules`, not both");
    }
    if !report.add(check_count("schedules", job.schedules.len(), limits::LIST)) {
        return;
    }
    for (index, schedule) in job.schedules.iter().enumerate() {
        report.within(format_args!("schedules[{index}]"), |report| {
            check_schedule(report, schedule);
            check!(
                report,
                !matches!(schedule.kind, Some(Kind::AfterLast(_))),
                "after_last",
                "must be the job's only schedule; write it under `schedule`"
            );
        });
    }
}

fn check_schedule(report: &mut Report, schedule: &Schedule) {
    report.add(check_times(schedule));
    if !schedule.calendar.is_empty() {
        report.add(check_long_name("calendar", &schedule.calendar));
    }
    report.add(check_span("jitter", schedule.jitter, 0));
    check_params(report, &schedule.params);
}

fn check_times(schedule: &Schedule) -> Checked {
    let timetable = Timetable::without_calendar(schedule, 0)?;
    let (start, end) = (schedule.start.micros(), schedule.end.micros());
    require!(schedule.end.is_none() || start <= end, "end", "is before `start`");
    let is_bounded = schedule.start.is_some() || schedule.end.is_some();
    let is_relative = matches!(schedule.kind, Some(Kind::AfterLast(_)));
    require!(
        !is_bounded || is_relative || timetable.next_after(-1).is_some(),
        if schedule.end.is_some() { "end" } else { "start" },
        "the schedule never fires between its start and its end"
    );
    Ok(())
}
