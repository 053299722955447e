//! The one way in for runs, so that quotas hold whatever asks for one.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use duely_proto::store::{RunEnded, RunExtras, RunHead, StoredRun};
use duely_proto::v1::{self, Trigger};
use prost::Message;

use super::deadlines;
use super::lifecycle::Runs;
use crate::ahead::Timing;
use crate::bodies;
use crate::context::{Change, Context};
use crate::refusal::Refusal;
use crate::state::{Definition, State};
use crate::tenants::SubmitRates;
use crate::tenants::quotas::check_room;
use crate::time::Time;

/// How many follow-ups and child runs may lead to one another, so that none goes on for ever.
pub(crate) const MOST_DEPTH: u32 = 32;

/// What asks for a run. It decides which quotas bind the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// Past the submit rate the caller is refused, and can try again.
    Api,
    /// Past the submit rate the run is slowed, because Kafka's producer cannot be told to wait.
    Topic,
    /// Past the submit rate the run is slowed, since its event is on record either way.
    Event,
    /// The success of another job's run.
    Success,
    Backfill,
    FollowUp,
    /// A refusal fails its caller's step.
    Child,
    /// The first follow-up of a failed or late run. These cannot multiply, so no quota binds it.
    Alert,
    /// No quota binds it: `overlap` bounds the runs of each schedule.
    Schedule(Timing),
}

pub(crate) struct NewRun {
    pub definition: Arc<Definition>,
    pub due: Time,
    pub extras: RunExtras,
}

/// The id that the next run will get.
pub(crate) fn next_id(state: &State) -> RunId {
    RunId(state.last_run + 1)
}

/// Creates runs of one namespace, all or none. Their ids are consecutive.
pub(crate) fn admit(
    cx: &mut Context,
    runs: &mut Runs,
    source: Source,
    new: Vec<NewRun>,
) -> Result<Vec<RunId>, Refusal> {
    let Some(namespace) = new.first().map(|run| &run.definition.namespace) else {
        return Ok(Vec::new());
    };
    let is_submitted = matches!(source, Source::Api | Source::Topic | Source::Event);
    let rate = if is_submitted { SubmitRates::rate(cx.state(), namespace) } else { 0 };
    if !matches!(source, Source::Schedule(_) | Source::Alert) {
        // A run that is slowed also stores until when.
        let slowed = if rate == 0 {
            0
        } else {
            RunExtras { asked_us: i64::MAX, ..<_>::default() }.encoded_len()
        };
        let bytes = new.iter().map(|run| (run.extras.encoded_len() + slowed) as u64).sum();
        check_room(cx, namespace, new.len() as u64, bytes)?;
    }
    if source == Source::Api {
        runs.rates.check(cx, namespace, new.len(), rate)?;
    }
    Ok(new.into_iter().map(|run| create(cx, runs, source, run, rate)).collect())
}

fn create(cx: &mut Context, runs: &mut Runs, source: Source, run: NewRun, rate: u32) -> RunId {
    let (id, NewRun { definition, due, mut extras }) = (next_id(cx.state()), run);
    let slowed_by = runs.rates.take_one(cx, &definition.namespace, rate);
    if let Some(wait) = slowed_by {
        // This tells the next leader that the run has yet to be let go.
        extras.asked_us = (cx.wall() + wait).0;
    }
    let (trigger, timing) = match source {
        Source::Api | Source::Topic => (Trigger::Submit, Timing::WhenDue),
        Source::Backfill => (Trigger::Backfill, Timing::WhenDue),
        Source::FollowUp | Source::Alert => (Trigger::FollowUp, Timing::WhenDue),
        Source::Event | Source::Success => (Trigger::Event, Timing::WhenDue),
        Source::Child => (Trigger::Child, Timing::WhenDue),
        Source::Schedule(timing) => (Trigger::Schedule, timing),
    };
    bodies::hold(cx, id, &extras.input);
    if source != Source::Backfill && !extras.rerun {
        deadlines::set(cx, &definition, (id, due), None);
    }
    cx.record(Kind::RunCreated(RunHead {
        id: id.0,
        job: definition.job.0,
        version: definition.version,
        trigger: trigger.into(),
        due_us: due.0,
        extras: (extras != RunExtras::default()).then(|| Box::new(extras)),
    }));
    let is_chained = matches!(source, Source::FollowUp | Source::Alert | Source::Success);
    match slowed_by {
        Some(_) => runs.slow_down(cx, id),
        None if is_chained && due <= cx.wall() && runs.puts_off(cx, id, &definition) => {}
        None => runs.plan(cx, id, &definition, due, timing),
    }
    id
}

/// Makes a finished run unfinished again. Quotas bind it only if it `stays` so.
pub(crate) fn readmit(
    cx: &mut Context,
    runs: &mut Runs,
    namespace: &str,
    stored: StoredRun,
    stays: bool,
) -> Result<(), Refusal> {
    let Some(head) = &stored.head else { return Ok(()) };
    let id = RunId(head.id);
    if stays {
        check_room(cx, namespace, 1, head.extras.as_ref().map_or(0, |it| it.encoded_len() as u64))?;
    }
    cx.record(Kind::RunReopened(stored));
    if let Some(run) = cx.state().runs.get(&id).cloned() {
        runs.adopt(cx, id, &run, Change::RunReopened(id));
    }
    Ok(())
}

/// Puts on record a run that was skipped, missed or refused. It replaces the record `replacing`,
/// or else gets a new id.
pub(crate) fn record_unrun(cx: &mut Context, replacing: Option<RunId>, record: v1::Run) -> RunId {
    let id = replacing.unwrap_or(next_id(cx.state()));
    let record = v1::Run { id: id.to_string(), ..record };
    let job = cx.state().job_named(&record.namespace, &record.job).map(|(id, _)| id);
    cx.note_outcome(job.unwrap_or(crate::state::JobId(0)), &record);
    cx.announce(Change::RunUnrun(Box::new(record.clone())));
    let run = Some(record);
    cx.record(Kind::RunEnded(Box::new(RunEnded {
        id: id.0,
        run,
        remains: None,
        key_expires_us: 0,
    })));
    id
}
