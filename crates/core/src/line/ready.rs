//! A queue's ready tasks, and which of them a claim gets: the fast lane first, then the highest
//! priority, then the job that has waited longest for its turn, then that job's oldest task.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use duely_proto::time::MILLI;
use duely_proto::v1::Mode;

use super::tickets::Tickets;
use super::{Class, Entry, GateKey, Place, Rank};
use crate::leader::{Leader, Peer, Rival};
use crate::state::{JobId, TaskRef, Worker, WorkerId};

/// How many jobs of a class a claim looks at, when `per_worker` or spreading bars the first.
const JOBS_TRIED: usize = 64;
/// For how long a queue is offered over the link after a claim had to leave its tasks to others.
const NUDGE: i64 = 250 * MILLI;

type Share = (Reverse<i32>, JobId);

/// The ready tasks of one class.
#[derive(Default)]
pub(crate) struct Bench {
    /// Each job's turn and tasks.
    shares: BTreeMap<Share, (u64, BTreeSet<Rank>)>,
    order: BTreeSet<(Reverse<i32>, u64, JobId)>,
    /// By the time at which they were offered.
    pub ages: BTreeSet<(i64, TaskRef)>,
}

pub(crate) struct Queue {
    pub namespace: String,
    pub name: String,
    pub benches: BTreeMap<Arc<Class>, Bench>,
    turns: u64,
    /// Its tasks in line, wherever they wait, and the running ones.
    pub seated: u64,
    /// Ready tasks that are offered on the dispatch topic.
    pub ticketed: u64,
    pub rival: Rival,
    pub tickets: Tickets,
    pub nudged_until: i64,
    /// Its topic has been asked for.
    pub is_open: bool,
    /// The ticket below which the master was last told to skip, for want of a worker.
    pub skipped_to: Option<u64>,
}

/// What a task's wait came to.
pub(crate) struct Start {
    pub offered: i64,
    pub held: i64,
    pub has_lock: bool,
    /// It was made ready ahead of its time, which is `offered`.
    pub is_ahead: bool,
}

impl Queue {
    pub fn new(namespace: &str, name: &str) -> Queue {
        Queue {
            namespace: namespace.into(),
            name: name.into(),
            benches: BTreeMap::new(),
            turns: 0,
            seated: 0,
            ticketed: 0,
            rival: Rival::default(),
            tickets: Tickets::default(),
            nudged_until: i64::MIN,
            is_open: false,
            skipped_to: None,
        }
    }

    /// How many ready tasks of its class go before this one, counted up to `most`.
    pub fn ahead_of(&self, entry: &Entry, most: usize) -> usize {
        let own_share = (entry.rank.priority, entry.definition.job);
        let Some(bench) = self.benches.get(&entry.class) else { return 0 };
        let Some((own_turn, own)) = bench.shares.get(&own_share) else { return 0 };
        // Jobs of the same priority take turns, so each gets one start for each of its own job's.
        let rounds = own.range(..entry.rank).take(most).count();
        let mut ahead = rounds;
        for (share, (turn, tasks)) in bench.shares.iter().take(most) {
            ahead += match share.0.cmp(&own_share.0) {
                Ordering::Less => tasks.len(),
                Ordering::Equal if *share == own_share => 0,
                Ordering::Equal => tasks.len().min(rounds + usize::from(turn < own_turn)),
                Ordering::Greater => break,
            };
        }
        ahead.min(most)
    }

    pub(super) fn insert(&mut self, entry: &Entry) {
        let Place::Ready { offered } = entry.place else { return };
        let (priority, job) = (entry.rank.priority, entry.definition.job);
        let bench = self.benches.entry(entry.class.clone()).or_default();
        let (_, tasks) = bench.shares.entry((priority, job)).or_insert_with(|| {
            self.turns += 1;
            bench.order.insert((priority, self.turns, job));
            (self.turns, BTreeSet::new())
        });
        tasks.insert(entry.rank);
        bench.ages.insert((offered, entry.rank.at));
        self.ticketed += u64::from(entry.class.is_ticketed());
    }

    /// Takes a ready task out. Its job goes to the back of the round.
    pub(super) fn remove(&mut self, entry: &Entry) {
        let (Place::Ready { offered }, Some(bench)) =
            (entry.place, self.benches.get_mut(&entry.class))
        else {
            return;
        };
        let (priority, job) = (entry.rank.priority, entry.definition.job);
        let Some((turn, tasks)) = bench.shares.get_mut(&(priority, job)) else { return };
        tasks.remove(&entry.rank);
        bench.ages.remove(&(offered, entry.rank.at));
        bench.order.remove(&(priority, *turn, job));
        self.ticketed -= u64::from(entry.class.is_ticketed());
        if !tasks.is_empty() {
            self.turns += 1;
            *turn = self.turns;
            bench.order.insert((priority, *turn, job));
        } else if bench.ages.is_empty() {
            self.benches.remove(&entry.class);
        } else {
            bench.shares.remove(&(priority, job));
        }
    }
}

impl Leader {
    /// The task that a claim from this worker gets.
    pub(crate) fn choose(&mut self, id: WorkerId, fast_only: bool) -> Option<TaskRef> {
        let (queue, worker) = (self.queue_served_by(id), &self.state.workers[&id]);
        let benches = self.line.queues[queue].benches.iter();
        let suitable =
            benches.filter(|(class, _)| (class.fast || !fast_only) && class.admits(&worker.info));
        let firsts = suitable.filter_map(|(class, bench)| {
            Some((!class.fast, self.first_for(worker, queue, class, bench)?))
        });
        let chosen = firsts.min().map(|(_, (_, at))| at);
        if chosen.is_none() && !self.line.queues[queue].benches.is_empty() {
            self.line.queues[queue].nudged_until = self.now.mono + NUDGE;
        }
        chosen
    }

    /// The first task of a class that this worker should have, with its place in the round.
    pub(super) fn first_for(
        &self,
        worker: &Worker,
        queue: usize,
        class: &Class,
        bench: &Bench,
    ) -> Option<((Reverse<i32>, u64), TaskRef)> {
        if class.avoid == Some(WorkerId(worker.info.id))
            && self.others_with_room(worker, queue, class).next().is_some()
        {
            return None;
        }
        bench.order.iter().take(JOBS_TRIED).find_map(|&(priority, turn, job)| {
            let at = bench.shares.get(&(priority, job))?.1.first()?.at;
            let suits = !self.is_at_per_worker(worker, job)
                && !self.is_better_spread(worker, queue, class, at);
            suits.then_some(((priority, turn), at))
        })
    }

    pub(crate) fn is_at_per_worker(&self, worker: &Worker, job: JobId) -> bool {
        let most = self.state.jobs.get(&job).map_or(0, |job| job.spec().per_worker) as usize;
        let is_of_job = |at: &&TaskRef| {
            self.line.entries.get(at).is_some_and(|entry| entry.definition.job == job)
        };
        most > 0 && worker.claims.values().filter(is_of_job).count() >= most
    }

    /// Whether this worker has its share of a run's shards, while another with room has not.
    fn is_better_spread(&self, worker: &Worker, queue: usize, class: &Class, at: TaskRef) -> bool {
        let Some((run, stage)) =
            self.state.stage_of(at).filter(|(_, stage)| stage.mode == Mode::Sharded)
        else {
            return false;
        };
        let share = (stage.tasks as usize).div_ceil(self.able(queue, class).count().max(1));
        let is_sibling =
            |other: &&TaskRef| other.run == at.run && other.task.stage() == at.task.stage();
        let has_share =
            |worker: &Worker| worker.claims.values().filter(is_sibling).count() >= share;
        let could_take = |other: &Worker| {
            !has_share(other)
                && class.avoid != Some(WorkerId(other.info.id))
                && !self.is_at_per_worker(other, run.definition.job)
        };
        has_share(worker) && self.others_with_room(worker, queue, class).any(could_take)
    }

    fn others_with_room<'a>(
        &'a self,
        worker: &'a Worker,
        queue: usize,
        class: &'a Class,
    ) -> impl Iterator<Item = &'a Worker> {
        let has_room =
            |other, peer: &Peer| self.room(other, peer).of(class) > 0 || !peer.claims.is_empty();
        (self.able(queue, class))
            .filter(move |(other, peer)| other.info.id != worker.info.id && has_room(other, peer))
            .map(|(other, _)| other)
    }

    /// Turns a ready task into a running one.
    pub(crate) fn take_ready(&mut self, at: TaskRef) -> Option<Start> {
        let entry = self.line.entries.get_mut(&at)?;
        let Place::Ready { offered } = entry.place else { return None };
        self.line.queues[entry.queue].remove(entry);
        entry.place = Place::Running;
        let start = Start {
            offered,
            held: if entry.held { (offered - entry.rank.since).max(0) } else { 0 },
            has_lock: matches!(entry.gates.first(), Some(GateKey::Lock(..))),
            is_ahead: entry.is_ahead,
        };
        if entry.class.fast {
            self.line.running_fast.insert(at);
        }
        if let Some(GateKey::Rate(job)) = entry.gates.pop_if(|key| matches!(key, GateKey::Rate(_)))
        {
            entry.passed -= 1;
            self.spend_token(at, job);
        }
        Some(start)
    }
}
