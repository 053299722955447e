use duely_proto::limits;
use duely_proto::time::Micros;
use duely_proto::v1::{
    Fanout, FollowUp, JobSpec, Lane, Misfire, Mode, Overlap, Placement, Retry, Schedule, follow_up,
    schedule,
};
use prost::Message;

use super::action::{check_action, check_http};
use super::steps::check_steps;
use super::{
    Checked, check_enum, check_keys, check_line, check_long_name, check_size, check_span, require,
    validate_name, validate_params,
};
use crate::error::clip;
use crate::template::{Piece, pieces};
use crate::{Invalid, Timetable, format_duration};

/// Less than this is a forgotten unit: no process starts in it.
const LEAST_MEMORY: u64 = 1 << 20;

/// Checks all that can be told from a job alone, and gives the first rule that it breaks. Whether
/// its calendar and the jobs that it follows up with exist is for the cluster to say.
pub fn validate(job: &JobSpec) -> Result<(), Invalid> {
    check_long_name("name", &job.name)?;
    check_size("description", job.description.len(), limits::TEXT)?;
    validate_params(&job.params)?;
    let (size, most) = (job.encoded_len(), limits::JOB);
    require!(size <= most, "", "the job's size is {size} bytes, and the limit is {most}");
    check_keys("required_params", &job.required_params)?;
    check_keys("secrets", &job.secrets)?;
    if let Some(schedule) = &job.schedule {
        check_schedule(schedule).map_err(|invalid| invalid.within("schedule"))?;
        for (index, name) in job.required_params.iter().enumerate() {
            check_has_default(job, &format!("required_params[{index}]"), name)?;
        }
    }
    check_work(job)?;
    check_policies(job)?;
    check_flow(job)?;
    let follow_ups = [&job.on_success, &job.on_failure, &job.on_finish];
    for (field, follow_up) in ["on_success", "on_failure", "on_finish"].iter().zip(follow_ups) {
        if let Some(follow_up) = follow_up {
            check_follow_up(job, follow_up).map_err(|invalid| invalid.within(field))?;
        }
    }
    Ok(())
}

fn check_schedule(schedule: &Schedule) -> Checked {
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
    if !schedule.calendar.is_empty() {
        check_long_name("calendar", &schedule.calendar)?;
    }
    check_span("jitter", schedule.jitter, 0)
}

fn check_work(job: &JobSpec) -> Checked {
    check_fanout(job.fanout)?;
    let is_single = matches!(mode_of(job.fanout), Mode::Unspecified | Mode::Single);
    match &job.run {
        Some(run) => {
            require!(job.steps.is_empty(), "steps", "a job has `run` or `steps`, not both");
            check_action(run).map_err(|invalid| invalid.within("run"))?;
        }
        None => {
            require!(!job.steps.is_empty(), "run", "a job needs `run` or `steps`");
            require!(is_single, "mode", "in a job with `steps`, each step has its own mode");
            check_steps(job)?;
        }
    }
    require!(
        !job.stateful || (is_single && job.steps.is_empty()),
        "stateful",
        "one task keeps the state, so the job needs `mode: single` and no `steps`"
    );
    Ok(())
}

fn check_policies(job: &JobSpec) -> Checked {
    check_queue(&job.queue)?;
    check_enum::<Lane>("lane", job.lane)?;
    check_enum::<Overlap>("overlap", job.overlap)?;
    check_enum::<Misfire>("misfire", job.misfire)?;
    check_span("timeout", job.timeout, 1)?;
    check_span("stall_timeout", job.stall_timeout, 1)?;
    check_span("expires", job.expires, 1)?;
    check_span("misfire_after", job.misfire_after, 1)?;
    check_span("lost_after", job.lost_after, limits::MIN_LOST_AFTER_US)?;
    let is_enough = job.memory == 0 || job.memory >= LEAST_MEMORY;
    require!(is_enough, "memory", "must be at least 1MiB; a number with no unit is in bytes");
    check_retry(job.retry)
}

fn check_flow(job: &JobSpec) -> Checked {
    let fanouts: Vec<_> = match job.run {
        Some(_) => vec![job.fanout],
        None => job.steps.iter().map(|step| step.fanout).collect(),
    };
    check_template(job, "lock", &job.lock, &fanouts)?;
    check_template(job, "limit", &job.limit, &fanouts)?;
    require!(job.lock_timeout.is_none() || !job.lock.is_empty(), "lock_timeout", "needs `lock`");
    check_span("lock_timeout", job.lock_timeout, 1)?;
    if let Some(rate) = job.rate {
        require!(rate.count > 0, "rate", "must allow at least one start");
        check_span("rate", rate.per, 1)?;
    }
    job.placement.iter().try_for_each(|placement| check_placement(job, placement, &fanouts))
}

fn mode_of(fanout: Option<Fanout>) -> Mode {
    fanout.unwrap_or_default().mode()
}

fn is_map(fanout: Option<Fanout>) -> bool {
    matches!(mode_of(fanout), Mode::Map | Mode::MapReduce)
}

pub(super) fn check_queue(queue: &str) -> Checked {
    validate_name("queue", duely_proto::or_default(queue))
}

pub(super) fn check_fanout(fanout: Option<Fanout>) -> Checked {
    let Some(Fanout { mode, shards, batch, max_failed }) = fanout else { return Ok(()) };
    check_enum::<Mode>("mode", mode)?;
    require!(shards == 0 || mode_of(fanout) == Mode::Sharded, "shards", "needs `mode: sharded`");
    require!(shards <= limits::SHARDS, "shards", "must be at most {}", limits::SHARDS);
    let is_unset = batch == 0 && max_failed == 0;
    require!(is_unset || is_map(fanout), "map", "needs `mode: map` or `mode: map_reduce`");
    require!(batch <= limits::BATCH, "map.batch", "must be at most {}", limits::BATCH);
    Ok(())
}

pub(super) fn check_retry(retry: Option<Retry>) -> Checked {
    let Some(retry) = retry else { return Ok(()) };
    check_span("retry.backoff", retry.backoff, 0)?;
    check_span("retry.max_backoff", retry.max_backoff, 0)?;
    require!(
        retry.backoff.is_none() || retry.backoff_us() <= retry.max_backoff_us(),
        "retry.max_backoff",
        "is less than `backoff`, which is {}",
        format_duration(retry.backoff_us())
    );
    Ok(())
}

/// `fanouts` are those of the stages that the placement applies to.
pub(super) fn check_placement(
    job: &JobSpec,
    placement: &Placement,
    fanouts: &[Option<Fanout>],
) -> Checked {
    let Placement { hash, worker, labels } = placement;
    let given =
        [hash.is_empty(), worker.is_empty(), labels.is_empty()].into_iter().filter(|no| !no);
    require!(given.count() <= 1, "placement", "takes only one of hash, worker, labels");
    require!(
        hash.is_empty() || fanouts.iter().any(|&fanout| mode_of(fanout) != Mode::Broadcast),
        "placement.hash",
        "picks one worker, while `mode: broadcast` runs on each"
    );
    check_template(job, "placement.hash", hash, fanouts)?;
    check_line("placement.worker", worker, limits::NAME)?;
    for (name, value) in labels {
        let field = format!("placement.labels.{}", clip(name));
        require!(
            !name.is_empty() && !name.contains('='),
            field,
            "a label needs a name with no `=`"
        );
        check_line(&field, name, limits::NAME)?;
        check_line(&field, value, limits::KEY)?;
    }
    Ok(())
}

fn check_template(job: &JobSpec, field: &str, text: &str, fanouts: &[Option<Fanout>]) -> Checked {
    check_line(field, text, limits::KEY)?;
    for piece in pieces(text) {
        match piece.map_err(|cause| Invalid::new(field, cause))? {
            Piece::Param(name) if job.schedule.is_some() => check_has_default(job, field, name)?,
            Piece::Item(path) => {
                let maps = fanouts.iter().filter(|&&fanout| is_map(fanout)).flatten();
                let batch = maps.map(|fanout| fanout.batch).max();
                require!(batch.is_some(), field, "`{{{path}}}` needs `mode: map` or `map_reduce`");
                require!(batch <= Some(1), field, "`{{{path}}}` needs a `map.batch` of 1");
            }
            Piece::Param(_) | Piece::Text(_) => {}
        }
    }
    Ok(())
}

fn check_has_default(job: &JobSpec, field: &str, name: &str) -> Checked {
    require!(
        job.params.contains_key(name),
        field,
        "a schedule gives no parameters, so `{name}` needs a default under `params`"
    );
    Ok(())
}

fn check_follow_up(job: &JobSpec, follow_up: &FollowUp) -> Checked {
    match &follow_up.kind {
        Some(follow_up::Kind::Job(name)) => {
            check_long_name("job", name)?;
            require!(
                *name != job.name,
                "job",
                "a job that follows itself never stops; use `retry`, or `schedule.after_last`"
            );
            require!(follow_up.retry.is_none(), "retry", "the job `{name}` has its own `retry`");
            Ok(())
        }
        Some(follow_up::Kind::Http(http)) => {
            check_http(http).map_err(|invalid| invalid.within("http"))?;
            check_retry(follow_up.retry)
        }
        None => Err(Invalid::new("", "needs `job` or `http`")),
    }
}
