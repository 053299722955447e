//! What a valid job may do that its author did not intend. A warning never refuses a job.

use duely_proto::time::Micros;
use duely_proto::v1::schedule::Kind;
use duely_proto::v1::{Action, Http, JobSpec, Overlap, Schedule, Step, StepKind, follow_up};
use duely_proto::{Same, limits};
use duely_schedule::{Cron, Dialect};

use crate::error::{Invalid, MAX_FAULTS, clip, suggest};
use crate::lists;
use crate::template::{Piece, pieces};
use crate::timetable::Timetable;
use crate::units::{format_duration, format_time};

/// The fields of a run's outcome, which an HTTP follow-up can name as `${field}`.
pub const OUTCOME_FIELDS: [&str; 10] =
    ["run", "namespace", "job", "state", "reason", "key", "params", "due", "ended", "result"];

/// The warnings that can be told from the job alone.
pub fn of_job(job: &JobSpec) -> Vec<Invalid> {
    let mut warnings = of_schedules(job);
    warnings.extend(of_needs(job));
    warnings.extend(of_keys(job));
    if job.memory > 0 && lists::actions(job).any(Action::is_pod) {
        let cause = "it does not apply to the steps that are pods; set `limits.memory` in their \
                     `resources`";
        warnings.push(Invalid::new("memory", cause));
    }
    for (field, follow_up) in lists::follow_ups(job) {
        if let Some(follow_up::Kind::Http(http)) = &follow_up.kind {
            warnings.extend(of_placeholders(job, http).map(|it| it.within("http").within(&field)));
        }
    }
    for (index, step) in job.steps.iter().enumerate() {
        warnings.extend(of_wait(job, step).map(|it| it.within(&format!("steps[{index}]"))));
    }
    warnings
}

fn of_schedules(job: &JobSpec) -> Vec<Invalid> {
    let (all, mut warnings) = (job.all_schedules(), Vec::new());
    for (index, schedule) in all.iter().enumerate().take(limits::LIST) {
        let field = lists::schedule_field(job, index);
        warnings.extend(of_expression(schedule).map(|warning| warning.within(&field)));
        if let Some(first) = all[..index].iter().position(|other| other == schedule) {
            let cause =
                format!("it is the same as `schedules[{first}]`, so each instant runs twice");
            warnings.push(Invalid::new(field, cause));
        }
    }
    warnings
}

fn of_needs(job: &JobSpec) -> impl Iterator<Item = Invalid> + '_ {
    let needs = job.needs.iter().enumerate().filter(move |_| job.all_schedules().is_empty());
    needs.filter(|(_, need)| need.sameness() == Some(Same::Instant)).map(|(index, _)| {
        let cause = "the job has no schedule, so only a run that is submitted for that exact time \
                     can match; use `hour`, `day` or a parameter";
        Invalid::new(format!("needs[{index}].same"), cause)
    })
}

/// A warning for each key with no placeholder, where the braces were probably forgotten.
fn of_keys(job: &JobSpec) -> impl Iterator<Item = Invalid> + '_ {
    let trigger = job.trigger.as_deref();
    let keys = [
        ("trigger.debounce.key", trigger.and_then(|it| it.debounce.as_ref()).map(|it| &it.key)),
        ("trigger.batch.key", trigger.and_then(|it| it.batch.as_ref()).map(|it| &it.key)),
        ("concurrency.key", Some(&job.concurrency_key)),
        ("rate.key", Some(&job.rate_key)),
        ("fair", Some(&job.fair)),
    ];
    keys.into_iter().filter_map(|(field, key)| {
        let key = key.filter(|key| !key.is_empty())?;
        let cause = format!(
            "`{}` names no parameter, so all runs have the same key; write one in braces, as in \
             \"{{customer}}\"",
            clip(key)
        );
        pieces(key).all(|it| matches!(it, Ok(Piece::Text(_)))).then(|| Invalid::new(field, cause))
    })
}

/// A warning if the step may wait without end, where the job suggests that it should not.
fn of_wait(job: &JobSpec, step: &Step) -> Option<Invalid> {
    let field = match step.kind() {
        StepKind::Signal if step.timeout.is_none() => "wait_for",
        StepKind::Approval if step.timeout.is_none() => "approval",
        _ => return None,
    };
    let mut kinds = job.all_schedules().iter().filter_map(|schedule| schedule.kind.as_ref());
    let repeats = kinds.any(|kind| !matches!(kind, Kind::AfterLast(_) | Kind::At(_)));
    let cause = if job.timeout.is_some() {
        "the job's `timeout` does not apply to a wait, so this one may never end; give the step \
         its own `timeout`"
    } else if repeats && job.overlap() == Overlap::Unspecified {
        "this wait may never end, and later instants are skipped until it does; give the step a \
         `timeout`, or the job an `overlap`"
    } else {
        return None;
    };
    Some(Invalid::new(field, cause))
}

/// A warning as the answer to an apply words it.
pub fn sentence(job: &str, warning: &Invalid) -> String {
    format!("job {job:?}: {warning}")
}

/// A warning for each `timeout` that a namespace's `max_attempt_age` would cut short.
pub fn of_timeouts(job: &JobSpec, max_attempt_age_us: i64) -> Vec<Invalid> {
    // A step that waits has no attempt.
    let of_steps = job.steps.iter().enumerate().filter(|(_, step)| step.kind() == StepKind::Task);
    let of_steps = of_steps.map(|(index, step)| (format!("steps[{index}].timeout"), step.timeout));
    let all = std::iter::once(("timeout".to_owned(), job.timeout)).chain(of_steps);
    let warning = |(field, _)| {
        let age = format_duration(max_attempt_age_us);
        let cause = format!("is above the namespace's max_attempt_age, so attempts stop at {age}");
        Invalid::new(field, cause)
    };
    all.filter(|(_, timeout)| timeout.micros() > max_attempt_age_us).map(warning).collect()
}

/// A warning if the schedule's expression seems to be in another scheduler's dialect.
pub fn of_expression(schedule: &Schedule) -> Option<Invalid> {
    let (text, dialect) = match schedule.kind.as_ref()? {
        Kind::Cron(text) => (text, Dialect::Unix),
        Kind::Quartz(text) => (text, Dialect::Quartz),
        Kind::Spring(text) => (text, Dialect::Spring),
        Kind::Every(_) | Kind::AfterLast(_) | Kind::At(_) => return None,
    };
    Cron::warning(text, dialect).map(|cause| Invalid::new(dialect.field(), cause))
}

/// The warnings about the instants after `after`, for a job whose jitter comes to `offset`.
pub fn of_timetable(
    schedule: &Schedule,
    timetable: &Timetable,
    after: i64,
    offset: i64,
) -> Vec<Invalid> {
    if !timetable.fires_after(after) {
        let cause = format!("it will never fire: {}", why_never(schedule, after));
        return vec![Invalid::new("schedule", cause)];
    }
    if offset == 0 {
        return Vec::new();
    }
    let delayed = [
        (timetable.delayed_past_end(after, offset), "after `end`"),
        (timetable.delayed_to_excluded_day(after, offset), "on a day that the calendar excludes"),
    ];
    let warning = |(at, outside): (Option<i64>, &str)| {
        let (due, start) = (format_time(at?), format_time(at?.saturating_add(offset)));
        let cause = format!(
            "it delays the run of {due} to {start}, which is {outside}; `end` and the calendar \
             apply before jitter"
        );
        Some(Invalid::new("schedule.jitter", cause))
    };
    delayed.into_iter().filter_map(warning).collect()
}

/// A remark about `schedule` or one of its fields, as it applies to the job's schedule of this
/// index, which may be one of `schedules`.
pub fn in_schedule(job: &JobSpec, index: usize, remark: Invalid) -> Invalid {
    let field = remark.field.replacen("schedule", &lists::schedule_field(job, index), 1);
    Invalid { field, ..remark }
}

fn why_never(schedule: &Schedule, after: i64) -> String {
    let end = schedule.end.map(|end| end.micros());
    let fires_without_calendar =
        Timetable::without_calendar(schedule, after).is_ok_and(|plain| plain.fires_after(after));
    match (&schedule.kind, end) {
        (_, Some(end)) if end <= after => format!("its `end`, {}, has passed", format_time(end)),
        (Some(Kind::At(at)), _) if at.micros() <= after => {
            format!("its time, {}, has passed", format_time(at.micros()))
        }
        _ if fires_without_calendar && !schedule.calendar.is_empty() => {
            format!("the calendar `{}` excludes all of its days", clip(&schedule.calendar))
        }
        (_, Some(end)) => format!("it has no time left before its `end`, {}", format_time(end)),
        (_, None) => "all of its times have passed".to_owned(),
    }
}

fn of_placeholders<'a>(job: &'a JobSpec, http: &'a Http) -> impl Iterator<Item = Invalid> + 'a {
    let headers = http.headers.iter().map(|(name, text)| (format!("headers.{}", clip(name)), text));
    let body = http.body.iter().map(|body| ("body".to_owned(), body));
    let texts = [("url".to_owned(), &http.url)].into_iter().chain(headers).chain(body);
    let warnings = texts.flat_map(move |(field, text)| {
        let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let mut seen = std::collections::HashSet::new();
        let names = names.filter(move |name| !name.contains('"') && seen.insert(*name));
        names.filter_map(move |name| Some(Invalid::new(&field, placeholder_warning(job, name)?)))
    });
    warnings.take(MAX_FAULTS)
}

fn placeholder_warning(job: &JobSpec, name: &str) -> Option<String> {
    let shown = clip(name);
    match name.split_once('.') {
        Some(("param", _)) => None,
        Some(("secret", secret)) => (!job.secrets.iter().any(|listed| listed == secret))
            .then(|| format!("`${{{shown}}}` will fail the follow-up: `secrets` does not list it")),
        None if OUTCOME_FIELDS.contains(&name) => None,
        _ => {
            let hint = match name.split_once('.') {
                Some(("params", rest)) => format!("did you mean `param.{}`?", clip(rest)),
                Some(("secrets", rest)) => format!("did you mean `secret.{}`?", clip(rest)),
                _ => suggest(name, OUTCOME_FIELDS.into_iter().chain(["param.NAME", "secret.NAME"])),
            };
            Some(format!("`${{{shown}}}` is not known, so it is sent as it stands; {hint}"))
        }
    }
}
