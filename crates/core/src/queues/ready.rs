//! The ready tasks of one class, in the order in which claims get them: the highest priority first,
//! then jobs in rotation, then each job's oldest task.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use crate::placement::Rank;
use crate::state::{JobId, TaskRef};
use crate::time::Time;

/// A task that has passed its gates.
#[derive(Clone, Copy)]
pub(crate) struct ReadyTask {
    pub rank: Rank,
    pub job: JobId,
    pub offered: Time,
}

/// A job's position in its queue's rotation. Lower goes first.
pub(crate) type Position = (Reverse<i32>, u64);

#[derive(Default)]
pub(crate) struct ReadyTasks {
    /// Each job's number in the rotation, and its tasks.
    jobs: BTreeMap<(Reverse<i32>, JobId), (u64, BTreeSet<Rank>)>,
    rotation: BTreeSet<(Position, JobId)>,
    by_age: BTreeSet<(Time, TaskRef)>,
}

impl ReadyTasks {
    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    /// When the task that has been ready for longest was offered.
    pub fn oldest(&self) -> Option<Time> {
        self.by_age.first().map(|(offered, _)| *offered)
    }

    /// Each job's first task, in the order of the rotation.
    pub fn firsts(&self) -> impl Iterator<Item = (Position, JobId, TaskRef)> {
        self.rotation.iter().filter_map(|&(position, job)| {
            Some((position, job, self.jobs.get(&(position.0, job))?.1.first()?.at))
        })
    }

    /// How many tasks go before this one, counted up to `most`.
    pub fn ahead_of(&self, job: JobId, rank: Rank, most: usize) -> usize {
        let Some((own_number, own)) = self.jobs.get(&(rank.priority, job)) else { return 0 };
        // Each job of the same priority gets one start for each of this job's.
        let rounds = own.range(..rank).take(most).count();
        let mut ahead = rounds;
        for ((priority, other), (number, tasks)) in self.jobs.iter().take(most) {
            ahead += match priority.cmp(&rank.priority) {
                Ordering::Less => tasks.len(),
                Ordering::Equal if *other == job => 0,
                Ordering::Equal => tasks.len().min(rounds + usize::from(number < own_number)),
                Ordering::Greater => break,
            };
        }
        ahead.min(most)
    }

    /// `last` is the highest number in the queue's rotation.
    pub(super) fn insert(&mut self, ReadyTask { rank, job, offered }: ReadyTask, last: &mut u64) {
        let (_, tasks) = self.jobs.entry((rank.priority, job)).or_insert_with(|| {
            *last += 1;
            self.rotation.insert(((rank.priority, *last), job));
            (*last, BTreeSet::new())
        });
        tasks.insert(rank);
        self.by_age.insert((offered, rank.at));
    }

    /// The task's job goes to the back of the rotation.
    pub(super) fn remove(&mut self, ReadyTask { rank, job, offered }: ReadyTask, last: &mut u64) {
        let Some((number, tasks)) = self.jobs.get_mut(&(rank.priority, job)) else { return };
        tasks.remove(&rank);
        self.by_age.remove(&(offered, rank.at));
        self.rotation.remove(&((rank.priority, *number), job));
        if tasks.is_empty() {
            self.jobs.remove(&(rank.priority, job));
        } else {
            *last += 1;
            *number = *last;
            self.rotation.insert(((rank.priority, *number), job));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priority_comes_first_and_jobs_then_rotate_and_each_task_knows_how_many_are_ahead() {
        let task = |(run, (job, priority)): (u64, (u32, i32))| {
            let rank =
                Rank { priority: Reverse(priority), since: Time(0), at: TaskRef::new(run, 0) };
            ReadyTask { rank, job: JobId(job), offered: Time(0) }
        };
        let tasks: Vec<_> = (0..).zip([(1, 0), (1, 0), (1, 0), (2, 0), (3, 5)]).map(task).collect();
        let (mut ready, mut last) = (ReadyTasks::default(), 0);
        tasks.iter().for_each(|task| ready.insert(*task, &mut last));
        let ahead: Vec<_> = tasks.iter().map(|it| ready.ahead_of(it.job, it.rank, 100)).collect();
        assert_eq!(ahead, [1, 3, 4, 2, 0]);
        let taken = std::iter::from_fn(|| {
            let (.., at) = ready.firsts().next()?;
            ready.remove(tasks[at.run.0 as usize], &mut last);
            Some(at.run.0)
        });
        assert_eq!(taken.collect::<Vec<_>>(), [4, 0, 3, 1, 2]);
    }
}
