//! The one way in for new runs, and the quotas that bound them.

use std::collections::BTreeSet;
use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use duely_proto::store::{RunExtras, RunHead};
use duely_proto::time::SECOND;
use duely_proto::v1::{Namespace, Trigger};
use prost::Message;

use super::Leader;
use crate::state::{Definition, JobId, Name};
use crate::words::count;
use crate::{Now, Refusal};

/// How many slowed runs are let go before the loop gets a turn.
const RELEASED_A_PASS: usize = 1_000;

/// What asks for a run. It decides which quotas bind the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    /// Past the submit rate the caller is refused, and can try again.
    Api,
    /// Past the submit rate the run is slowed, because Kafka's producer cannot be told to wait.
    Topic,
    Backfill,
    FollowUp,
    /// The first follow-up of a failed run. It takes that run's place, so no quota binds it.
    Alert,
    /// No quota binds it: `overlap` bounds the runs of each schedule.
    Schedule,
}

pub(super) struct NewRun {
    pub definition: Arc<Definition>,
    pub due: i64,
    pub extras: RunExtras,
}

/// One namespace's use of its submit rate.
#[derive(Default)]
pub(crate) struct Pace {
    /// The monotonic time by which the submissions so far are paid for.
    paid: i64,
    /// Runs that are stored, and wait for the rate to let them go.
    pub slowed: BTreeSet<RunId>,
}

impl Pace {
    /// When `runs` more are within the rate. A second's allowance can build up.
    fn room_at(&self, runs: u64, rate: u32) -> i64 {
        if rate == 0 { i64::MIN } else { self.paid + cost(runs, rate) - SECOND }
    }

    fn take_one(&mut self, now: Now, rate: u32) -> bool {
        let has_room = self.room_at(1, rate) <= now.mono;
        if has_room && rate != 0 {
            self.paid = self.paid.max(now.mono) + cost(1, rate);
        }
        has_room
    }
}

fn cost(runs: u64, rate: u32) -> i64 {
    runs as i64 * (SECOND / i64::from(rate))
}

impl Leader {
    /// Creates runs of one namespace, all or none.
    pub(super) fn admit(
        &mut self,
        source: Source,
        runs: Vec<NewRun>,
    ) -> Result<Vec<RunId>, Refusal> {
        let Some(namespace) = runs.first().map(|run| run.definition.namespace.clone()) else {
            return Ok(Vec::new());
        };
        if !matches!(source, Source::Schedule | Source::Alert) {
            let bytes = runs.iter().map(|run| run.extras.encoded_len() as u64).sum();
            self.check_room(&namespace, runs.len() as u64, bytes)?;
        }
        let is_paced = matches!(source, Source::Api | Source::Topic);
        let rate = if is_paced { self.quotas(&namespace).max_submit_rate } else { 0 };
        if source == Source::Api && rate != 0 {
            self.check_rate(&namespace, runs.len() as u64, rate)?;
        }
        Ok(runs.into_iter().map(|run| self.create_run(source, run, rate)).collect())
    }

    fn create_run(&mut self, source: Source, run: NewRun, rate: u32) -> RunId {
        let (id, NewRun { definition, due, mut extras }) = (self.next_run_id(), run);
        let mut is_slowed = false;
        if rate != 0 {
            let pace = self.paces.entry(definition.namespace.clone()).or_default();
            is_slowed = !(pace.slowed.is_empty() && pace.take_one(self.now, rate));
            if is_slowed {
                // This tells the next leader that the run has yet to be let go.
                let turn = pace.room_at(pace.slowed.len() as u64 + 1, rate);
                extras.asked_us = self.now.wall + (turn - self.now.mono).max(1);
            }
        }
        let trigger = match source {
            Source::Api | Source::Topic => Trigger::Submit,
            Source::Backfill => Trigger::Backfill,
            Source::FollowUp | Source::Alert => Trigger::FollowUp,
            Source::Schedule => Trigger::Schedule,
        };
        self.record(Kind::RunCreated(RunHead {
            id: id.0,
            job: definition.job.0,
            version: definition.version,
            trigger: trigger.into(),
            due_us: due,
            extras: (extras != RunExtras::default()).then(|| Box::new(extras)),
        }));
        if is_slowed {
            self.slow_down(id, &definition)
        } else {
            self.plan_run(id, &definition, due)
        }
        id
    }

    fn quotas(&self, namespace: &str) -> Namespace {
        self.state.directory.namespace(namespace).unwrap_or_default()
    }

    /// Refuses more unfinished runs, or more bytes in them, than the quotas leave room for.
    pub(super) fn check_room(&self, namespace: &str, runs: u64, bytes: u64) -> Result<(), Refusal> {
        let (quotas, own) = (self.quotas(namespace), self.state.counts(namespace));
        let (config, all_runs) = (&self.config, self.state.runs.len() as u64);
        let bounds = [
            (true, config.max_pending_runs, all_runs, runs, "runs"),
            (false, quotas.max_pending_runs, own.pending_runs, runs, "runs"),
            (true, config.max_pending_bytes, self.state.pending_bytes, bytes, "bytes"),
            (false, quotas.max_pending_bytes(), own.pending_bytes, bytes, "bytes"),
        ];
        for (is_clusters, most, used, more, unit) in bounds {
            if most != 0 && more != 0 && used + more > most {
                let whose = match is_clusters {
                    true => "the cluster's limit".into(),
                    false => format!("namespace {namespace}'s quota"),
                };
                let advice = match runs {
                    _ if more <= most => "",
                    1 => ", and it never fits, since it is larger than that by itself",
                    _ => ", and it never fits: split it into smaller requests",
                };
                let message = format!("this would pass {whose} of {most} pending {unit}{advice}");
                return Err(Refusal::exhausted(message));
            }
        }
        Ok(())
    }

    /// A request of more runs than the rate allows in a second needs that second's whole allowance.
    /// Its other runs are slowed.
    fn check_rate(&self, namespace: &str, runs: u64, rate: u32) -> Result<(), Refusal> {
        let Some(pace) = self.paces.get(namespace) else { return Ok(()) };
        let backlog = match pace.slowed.len() {
            0 if pace.room_at(runs.min(rate.into()), rate) <= self.now.mono => return Ok(()),
            0 => String::new(),
            slowed => format!(", which is still letting go of {}", count(slowed, "earlier run")),
        };
        Err(Refusal::exhausted(format!(
            "this would pass namespace {namespace}'s quota of {rate} submissions a second{backlog}"
        )))
    }

    /// Refuses new queues past the quota. The jobs in `replaced` are about to lose their queues.
    pub(super) fn check_queues(
        &self,
        namespace: &str,
        wanted: BTreeSet<Name>,
        replaced: &BTreeSet<JobId>,
    ) -> Result<(), Refusal> {
        let mut after: BTreeSet<&str> = self.busy_queues(namespace).collect();
        let exists = |name: &str| after.contains(name) || self.state.names_queue(namespace, name);
        let Some(new) = wanted.iter().find(|name| !exists(name)) else { return Ok(()) };
        let named = self.state.queues_named(namespace);
        let kept = named.filter(|(_, jobs)| jobs.iter().any(|job| !replaced.contains(job)));
        after.extend(kept.map(|(name, _)| name).chain(wanted.iter().map(|name| &**name)));
        let own = Some(self.quotas(namespace).max_queues()).filter(|quota| *quota != 0);
        let (after, most) = (after.len(), own.unwrap_or(self.config.max_queues));
        if after <= most as usize {
            return Ok(());
        }
        Err(Refusal::exhausted(format!(
            "queue: with {new:?}, namespace {namespace} would use {after} queues, over its quota \
             of {most}; share queues, or raise it with `duely namespace set --max-queues`"
        )))
    }

    pub(super) fn slow_down(&mut self, id: RunId, definition: &Definition) {
        self.paces.entry(definition.namespace.clone()).or_default().slowed.insert(id);
        self.await_expiry(id);
    }

    /// Lets slowed runs go, as fast as each namespace's rate now allows.
    pub(super) fn release_slowed(&mut self) {
        let mut released = Vec::new();
        for (namespace, pace) in self.paces.iter_mut().filter(|(_, it)| !it.slowed.is_empty()) {
            let rate = self.state.directory.namespace(namespace).map_or(0, |it| it.max_submit_rate);
            let next = || {
                (!pace.slowed.is_empty() && pace.take_one(self.now, rate))
                    .then(|| pace.slowed.pop_first())?
            };
            released.extend(std::iter::from_fn(next).take(RELEASED_A_PASS));
        }
        for id in released {
            if let Some(run) = self.state.runs.get(&id) {
                self.plan_run(id, &run.definition.clone(), run.due);
            }
        }
    }

    /// When the next slowed run may go, on the monotonic clock.
    pub(super) fn next_slowed(&self) -> Option<i64> {
        let waiting = self.paces.iter().filter(|(_, pace)| !pace.slowed.is_empty());
        waiting.map(|(name, pace)| pace.room_at(1, self.quotas(name).max_submit_rate)).min()
    }
}
