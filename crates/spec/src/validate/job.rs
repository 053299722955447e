use duely_proto::limits;
use duely_proto::time::Micros;
use duely_proto::v1::{
    Fanout, FollowUp, JobSpec, Mode, Schedule, Step, StepKind, follow_up, schedule,
};
use prost::Message;

use super::action::{check_action, check_http};
use super::stage::{
    check_fanout, check_has_default, check_placement, check_retry, check_template, mode_of,
};
use super::steps::check_steps;
use crate::error::clip;
use crate::format::Record;
use crate::rules::{
    Checked, Report, check, check_keys, check_long_name, check_params, check_queue, check_size,
    check_span, require,
};
use crate::{Invalid, Timetable};

/// Checks all that can be told from a job alone, and gives the first rule that it breaks. Whether
/// its calendar and the jobs that it follows up with exist is for the cluster to say.
pub fn validate(job: &JobSpec) -> Result<(), Invalid> {
    Report::first(|report| check_job(report, job))
}

pub(crate) fn check_job(report: &mut Report, job: &JobSpec) {
    report.add(check_long_name("name", &job.name));
    report.add(check_size("description", job.description.len(), limits::TEXT));
    check_params(report, &job.params);
    let (size, most) = (job.encoded_len(), limits::JOB);
    check!(report, size <= most, "", "the job's size is {size} bytes, and the limit is {most}");
    // The work of the other checks grows with the size.
    if size > most {
        return;
    }
    check_keys(report, "required_params", &job.required_params);
    check_keys(report, "secrets", &job.secrets);
    if let Some(schedule) = &job.schedule {
        report.within("schedule", |report| check_schedule(report, schedule));
        for (index, name) in job.required_params.iter().enumerate() {
            report.add(check_has_default(job, &format!("required_params[{index}]"), name));
        }
    }
    check_work(report, job);
    job.check_fields(report);
    check_retry(report, job.retry);
    check_flow(report, job);
    for (field, follow_up) in follow_ups(job) {
        report.within(field, |report| check_follow_up(report, job, follow_up));
    }
}

/// A job's follow-ups, each with its field's name.
pub(crate) fn follow_ups(job: &JobSpec) -> impl Iterator<Item = (&'static str, &FollowUp)> {
    let all = [&job.on_success, &job.on_failure, &job.on_finish];
    let named = ["on_success", "on_failure", "on_finish"].into_iter().zip(all);
    named.filter_map(|(field, follow_up)| Some((field, follow_up.as_deref()?)))
}

fn check_schedule(report: &mut Report, schedule: &Schedule) {
    report.add(check_times(schedule));
    if !schedule.calendar.is_empty() {
        report.add(check_long_name("calendar", &schedule.calendar));
    }
    report.add(check_span("jitter", schedule.jitter, 0));
}

fn check_times(schedule: &Schedule) -> Checked {
    let timetable = Timetable::without_calendar(schedule, 0)?;
    let (start, end) = (schedule.start.micros(), schedule.end.micros());
    require!(schedule.end.is_none() || start <= end, "end", "is before `start`");
    let is_bounded = schedule.start.is_some() || schedule.end.is_some();
    let is_relative = matches!(schedule.kind, Some(schedule::Kind::AfterLast(_)));
    require!(
        !is_bounded || is_relative || timetable.next_after(-1).is_some(),
        if schedule.end.is_some() { "end" } else { "start" },
        "the schedule never fires between its start and its end"
    );
    Ok(())
}

fn check_work(report: &mut Report, job: &JobSpec) {
    check_fanout(report, job.fanout);
    let is_single = matches!(mode_of(job.fanout), Mode::Unspecified | Mode::Single);
    match &job.run {
        Some(run) => {
            check!(report, job.steps.is_empty(), "steps", "a job has `run` or `steps`, not both");
            report.within("run", |report| check_action(report, run));
        }
        None if job.steps.is_empty() => {
            report.add(Err(Invalid::new("run", "a job needs `run` or `steps`")));
        }
        None => {
            check!(report, is_single, "mode", "in a job with `steps`, each step has its own mode");
            check_steps(report, job);
        }
    }
    check!(
        report,
        !job.stateful || (is_single && job.steps.is_empty()),
        "stateful",
        "one task keeps the state, so the job needs `mode: single` and no `steps`"
    );
}

/// The fan-outs of the stages that run something and that `takes` holds for.
fn fanouts(job: &JobSpec, takes: fn(&Step) -> bool) -> Vec<Option<Fanout>> {
    if job.steps.is_empty() || job.run.is_some() {
        return vec![job.fanout];
    }
    let tasks = job.steps.iter().filter(|step| step.kind() == StepKind::Task);
    tasks.filter(|step| takes(step)).map(|step| step.fanout).collect()
}

fn check_flow(report: &mut Report, job: &JobSpec) {
    let locked = fanouts(job, |step| step.lock.is_empty());
    report.add(check_template(job, "lock", &job.lock, &locked));
    let limited = fanouts(job, |step| step.limit.is_empty());
    report.add(check_template(job, "limit", &job.limit, &limited));
    let has_lock = !job.lock.is_empty() || job.steps.iter().any(|step| !step.lock.is_empty());
    check!(report, job.lock_timeout.is_none() || has_lock, "lock_timeout", "needs `lock`");
    if let Some(rate) = job.rate {
        check!(report, rate.count > 0, "rate", "must allow at least one start");
        report.add(check_span("rate", rate.per, 1));
    }
    if let Some(placement) = &job.placement {
        check_placement(report, job, placement, &fanouts(job, |_| true));
    }
}

fn check_follow_up(report: &mut Report, job: &JobSpec, follow_up: &FollowUp) {
    match &follow_up.kind {
        Some(follow_up::Kind::Job(name)) => {
            report.add(check_long_name("job", name));
            check!(
                report,
                *name != job.name,
                "job",
                "a job that follows itself never stops; use `retry`, or `schedule.after_last`"
            );
            let name = clip(name);
            let FollowUp { retry, queue, .. } = follow_up;
            check!(report, retry.is_none(), "retry", "the job `{name}` has its own `retry`");
            check!(report, queue.is_empty(), "queue", "the job `{name}` has its own `queue`");
        }
        Some(follow_up::Kind::Http(http)) => {
            report.within("http", |report| check_http(report, http));
            check_retry(report, follow_up.retry);
            report.add(check_queue("queue", &follow_up.queue));
        }
        None => {
            report.add(Err(Invalid::new("", "needs `job` or `http`")));
        }
    }
}
