//! Cancelling runs.

use duely_proto::store::StoredKey;
use duely_proto::store::event::Kind;
use duely_proto::v1::{CancelOutcome, CancelRequest, CancelResponse, RunKey, cancel_request};
use duely_proto::{RunId, limits, or_default};

use crate::checks::{find_called, no_unfinished_run, parse_run_id};
use crate::command::{LeftOut, Reply};
use crate::context::Context;
use crate::dispatch::Dispatch;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::state::Run;
use crate::time::Span;

/// How many keys that were cancelled before they were submitted a partition remembers.
const MOST_CANCELLED_KEYS: u64 = 1_000_000;

pub(crate) fn one(
    cx: &mut Context,
    runs: &mut Runs,
    dispatch: &Dispatch,
    actor: &str,
    request: CancelRequest,
) -> Result<CancelResponse, Refusal> {
    let (ns, reason) = (or_default(&request.namespace), format!("cancelled by {actor}"));
    let (response, subject) = match request.target {
        None => return Err(Refusal::invalid("id: give a run's id, or a job and a key")),
        Some(cancel_request::Target::Key(key)) => {
            (by_key(cx, runs, dispatch, ns, &key, reason)?, format!("{} key {}", key.job, key.key))
        }
        Some(cancel_request::Target::Id(id)) => {
            let id = parse_run_id(&id)?;
            cx.state().run_in(ns, id).ok_or_else(|| no_unfinished_run(id))?;
            runs.cancel(cx, id, reason);
            (
                CancelResponse { outcome: CancelOutcome::Cancelled.into(), id: id.to_string() },
                id.to_string(),
            )
        }
    };
    if response.outcome() != CancelOutcome::AlreadyStarted {
        cx.audit(actor, ns, "run.cancel", &subject, String::new());
    }
    Ok(response)
}

/// Cancels the run of an idempotency key, unless it has started.
pub(crate) fn by_key(
    cx: &mut Context,
    runs: &mut Runs,
    dispatch: &Dispatch,
    ns: &str,
    RunKey { job, key }: &RunKey,
    reason: String,
) -> Result<CancelResponse, Refusal> {
    Refusal::check_size("job", job, limits::NAME)?;
    Refusal::check_size("key", key, limits::KEY)?;
    if key.is_empty() {
        return Err(Refusal::invalid("key: it is empty"));
    }
    let job = find_called(cx.state(), ns, job)?;
    let known = cx.state().keys.get(job, key);
    let Some((id, started)) = known.and_then(|known| Some((known.run?, known.started))) else {
        if known.is_none() && cx.state().keys.cancelled() >= MOST_CANCELLED_KEYS {
            return Err(Refusal::exhausted(format!(
                "key: it is unknown, and {MOST_CANCELLED_KEYS} such keys are remembered already"
            )));
        }
        // Its submission may still be on its way.
        let expires_us = (cx.wall() + Span(cx.config().key_window)).0;
        cx.record(Kind::KeyPut(StoredKey {
            job: job.0,
            key: key.clone(),
            expires_us,
            ..<_>::default()
        }));
        return Ok(CancelResponse { outcome: CancelOutcome::Unknown.into(), id: String::new() });
    };
    let has_started = cx.state().runs.get(&id).map_or(started, Run::has_started);
    let outcome = if has_started && !dispatch.withholds(cx.state(), id) {
        CancelOutcome::AlreadyStarted
    } else {
        runs.cancel(cx, id, reason);
        CancelOutcome::Cancelled
    };
    Ok(CancelResponse { outcome: outcome.into(), id: id.to_string() })
}

pub(crate) fn many(
    cx: &mut Context,
    runs: &mut Runs,
    actor: &str,
    namespace: &str,
    ids: &[RunId],
    filter: String,
) -> Reply {
    let (ns, mut changed, mut left_out) = (or_default(namespace), 0, LeftOut::default());
    for id in ids {
        match cx.state().run_in(ns, *id).map(|run| run.stopping().or(run.undoing()).is_some()) {
            None => left_out.add("it has ended"),
            Some(true) => left_out.add("it is stopping already"),
            Some(false) => {
                runs.cancel(cx, *id, format!("cancelled by {actor}"));
                changed += 1;
            }
        }
    }
    cx.audit(actor, ns, "run.cancel", &format!("{changed} runs"), filter);
    Reply::Changed(changed, left_out)
}
