//! What clients were told, held against the journal as it stood at that moment.

use duely_proto::RunId;
use duely_proto::v1::{
    CancelOutcome, CancelResponse, JobSpec, Submission, SubmitMessage, Submitted, Trigger,
    submit_message,
};
use prost::Message;

use super::Oracle;
use super::runs::Run;

/// The number that sets a submission apart from all others.
pub fn number_of(input: &str) -> u64 {
    input.split(' ').next().and_then(|number| number.parse().ok()).expect("a client wrote it")
}

impl Oracle {
    pub fn marked(&mut self, run: u64) {
        self.marked.insert(run);
    }

    pub fn may_reopen(&mut self, run: u64) {
        self.reopenable.insert(run);
    }

    pub fn rejects(&self) -> impl Iterator<Item = &i64> {
        self.rejects.iter()
    }

    pub fn reject_published(&self, offset: i64) {
        check!(
            self.rejects.contains(&offset),
            "message-once",
            "{offset} is rejected off the record"
        );
    }

    pub(super) fn run_submitted(&mut self, number: u64, run: u64) {
        let earlier = self.submitted.insert(number, run);
        check!(earlier.is_none(), "message-once", "r-{run} repeats submission {number}");
        check!(!self.refused.contains(&number), "refused-is-undone", "{number} became r-{run}");
    }

    fn acknowledged(&self, id: &str) -> &Run {
        let run = RunId::parse(id).and_then(|id| self.runs.get(&id.0));
        run.unwrap_or_else(|| panic!("[acknowledged-is-kept] the journal has no run {id}"))
    }

    pub fn run_acknowledged(&mut self, asked: &Submission, told: &Submitted) {
        let (run, number) = (self.acknowledged(&told.id), number_of(&asked.input));
        let own = self.submitted.get(&number).map(|id| RunId(*id).to_string());
        check!(
            (&run.spec.name, &run.key) == (&asked.job, &asked.key)
                && own == (!told.duplicate).then(|| told.id.clone()),
            "acknowledged-is-kept",
            "submission {number} was told {told:?}, and became {own:?}"
        );
    }

    pub fn run_refused(&mut self, asked: &Submission) {
        let number = number_of(&asked.input);
        check!(!self.submitted.contains_key(&number), "refused-is-undone", "{number} became a run");
        self.refused.insert(number);
    }

    pub fn job_acknowledged(&self, spec: &JobSpec, version: u32) {
        let mut kept = self.jobs.values().filter_map(|job| job.versions.get(&version));
        check!(kept.any(|kept| **kept == *spec), "acknowledged-is-kept", "{} {version}", spec.name);
    }

    pub fn backfill_acknowledged(&self, id: &str) {
        let trigger = self.acknowledged(id).trigger;
        check!(trigger == Trigger::Backfill, "acknowledged-is-kept", "{id} is no backfill");
    }

    pub fn cancel_acknowledged(&self, told: &CancelResponse) {
        if told.outcome() == CancelOutcome::Cancelled {
            let (run, id) =
                (self.acknowledged(&told.id), RunId::parse(&told.id).map_or(0, |id| id.0));
            let is_stopped =
                run.stopping || !self.unfinished.contains(&id) || self.reopenable.contains(&id);
            check!(is_stopped, "acknowledged-is-kept", "r-{id} goes on after it was cancelled");
        }
    }

    /// Each message became one run, or one reject, or named a key that had a run already.
    pub fn check_submit_topic(&self, messages: &[Vec<u8>]) {
        for (message, offset) in messages.iter().zip(0..) {
            let is_rejected = self.rejects.contains(&offset);
            let is_accounted =
                match SubmitMessage::decode(&message[..]).ok().and_then(|message| message.kind) {
                    None => is_rejected,
                    Some(submit_message::Kind::Cancel(_)) => true,
                    Some(submit_message::Kind::Submit(asked)) => {
                        let has_key =
                            |run: &Run| (&run.spec.name, &run.key) == (&asked.job, &asked.key);
                        match self.submitted.contains_key(&number_of(&asked.input)) {
                            true => !is_rejected,
                            false => {
                                is_rejected
                                    || (!asked.key.is_empty() && self.runs.values().any(has_key))
                            }
                        }
                    }
                };
            check!(is_accounted, "message-once", "message {offset} of `submit` had no one effect");
        }
    }
}
