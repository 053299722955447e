//! Running a day of a job again, with every job that is downstream of it.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::{PinnedNeed, RunExtras, RunHead};
use duely_proto::v1::{PlannedRun, RerunRequest, RerunResponse, RunState, Trigger, job_trigger};
use duely_proto::{RunId, formats, limits};

use super::backfill::instants_between;
use crate::checks::{check_params, find_job, find_namespace, submitter};
use crate::context::Context;
use crate::formats::{Formats, raise_to};
use crate::records::run_record;
use crate::refusal::Refusal;
use crate::runs::admission::{NewRun, Source, admit, next_id};
use crate::runs::{Runs, wants};
use crate::state::{JobId, Run, State, Use, upstream_jobs};
use crate::time::{Span, Time};
use crate::want::Want;

/// The new runs of one job, each with the id that it will get. `None`: its trigger will start it.
type Planned = Option<Vec<(RunId, Run)>>;

pub(crate) fn rerun(
    cx: &mut Context,
    runs: &mut Runs,
    formats: &Formats,
    actor: &str,
    request: &RerunRequest,
) -> Result<RerunResponse, Refusal> {
    let (state, now) = (cx.state(), cx.wall());
    let namespace = find_namespace(state, &request.namespace)?.name;
    let first = find_job(state, &namespace, &request.job)?;
    let (mut planned, mut rows, mut new) =
        (BTreeMap::<String, Planned>::new(), Vec::new(), Vec::new());
    let mut replaced = Vec::new();
    for id in in_order(state, &namespace, first) {
        let definition = state.jobs[&id].current();
        let (spec, job) = (&definition.spec, definition.spec.name.clone());
        let after =
            upstream_jobs(spec).map(|(_, it)| it.to_owned()).filter(|it| planned.contains_key(it));
        let row = PlannedRun { job: job.clone(), after: after.collect(), ..PlannedRun::default() };
        if let Some(job_trigger::Source::Job(upstream)) = spec.trigger_source()
            && planned.contains_key(upstream)
        {
            rows.push(PlannedRun { note: format!("each success of {upstream} starts it"), ..row });
            planned.insert(job, None);
            continue;
        }
        let (mut own, mut waiting) = (Vec::new(), waiting_instants(state, runs, id));
        for (due, mut extras) in runs_of_day(state, now, id, request)? {
            let named = format!("job {job:?}");
            let of_job = |it: Refusal| match it.message.contains(&named) {
                true => it,
                false => Refusal::new(it.kind, format!("{named}: {}", it.message)),
            };
            check_params(&definition, &extras.params).map_err(of_job)?;
            extras.submitter = submitter(state, &definition, actor);
            let id = RunId(next_id(state).0 + new.len() as u64);
            let head = RunHead {
                trigger: Trigger::Backfill.into(),
                due_us: due.0,
                extras: Some(Box::new(extras.clone())),
                ..RunHead::default()
            };
            let run = Run::new(definition.clone(), &head);
            extras.pinned = pins(state, id, &run, &planned);
            let shown = if request.dry_run { String::new() } else { id.to_string() };
            let old = waiting.remove(&(due, extras.schedule, extras.params.clone()));
            let old = old.unwrap_or_default();
            let note = replacing(&old);
            rows.push(PlannedRun { due: Some(due.timestamp()), id: shown, note, ..row.clone() });
            replaced.extend(old.into_iter().map(|old| (old, id)));
            new.push(NewRun { definition: definition.clone(), due, extras });
            own.push((id, run));
        }
        if new.len() > limits::RUNS_A_REQUEST {
            let most = limits::RUNS_A_REQUEST;
            return Err(Refusal::invalid(format!("day: it would take over {most} runs")));
        } else if own.is_empty() && id == first {
            return Err(Refusal::invalid(format!("day: job {job:?} has had no instant on it")));
        } else if own.is_empty() {
            rows.push(PlannedRun { note: "it has had no instant on that day".into(), ..row });
        }
        planned.insert(job, Some(own));
    }
    formats.check_steps(cx, "day", "reruns")?;
    if !request.dry_run {
        let count = admit(cx, runs, Source::Backfill, new)?.len();
        raise_to(cx, formats::EVENTS);
        for (old, new) in replaced {
            runs.stop(cx, old, RunState::Cancelled, format!("{new} runs its day again"));
        }
        cx.audit(
            actor,
            &namespace,
            "job.rerun",
            &request.job,
            format!("{count} runs of {}", request.day),
        );
    }
    Ok(RerunResponse { runs: rows })
}

/// A time without jitter, the schedule that it is from, and the run's own parameters.
type Instant = (Time, u32, BTreeMap<String, String>);

/// The runs of instants that still wait for their needs. The new upstream runs would meet those
/// needs, and so the day would run twice.
fn waiting_instants(state: &State, runs: &Runs, job: JobId) -> BTreeMap<Instant, Vec<RunId>> {
    let mut waiting = BTreeMap::<Instant, Vec<RunId>>::new();
    for id in runs.needy().of_job(job) {
        let run = &state.runs[&id];
        let RunExtras { schedule, params, .. } = run.extras();
        let instant = match run.trigger {
            Trigger::Schedule => run.due - run.definition.jitter(schedule as usize),
            Trigger::Backfill => run.due,
            _ => continue,
        };
        waiting.entry((instant, schedule, params)).or_default().push(id);
    }
    waiting
}

/// The plan's note on a run that takes the place of these.
fn replacing(old: &[RunId]) -> String {
    match old {
        [] => String::new(),
        [only] => format!("it replaces {only}, which waits for its needs"),
        [first, rest @ ..] => {
            format!("it replaces {first} and {} more, which wait for their needs", rest.len())
        }
    }
}

/// The job and those downstream of it, each after those of them that it comes after.
fn in_order(state: &State, namespace: &str, first: JobId) -> Vec<JobId> {
    let downstream = |id: JobId| {
        let name = || state.jobs[&id].spec().name.as_str().into();
        let users = [Use::Need(name()), Use::Success(name())].map(|it| state.users(namespace, &it));
        Vec::from_iter(users.into_iter().flatten())
    };
    let (mut seen, mut order) = (BTreeSet::from([first]), Vec::new());
    let mut path = vec![(first, downstream(first))];
    while let Some((id, rest)) = path.last_mut() {
        match rest.pop() {
            Some(next) if seen.insert(next) => path.push((next, downstream(next))),
            Some(_) => {}
            None => {
                order.push(*id);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

/// One for each instant of that day so far. A job with no schedule has one, at the day's start.
fn runs_of_day(
    state: &State,
    now: Time,
    id: JobId,
    request: &RerunRequest,
) -> Result<Vec<(Time, RunExtras)>, Refusal> {
    let (job, mut runs) = (&state.jobs[&id], Vec::new());
    let definition = job.current();
    let schedules = definition.spec.all_schedules();
    for schedule in 0..schedules.len().max(1) {
        let day = duely_spec::parse_day(&request.day, definition.timezone(schedule));
        let day = day.map_err(|cause| Refusal::invalid(format!("day: {cause}")))?;
        let (from, to) = (Time(day.start), now.min(Time(day.end) - Span::MICRO));
        let mut params = schedules.get(schedule).map(|it| it.params.clone()).unwrap_or_default();
        params.extend(request.params.clone());
        let instants = match schedules.get(schedule) {
            Some(_) if definition.after_last().is_none() => {
                instants_between(state, job, schedule, (from, to))?
            }
            _ => Vec::from_iter((from <= to).then_some(from)),
        };
        let (schedule, asked_us) = (schedule as u32, now.0);
        let extras =
            RunExtras { params, schedule, asked_us, rerun: true, parallel: 1, ..<_>::default() };
        runs.extend(instants.into_iter().map(|due| (due, extras.clone())));
    }
    runs.sort_by_key(|(due, _)| *due);
    Ok(runs)
}

/// Ties each need to the new runs that match it, so that no old success meets it.
fn pins(
    state: &State,
    id: RunId,
    run: &Run,
    planned: &BTreeMap<String, Planned>,
) -> Vec<PinnedNeed> {
    let pin = |want: Want| -> Vec<PinnedNeed> {
        let to = |run| PinnedNeed { need: want.slot.need, run };
        let is_match = |(id, run): &&(RunId, Run)| {
            want.is_about(&run_record(*id, &run.unpacked(), Default::default(), false))
        };
        match planned.get(&*want.job) {
            Some(Some(runs)) => runs.iter().filter(is_match).map(|(id, _)| to(id.0)).collect(),
            Some(None) => vec![to(0)],
            None => Vec::new(),
        }
    };
    wants(state, id, run).into_iter().flat_map(pin).collect()
}
