//! What clients were told, checked against the journal as it stood at that moment.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::RunExtras;
use duely_proto::v1::{
    CancelOutcome, CancelResponse, JobSpec, Submission, SubmitMessage, Submitted, Trigger,
    submit_message,
};
use duely_proto::{RunId, or_default};
use prost::Message;

use super::Oracle;
use super::run::Run;
use crate::world::Pid;

/// The number that sets a submission apart from all others.
fn number_of(input: &str) -> u64 {
    input.split(' ').next().and_then(|number| number.parse().ok()).expect("a client wrote it")
}

/// What became of each submission.
#[derive(Default)]
pub struct Submissions {
    /// The run of each, by the number in its input.
    runs: BTreeMap<u64, u64>,
    refused: BTreeSet<u64>,
    /// Each one, and the person who sent it.
    made: BTreeMap<u64, (Submission, Option<&'static str>)>,
    /// By their offsets on `submit`.
    rejects: BTreeSet<i64>,
}

impl Submissions {
    pub fn made(&mut self, asked: &Submission, by: Option<&'static str>) {
        self.made.insert(number_of(&asked.input), (asked.clone(), by));
    }

    /// Gives the person who sent it.
    pub(super) fn became_run(
        &mut self,
        input: &str,
        run: u64,
        extras: &RunExtras,
    ) -> Option<&'static str> {
        let number = number_of(input);
        let earlier = self.runs.insert(number, run);
        check!(earlier.is_none(), "message-once", "r-{run} repeats submission {number}");
        check!(!self.refused.contains(&number), "refused-is-undone", "{number} became r-{run}");
        let (sent, by) = &self.made[&number];
        check!(input == sent.input, "body-is-kept", "r-{run} has another input than {number}");
        let is_as_asked = (&extras.tags, extras.priority) == (&sent.tags, sent.priority);
        check!(is_as_asked, "acknowledged-is-kept", "r-{run} has other tags or another priority");
        *by
    }

    pub fn refused(&mut self, asked: &Submission) {
        let number = number_of(&asked.input);
        check!(!self.runs.contains_key(&number), "refused-is-undone", "{number} became a run");
        self.refused.insert(number);
    }

    pub(super) fn rejected(&mut self, offset: i64) {
        check!(self.rejects.insert(offset), "message-once", "{offset} is rejected twice");
    }

    pub fn rejects(&self) -> &BTreeSet<i64> {
        &self.rejects
    }

    pub fn reject_published(&self, offset: i64) {
        let is_recorded = self.rejects.contains(&offset);
        check!(is_recorded, "message-once", "{offset} is rejected off the record");
    }
}

fn acknowledged<'a>(oracle: &'a Oracle, id: &str) -> &'a Run {
    let run = RunId::parse(id).and_then(|id| oracle.runs.get(&id.0));
    run.unwrap_or_else(|| panic!("[acknowledged-is-kept] the journal has no run {id}"))
}

pub fn check_submitted(oracle: &Oracle, asked: &Submission, told: &Submitted) {
    let (run, number) = (acknowledged(oracle, &told.id), number_of(&asked.input));
    let own = oracle.submissions.runs.get(&number).map(|id| RunId(*id).to_string());
    check!(
        (&run.spec.name, &run.key) == (&asked.job, &asked.key)
            && own == (!told.duplicate).then(|| told.id.clone()),
        "acknowledged-is-kept",
        "submission {number} was told {told:?}, and became {own:?}"
    );
}

/// A caller hears only of an end that the journal has, and gets every attempt with it.
pub fn check_told_of_end(oracle: &Oracle, told: &duely_proto::v1::Run) {
    let (run, id) = (acknowledged(oracle, &told.id), RunId::parse(&told.id).map_or(0, |id| id.0));
    let kept = oracle.finished.get(&id).and_then(|ended| ended.run.as_ref());
    let is_kept = kept.is_some_and(|it| (it.state, &it.result) == (told.state, &told.result))
        && told.attempts.len() == run.ended_attempts;
    check!(is_kept || oracle.reopenings.was_asked(id), "acknowledged-is-kept", "told {told:?}");
}

pub fn check_applied(oracle: &Oracle, spec: &JobSpec, version: u32) {
    let is_kept = oracle.jobs.has_version(spec, version);
    check!(is_kept, "acknowledged-is-kept", "{} {version}", spec.name);
}

/// An edit, a pause or a delete holds for every run that is due after its answer. So no run that was
/// decided before it may be due after `wall`, the time of that answer on its master's clock.
pub fn check_change_holds(oracle: &mut Oracle, actor: &str, master: Pid, wall: i64) {
    if let Some(due) = oracle.changes.remove(actor).filter(|_| !oracle.stepped.contains(&master)) {
        check!(
            due <= wall,
            "change-holds",
            "{actor} is answered at {wall}, before a run due at {due}"
        );
    }
}

pub fn check_backfilled(oracle: &Oracle, id: &str) {
    let trigger = acknowledged(oracle, id).trigger;
    check!(trigger == Trigger::Backfill, "acknowledged-is-kept", "{id} is no backfill");
}

pub fn check_cancelled(oracle: &Oracle, told: &CancelResponse) {
    if told.outcome() == CancelOutcome::Cancelled {
        let (run, id) =
            (acknowledged(oracle, &told.id), RunId::parse(&told.id).map_or(0, |id| id.0));
        let is_stopped = run.stopping
            || run.undoing
            || !oracle.unfinished.contains(&id)
            || oracle.reopenings.was_asked(id);
        check!(is_stopped, "acknowledged-is-kept", "r-{id} goes on after it was cancelled");
    }
}

/// Each message became one run, signal, event or reject, or repeated a key or an id.
pub fn check_submit_topic(oracle: &Oracle, messages: &[Vec<u8>]) {
    for (message, offset) in messages.iter().zip(0..) {
        let SubmitMessage { namespace, kind } =
            SubmitMessage::decode(&message[..]).unwrap_or_default();
        let is_rejected = oracle.submissions.rejects.contains(&offset);
        let is_accounted = match kind {
            None => is_rejected,
            Some(submit_message::Kind::Cancel(_)) => true,
            Some(submit_message::Kind::Emit(it)) => oracle.events.is_accounted(&it, is_rejected),
            Some(submit_message::Kind::Signal(it)) => oracle.signals.is_accounted(&it, is_rejected),
            Some(submit_message::Kind::Submit(asked)) => {
                let has_key = |run: &Run| (&run.spec.name, &run.key) == (&asked.job, &asked.key);
                let is_duplicate = || !asked.key.is_empty() && oracle.runs.values().any(has_key);
                match oracle.submissions.runs.contains_key(&number_of(&asked.input)) {
                    true => !is_rejected,
                    false => is_rejected || is_duplicate(),
                }
            }
        };
        check!(is_accounted, "message-once", "message {offset} of `submit` had no one effect");
        let is_own = or_default(&namespace) == oracle.namespace;
        check!(is_own || is_rejected, "no-crossover", "message {offset} of `submit` was obeyed");
    }
}
