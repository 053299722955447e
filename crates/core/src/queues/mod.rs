//! The queues that this leader has seen, each with its ready tasks.

mod ready;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Index};
use std::sync::Arc;

pub(crate) use ready::{ReadyTask, ReadyTasks};

use crate::context::Context;
use crate::io::Effect;
use crate::placement::Class;
use crate::state::State;

/// A queue's number under this leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(usize);

#[derive(Default)]
pub(crate) struct Queue {
    pub namespace: String,
    pub name: String,
    /// No class has an empty list.
    pub ready: BTreeMap<Arc<Class>, ReadyTasks>,
    /// Its unfinished tasks, whether they wait or run.
    pub tasks: u64,
    /// Its ready tasks that are offered on the dispatch topic.
    pub ticketed: u64,
    /// How many times a task has become ready.
    pub made_ready: u64,
    /// Its topic has been asked for.
    pub is_open: bool,
    last_in_rotation: u64,
}

#[derive(Default)]
pub(crate) struct Queues {
    queues: Vec<Queue>,
    ids: BTreeMap<String, BTreeMap<String, QueueId>>,
    /// The queues that have a task, a ticket or a direct worker. Only these cost anything in a pass.
    active: BTreeSet<QueueId>,
}

impl Index<QueueId> for Queues {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id.0]
    }
}

impl Queues {
    pub fn find(&self, namespace: &str, name: &str) -> Option<QueueId> {
        self.ids.get(namespace)?.get(name).copied()
    }

    pub fn find_or_add(&mut self, namespace: &str, name: &str) -> QueueId {
        self.find(namespace, name).unwrap_or_else(|| {
            let id = QueueId(self.queues.len());
            self.queues.push(Queue {
                namespace: namespace.into(),
                name: name.into(),
                ..<_>::default()
            });
            self.ids.entry(namespace.into()).or_default().insert(name.into(), id);
            id
        })
    }

    pub fn of_namespace(&self, namespace: &str) -> impl Iterator<Item = &Queue> {
        self.ids.get(namespace).into_iter().flat_map(BTreeMap::values).map(|id| &self[*id])
    }

    /// The names of the namespace's queues that have a task or a worker.
    pub fn in_use<'a>(
        &'a self,
        state: &'a State,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        let active = self.active.iter().map(|id| &self[*id]);
        let with_tasks = active.filter(|queue| queue.tasks > 0).map(|it| (&it.namespace, &it.name));
        let served = state.workers.values().map(|it| (&it.info.namespace, &it.info.queue));
        with_tasks.chain(served).filter(move |(of, _)| *of == namespace).map(|(_, name)| &**name)
    }

    /// Walks the active queues without holding on to them.
    pub fn next_active(&self, after: Option<QueueId>) -> Option<QueueId> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.active.range((from, Bound::Unbounded)).next().copied()
    }

    pub fn activate(&mut self, id: QueueId) {
        self.active.insert(id);
    }

    /// Leaves the queue out of every pass, until it has a task again.
    pub fn deactivate(&mut self, id: QueueId) {
        self.active.remove(&id);
    }

    /// Has the queue's topic created. That waits for a worker or a ready task, since a topic is
    /// costly.
    pub fn open(&mut self, cx: &mut Context, id: QueueId) {
        let queue = &mut self.queues[id.0];
        if !std::mem::replace(&mut queue.is_open, true) {
            let (namespace, queue) = (queue.namespace.clone(), queue.name.clone());
            cx.send_now(Effect::OpenQueue { namespace, queue });
        }
    }

    pub fn task_added(&mut self, id: QueueId) {
        self.queues[id.0].tasks += 1;
        self.active.insert(id);
    }

    pub fn task_removed(&mut self, id: QueueId) {
        self.queues[id.0].tasks -= 1;
    }

    pub fn add_ready(&mut self, id: QueueId, class: &Arc<Class>, task: ReadyTask) {
        let queue = &mut self.queues[id.0];
        queue.ready.entry(class.clone()).or_default().insert(task, &mut queue.last_in_rotation);
        queue.made_ready += 1;
        queue.ticketed += u64::from(class.is_ticketed());
    }

    pub fn remove_ready(&mut self, id: QueueId, class: &Class, task: ReadyTask) {
        let queue = &mut self.queues[id.0];
        let Some(ready) = queue.ready.get_mut(class) else { return };
        ready.remove(task, &mut queue.last_in_rotation);
        queue.ticketed -= u64::from(class.is_ticketed());
        if ready.oldest().is_none() {
            queue.ready.remove(class);
        }
    }
}
