//! The permits that tasks hold ahead of their time, and can still lose.

use std::collections::{BTreeMap, BTreeSet};

use super::key::GateKey;
use crate::state::TaskRef;
use crate::time::Time;

/// One task's permits.
pub(super) struct Permits {
    pub due: Time,
    pub is_fast: bool,
    pub gates: Vec<GateKey>,
    /// The rate that its start is yet to be charged to.
    pub unpaid: Option<GateKey>,
}

#[derive(Default)]
pub(super) struct TakenAhead {
    by_task: BTreeMap<TaskRef, Permits>,
    /// The batch lane's, and then the fast lane's.
    by_time: [BTreeSet<(Time, TaskRef)>; 2],
    /// Those who have not been asked to give the gate back. No set is empty.
    by_gate: BTreeMap<GateKey, BTreeSet<TaskRef>>,
}

impl TakenAhead {
    pub fn has_task(&self, at: TaskRef) -> bool {
        self.by_task.contains_key(&at)
    }

    pub fn has_gate(&self, key: &GateKey) -> bool {
        self.by_gate.contains_key(key)
    }

    pub fn get_mut(&mut self, at: TaskRef) -> Option<&mut Permits> {
        self.by_task.get_mut(&at)
    }

    pub fn insert(&mut self, at: TaskRef, permits: Permits) {
        for key in &permits.gates {
            self.by_gate.entry(key.clone()).or_default().insert(at);
        }
        self.by_time[usize::from(permits.is_fast)].insert((permits.due, at));
        self.by_task.insert(at, permits);
    }

    pub fn remove(&mut self, at: TaskRef) -> Option<Permits> {
        let permits = self.by_task.remove(&at)?;
        self.by_time[usize::from(permits.is_fast)].remove(&(permits.due, at));
        for key in &permits.gates {
            if self.by_gate.get_mut(key).is_some_and(|tasks| tasks.remove(&at) && tasks.is_empty())
            {
                self.by_gate.remove(key);
            }
        }
        Some(permits)
    }

    /// The tasks that must give the gate back. Each is named once.
    pub fn recall(&mut self, key: &GateKey) -> BTreeSet<TaskRef> {
        self.by_gate.remove(key).unwrap_or_default()
    }

    /// A task of the lane that is due by then.
    pub fn first_due(&self, is_fast: bool, by: Time) -> Option<TaskRef> {
        self.by_time[usize::from(is_fast)].first().filter(|(due, _)| *due <= by).map(|(_, at)| *at)
    }
}
