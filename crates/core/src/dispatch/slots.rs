//! Which workers have free slots, and which ready task each should get.

use duely_proto::v1::Mode;

use super::claimants::Claimants;
use crate::placement::Class;
use crate::queues::{Queue, ReadyTasks};
use crate::state::{JobId, State, TaskRef, Worker, WorkerId};
use crate::tasks::{Entry, Tasks};
use crate::time::Mono;
use crate::turns::Position;
use crate::workers::{Session, Workers};

/// How many jobs of a class a claim looks at, when `per_worker` or spreading bars the first.
const JOBS_TRIED: usize = 64;

/// A worker's free slots: in all, and those that the batch lane may use.
#[derive(Clone, Copy, Default)]
pub(crate) struct FreeSlots {
    pub all: u32,
    pub batch: u32,
}

impl FreeSlots {
    pub fn of(self, class: &Class) -> u32 {
        if class.fast { self.all } else { self.batch }
    }

    /// What is left once this many tasks of the class have a slot.
    pub(super) fn less(self, class: &Class, tasks: u32) -> FreeSlots {
        let all = self.all - tasks;
        FreeSlots { all, batch: if class.fast { self.batch.min(all) } else { self.batch - tasks } }
    }
}

/// The workers' slots at one moment.
pub(crate) struct Slots<'a> {
    pub(super) state: &'a State,
    pub(super) now: Mono,
    pub(super) workers: &'a Workers,
    pub(super) tasks: &'a Tasks,
    pub(super) claimants: &'a Claimants,
}

impl Slots<'_> {
    /// The slots that the worker has claimed for, and is about to get an answer on.
    pub fn claimed(&self, worker: &Worker) -> usize {
        let claimant = self.claimants.get(&worker.id()).filter(|_| !worker.info.direct);
        claimant.map_or(0, |claimant| claimant.claims.len())
    }

    /// None, for a worker that cannot claim just now.
    pub fn free(&self, worker: &Worker, session: &Session) -> FreeSlots {
        if !self.can_take(worker, session) {
            return FreeSlots::default();
        } else if worker.info.direct {
            let standing =
                || self.claimants.get(&worker.id()).into_iter().flat_map(|it| &it.claims);
            let batch = standing().filter(|claim| !claim.fast_only).count() as u32;
            let all = standing().count() as u32;
            let most = self.room_if_lowered(worker, session).unwrap_or(FreeSlots { all, batch });
            return FreeSlots { all: all.min(most.all), batch: batch.min(most.batch) };
        }
        self.unused(worker, self.claimed(worker))
    }

    /// The room of a worker that may claim more than it has been given. Any other keeps its own
    /// count, which is ahead of the leader's while results are on their way through Kafka.
    fn room_if_lowered(&self, worker: &Worker, session: &Session) -> Option<FreeSlots> {
        let is_lowered = if worker.info.direct {
            let standing = self.claimants.get(&worker.id()).map_or(0, |it| it.claims.len());
            worker.claims.len() + standing > worker.info.slots as usize
        } else {
            !session.sizes.is_resizable && session.sizes.believed > worker.info.slots
        };
        is_lowered.then(|| self.unused(worker, 0))
    }

    /// What is left of the worker's slots after its attempts, and this many claims.
    fn unused(&self, worker: &Worker, claimed: usize) -> FreeSlots {
        let all = worker.info.slots.saturating_sub((worker.claims.len() + claimed) as u32);
        let attempts = self.tasks.running_fast().iter().filter_map(|at| self.state.attempt(*at));
        let own = attempts.filter(|it| it.worker == worker.info.id && it.left_worker.is_none());
        let reserved = worker.info.fast_slots as usize;
        let unused = (reserved - own.take(reserved).count()) as u32;
        FreeSlots { all: all.max(unused), batch: all.saturating_sub(unused) }
    }

    fn can_take(&self, worker: &Worker, session: &Session) -> bool {
        !worker.draining && !session.is_silent(self.now) && session.starved.is_empty()
    }

    /// The task that one of a direct worker's standing claims gets.
    pub(super) fn choose_for_standing(&self, id: WorkerId, queue: &Queue) -> Option<TaskRef> {
        let (worker, claims) = (self.state.workers.get(&id)?, &self.claimants.get(&id)?.claims);
        if claims.is_empty() || !self.can_take(worker, self.workers.session(id)?) {
            return None;
        }
        self.choose(worker, queue, claims.iter().all(|claim| claim.fast_only))
    }

    /// The worker's attempts of one handler or action.
    pub fn running_of(&self, worker: &Worker, capability: &str) -> impl Iterator<Item = &Entry> {
        let entries = worker.claims.values().filter_map(|at| self.tasks.get(*at));
        entries.filter(move |entry| entry.class.capability == capability)
    }

    /// How many more tasks of the class the worker's cap for their handler allows.
    pub fn under_cap(&self, worker: &Worker, session: &Session, class: &Class) -> u32 {
        session.sizes.handler_slots.get(&class.capability).map_or(u32::MAX, |cap| {
            cap - self.running_of(worker, &class.capability).take(*cap as usize).count() as u32
        })
    }

    pub fn is_at_per_worker(&self, worker: &Worker, job: JobId) -> bool {
        let most = self.state.jobs.get(&job).map_or(0, |job| job.spec().per_worker) as usize;
        let is_of_job =
            |at: &&TaskRef| self.tasks.get(**at).is_some_and(|it| it.definition.job == job);
        most > 0 && worker.claims.values().filter(is_of_job).count() >= most
    }

    /// The task that a claim from this worker gets. The fast lane comes first.
    pub(super) fn choose(
        &self,
        worker: &Worker,
        queue: &Queue,
        fast_only: bool,
    ) -> Option<TaskRef> {
        let session = self.workers.session(worker.id())?;
        let room = self.room_if_lowered(worker, session);
        let suitable = queue.ready.iter().filter(|(class, _)| {
            (class.fast || !fast_only)
                && class.admits(&worker.info, &session.abilities)
                && room.is_none_or(|room| room.of(class) > 0)
                && self.under_cap(worker, session, class) > 0
        });
        let firsts = suitable.filter_map(|(class, ready)| {
            Some((!class.fast, self.first_for(worker, class, ready)?))
        });
        firsts.min().map(|(_, (_, at))| at)
    }

    /// The first task of a class that this worker should have, with its job's position.
    pub(super) fn first_for(
        &self,
        worker: &Worker,
        class: &Class,
        ready: &ReadyTasks,
    ) -> Option<(Position, TaskRef)> {
        let mut others = Vec::new();
        if class.avoid == Some(worker.id()) {
            others.extend(self.others_with_room(worker, class));
        }
        let suits = |(_, job, at): &(Position, JobId, TaskRef)| {
            // A left pod has its permits already.
            let is_barred = |worker| {
                self.is_at_per_worker(worker, *job)
                    && !self.tasks.get(*at).is_some_and(Entry::awaits_adoption)
            };
            !is_barred(worker)
                && others.iter().all(|other| is_barred(other))
                && !self.is_better_spread(worker, class, *at)
        };
        ready.firsts().take(JOBS_TRIED).find(suits).map(|(position, _, at)| (position, at))
    }

    /// Whether this worker has its share of a run's shards, while another with room has not.
    fn is_better_spread(&self, worker: &Worker, class: &Class, at: TaskRef) -> bool {
        let Some((run, stage)) =
            self.state.stage_of(at).filter(|(_, stage)| stage.mode == Mode::Sharded)
        else {
            return false;
        };
        let share = (stage.tasks as usize).div_ceil(self.able_beside(worker, class).count().max(1));
        let is_sibling =
            |other: &&TaskRef| other.run == at.run && other.task.stage() == at.task.stage();
        let has_share =
            |worker: &Worker| worker.claims.values().filter(is_sibling).count() >= share;
        let could_take = |other: &Worker| {
            !has_share(other)
                && class.avoid != Some(other.id())
                && !self.is_at_per_worker(other, run.definition.job)
        };
        has_share(worker) && self.others_with_room(worker, class).any(could_take)
    }

    /// The live workers of this one's queue, itself included, that could run the class.
    fn able_beside<'b>(
        &'b self,
        worker: &'b Worker,
        class: &'b Class,
    ) -> impl Iterator<Item = (&'b Worker, &'b Session)> {
        self.workers.able(self.state, &worker.info.namespace, &worker.info.queue, class)
    }

    fn others_with_room<'b>(
        &'b self,
        worker: &'b Worker,
        class: &'b Class,
    ) -> impl Iterator<Item = &'b Worker> {
        let has_room = |other, session| {
            (self.free(other, session).of(class) > 0 || self.claimed(other) > 0)
                && self.under_cap(other, session, class) > 0
        };
        (self.able_beside(worker, class))
            .filter(move |(other, session)| other.id() != worker.id() && has_room(other, session))
            .map(|(other, _)| other)
    }
}
