//! Checking submissions, and making one run for each idempotency key.

use std::collections::BTreeMap;

use duely_proto::store::RunExtras;
use duely_proto::store::event::Kind;
use duely_proto::v1::{RunState, Submission, SubmitRequest, SubmitResponse, Submitted, submission};
use duely_proto::{RunId, formats, limits};

use crate::bodies::{self, Body};
use crate::checks::{HORIZON, check_params, check_tags, find_called, find_namespace, submitter};
use crate::command::has_newer_field;
use crate::context::Context;
use crate::formats::{Formats, raise_to};
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::{NewRun, Source, admit, next_id};
use crate::time::{Span, Time};

/// How many keys are forgotten in one event, give or take those of the same microsecond.
const KEYS_A_PASS: usize = 10_000;

pub(crate) fn submit(
    cx: &mut Context,
    runs: &mut Runs,
    formats: &Formats,
    actor: &str,
    request: SubmitRequest,
) -> Result<SubmitResponse, Refusal> {
    let namespace = find_namespace(cx.state(), &request.namespace)?;
    let count = request.runs.len();
    if count > limits::RUNS_A_REQUEST {
        let most = limits::RUNS_A_REQUEST;
        return Err(Refusal::invalid(format!(
            "runs: {count} is over the limit of {most} a request"
        )));
    }
    if request.wait.is_some() && count != 1 {
        return Err(Refusal::invalid(format!("wait: it needs exactly one run, not {count}")));
    }
    let locate = |at: usize, mut refusal: Refusal| {
        if count > 1 {
            refusal.message = format!("runs[{at}]: {}", refusal.message);
        }
        refusal
    };
    let subject = request.runs.first().map(|run| run.job.clone()).unwrap_or_default();
    let checked = (request.runs.into_iter().enumerate())
        .map(|(at, run)| check(cx, formats, actor, &namespace.name, run).map_err(|r| locate(at, r)))
        .collect::<Result<Vec<_>, _>>()?;
    let runs = accept(cx, runs, Source::Api, checked)?;
    let mut new = runs.iter().filter(|run| !run.duplicate).map(|run| &run.id);
    if let Some(first) = new.next() {
        let detail = new.next_back().map_or(first.clone(), |last| format!("{first} to {last}"));
        cx.audit(actor, &namespace.name, "run.submit", &subject, detail);
    }
    Ok(SubmitResponse { runs })
}

pub(super) fn check(
    cx: &Context,
    formats: &Formats,
    actor: &str,
    ns: &str,
    run: Submission,
) -> Result<NewRun, Refusal> {
    Refusal::check_size("job", &run.job, limits::NAME)?;
    let definition = cx.state().jobs[&find_called(cx.state(), ns, &run.job)?].current();
    Refusal::check_size("key", &run.key, limits::KEY)?;
    bodies::check(cx, formats, "input", (&run.input, limits::INPUT))?;
    Refusal::check_size("traceparent", &run.traceparent, limits::KEY)?;
    check_params(&definition, &run.params)?;
    check_tags(&run.tags)?;
    if has_newer_field(&run) {
        formats.check_steps(cx, "tags", "a run's own tags and priority")?;
    }
    let now = cx.wall();
    let (field, due) = match run.when {
        None => ("at", now),
        Some(submission::When::At(at)) => ("at", Time::of(at)),
        Some(submission::When::Delay(delay)) if Span::of(delay) < Span::ZERO => {
            return Err(Refusal::invalid("delay: it is negative"));
        }
        Some(submission::When::Delay(delay)) => ("delay", now + Span::of(delay)),
    };
    if due <= Time::UNSET || due - now > HORIZON {
        return Err(Refusal::invalid(format!(
            "{field}: it must lie between 1970 and 100 years from now"
        )));
    }
    let Submission { params, input, key, traceparent, tags, priority, .. } = run;
    let asked_us = if due < now { now } else { Time::UNSET }.0;
    let submitter = submitter(cx.state(), &definition, actor);
    let extras = RunExtras {
        params,
        input,
        key,
        traceparent,
        asked_us,
        submitter,
        tags,
        priority,
        ..RunExtras::default()
    };
    Ok(NewRun { definition, due, extras })
}

/// Makes a run of each submission whose key has none yet, all or none.
pub(super) fn accept(
    cx: &mut Context,
    runs: &mut Runs,
    source: Source,
    checked: Vec<NewRun>,
) -> Result<Vec<Submitted>, Refusal> {
    let (mut answers, mut new, mut cancelled) = (Vec::new(), Vec::new(), Vec::new());
    let (mut new_keys, mut inputs) = (BTreeMap::new(), Vec::new());
    for mut run in checked {
        let (job, key) = (run.definition.job, &run.extras.key);
        let id = RunId(next_id(cx.state()).0 + new.len() as u64);
        if !key.is_empty() {
            let known = cx.state().keys.get(job, key).map(|known| known.run);
            let first = known
                .flatten()
                .unwrap_or_else(|| *new_keys.entry((job, key.clone())).or_insert(id));
            if first != id {
                answers.push(Submitted { id: first.to_string(), duplicate: true, run: None });
                continue;
            }
            cancelled.extend(known.map(|_| id));
        }
        inputs.extend(Body::take(cx, &mut run.extras.input, limits::INPUT).map(|body| (id, body)));
        new.push(run);
        answers.push(Submitted { id: id.to_string(), duplicate: false, run: None });
    }
    let is_newer =
        new.iter().any(|run| !run.extras.tags.is_empty() || run.extras.priority.is_some());
    admit(cx, runs, source, new)?;
    if is_newer {
        raise_to(cx, formats::EVENTS);
    }
    inputs.into_iter().for_each(|(id, body)| body.record(cx, id));
    for id in cancelled {
        let reason = "its key was cancelled before it was submitted";
        runs.stop(cx, id, RunState::Cancelled, reason.into());
    }
    Ok(answers)
}

pub(crate) fn expire_keys(cx: &mut Context) {
    let expired = cx.state().keys.expiries().take_while(|at| *at <= cx.wall());
    if let Some(until) = expired.take(KEYS_A_PASS).last() {
        cx.record(Kind::KeysExpired(until.0));
    }
}
