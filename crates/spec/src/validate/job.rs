use duely_proto::limits;
use duely_proto::v1::{Action, Fanout, FollowUp, JobSpec, Mode, Step, StepKind, follow_up};
use prost::Message;

use super::action::{check_action, check_http};
use super::needs::check_needs;
use super::params::{check_is_given, check_run_key};
use super::schedule::check_schedules;
use super::stage::{check_fanout, check_placement, check_retry, check_template, mode_of};
use super::steps::check_steps;
use super::trigger::check_trigger;
use crate::Invalid;
use crate::error::clip;
use crate::format::Record;
use crate::lists;
use crate::rules::{
    Report, check, check_count, check_keys, check_long_name, check_params, check_queue, check_size,
    check_span,
};

/// Checks all that can be told from a job alone, and gives the first rule that it breaks. Whether
/// the calendars and the jobs that it names exist is for the cluster to say.
pub fn validate(job: &JobSpec) -> Result<(), Invalid> {
    Report::first(|report| check_job(report, job))
}

pub(crate) fn check_job(report: &mut Report, job: &JobSpec) {
    report.add(check_long_name("name", &job.name));
    if !job.renamed_from.is_empty() {
        report.add(check_long_name("renamed_from", &job.renamed_from));
        check!(report, job.renamed_from != job.name, "renamed_from", "it is the job's own name");
    }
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
    check_schedules(report, job);
    if let Some(trigger) = job.trigger.as_deref() {
        report.within("trigger", |report| check_trigger(report, job, trigger));
    }
    for (index, name) in job.required_params.iter().enumerate().take(limits::PARAMS) {
        report.add(check_is_given(job, &format!("required_params[{index}]"), name));
    }
    check_needs(report, job);
    check_work(report, job);
    job.check_fields(report);
    check_retry(report, job.retry);
    check_flow(report, job);
    check_follow_ups(report, job);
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
    let mut actions = lists::actions(job).peekable();
    if actions.peek().is_some() && actions.all(Action::is_pod) {
        let no_state = "a pod keeps no state; mount a volume in its template";
        check!(report, !job.stateful, "stateful", "{no_state}");
        let own_limit = "does not apply to a pod; set `limits.memory` in its `resources`";
        check!(report, job.memory == 0, "memory", "{own_limit}");
    }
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
    for (field, key, has_limit) in [
        ("concurrency", &job.concurrency_key, job.concurrency > 0),
        ("rate", &job.rate_key, job.rate.is_some()),
    ] {
        report.within(field, |report| {
            check!(report, key.is_empty() || has_limit, "limit", "is required with `key`");
            report.add(check_run_key("key", key, |field, name| check_is_given(job, field, name)));
        });
    }
    report.add(check_run_key("fair", &job.fair, |field, name| check_is_given(job, field, name)));
    if let Some(placement) = &job.placement {
        check_placement(report, job, placement, &fanouts(job, |_| true));
    }
}

fn check_follow_ups(report: &mut Report, job: &JobSpec) {
    check!(report, job.on_late.is_empty() || job.deadline.is_some(), "on_late", "needs `deadline`");
    for (field, all) in lists::follow_ups_by_field(job) {
        report.add(check_count(field, all.len(), limits::LIST));
    }
    for (field, follow_up) in lists::follow_ups(job) {
        report.within(field, |report| check_follow_up(report, job, follow_up));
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
