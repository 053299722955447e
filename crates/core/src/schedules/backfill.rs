//! Runs for a schedule's instants in the past.

use duely_proto::store::RunExtras;
use duely_proto::v1::{BackfillInstant, BackfillRequest, BackfillResponse, schedule};
use duely_proto::{RunId, limits};

use super::instants::Instants;
use crate::checks::{find_job, find_namespace, submitter};
use crate::context::Context;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::{NewRun, Source, admit};
use crate::state::{Job, State};
use crate::time::{Span, Time};

pub(crate) fn backfill(
    cx: &mut Context,
    runs: &mut Runs,
    actor: &str,
    request: &BackfillRequest,
) -> Result<BackfillResponse, Refusal> {
    let namespace = find_namespace(cx.state(), &request.namespace)?;
    let job = &cx.state().jobs[&find_job(cx.state(), &namespace.name, &request.name)?];
    let definition = job.current();
    let (schedules, timezone) = (definition.spec.all_schedules(), definition.timezone(0));
    let (from, to) = backfill_range(request, timezone, cx.wall())?;
    if schedules.is_empty() {
        return Err(Refusal::precondition(format!(
            "job {:?} has no schedule to backfill",
            request.name
        )));
    }
    let mut instants = Vec::new();
    for index in 0..schedules.len() {
        let own = instants_between(cx.state(), job, index, (from, to))?;
        instants.extend(own.into_iter().map(|due| (due, index)));
    }
    instants.sort_unstable();
    if instants.len() > limits::RUNS_A_REQUEST {
        let most = limits::RUNS_A_REQUEST;
        return Err(Refusal::invalid(format!(
            "to: the range holds over {most} instants: backfill it in parts"
        )));
    }
    let count = instants.len() as u32;
    let mut answer = BackfillResponse {
        count,
        from: Some(from.timestamp()),
        to: Some(to.timestamp()),
        timezone: if timezone.is_empty() { "UTC" } else { timezone }.into(),
        ..<_>::default()
    };
    if request.dry_run || count == 0 {
        let listed =
            |(due, _): (Time, usize)| BackfillInstant { due: Some(due.timestamp()), earlier: None };
        answer.instants = instants.into_iter().map(listed).collect();
        return Ok(answer);
    }
    let (parallel, asked_us) = (request.parallel.max(1), cx.wall().0);
    let submitter = submitter(cx.state(), &definition, actor);
    let extras = RunExtras { parallel, asked_us, submitter, ..RunExtras::default() };
    let run = |(due, index): (Time, usize)| {
        let (params, schedule) = (schedules[index].params.clone(), index as u32);
        NewRun {
            definition: definition.clone(),
            due,
            extras: RunExtras { params, schedule, ..extras.clone() },
        }
    };
    let ids = admit(cx, runs, Source::Backfill, instants.into_iter().map(run).collect())?;
    answer.runs = ids.iter().map(RunId::to_string).collect();
    let detail = format!("{count} runs, {from} to {to}");
    cx.audit(actor, &namespace.name, "job.backfill", &request.name, detail);
    Ok(answer)
}

/// The instants of one of a job's schedules, both ends included, up to one more than a request may
/// create.
pub(super) fn instants_between(
    state: &State,
    job: &Job,
    index: usize,
    (from, to): (Time, Time),
) -> Result<Vec<Time>, Refusal> {
    let definition = job.current();
    // An `every` schedule's grid is carried back before the job was created.
    let anchor = match &definition.spec.all_schedules()[index].kind {
        Some(schedule::Kind::Every(period)) => {
            let period = Span::of(*period).max(Span::MICRO);
            job.anchor - period * ((job.anchor - from).0.max(0) / period.0 + 1)
        }
        _ => job.anchor,
    };
    let schedule =
        Instants::anchored(state, definition, index, anchor).map_err(Refusal::precondition)?;
    let instants =
        std::iter::successors(schedule.after(from - Span::MICRO), |at| schedule.after(*at));
    Ok(instants.take_while(|at| *at <= to).take(limits::RUNS_A_REQUEST + 1).collect())
}

/// The times that a backfill covers, both inclusive. A day that is not over yet ends now.
fn backfill_range(
    request: &BackfillRequest,
    zone: &str,
    now: Time,
) -> Result<(Time, Time), Refusal> {
    let BackfillRequest { first_day, last_day, .. } = request;
    if first_day.is_empty() && last_day.is_empty() {
        return match (Time::of(request.from), Time::of(request.to)) {
            (from, to) if from <= Time::UNSET || to < from => {
                Err(Refusal::invalid("from: give a time after 1970 that is not later than `to`"))
            }
            (_, to) if to > now => Err(Refusal::invalid(
                "to: it is in the future, where the schedule will fire by itself",
            )),
            range => Ok(range),
        };
    } else if request.from.is_some() || request.to.is_some() {
        return Err(Refusal::invalid("first_day: give either days or `from` and `to`, not both"));
    }
    let day = |field: &str, text: &str| {
        duely_spec::parse_day(text, zone).map_err(|why| Refusal::invalid(format!("{field}: {why}")))
    };
    let first = day("first_day", first_day)?;
    let last = if last_day.is_empty() { first.clone() } else { day("last_day", last_day)? };
    if last.start < first.start {
        return Err(Refusal::invalid("last_day: it is before the first day"));
    } else if Time(last.start) > now {
        return Err(Refusal::invalid(
            "last_day: it is in the future, where the schedule will fire by itself",
        ));
    }
    Ok((Time(first.start), now.min(Time(last.end) - Span::MICRO)))
}
