//! Every task's entry, by its task.

use std::collections::BTreeMap;
use std::ops::Index;

use duely_proto::{RunId, TaskId};

use super::entry::Entry;
use crate::state::{Table, TaskRef};

/// Most runs have one task. Their ids are dense, so a table holds them in half the room of a tree.
#[derive(Default)]
pub(super) struct Entries {
    firsts: Table<Entry>,
    others: BTreeMap<TaskRef, Entry>,
}

fn is_first(at: &TaskRef) -> bool {
    at.task == TaskId::MIN
}

impl Entries {
    pub fn len(&self) -> usize {
        self.firsts.len() + self.others.len()
    }

    pub fn get(&self, at: &TaskRef) -> Option<&Entry> {
        if is_first(at) { self.firsts.get(&at.run) } else { self.others.get(at) }
    }

    pub fn get_mut(&mut self, at: &TaskRef) -> Option<&mut Entry> {
        if is_first(at) { self.firsts.get_mut(&at.run) } else { self.others.get_mut(at) }
    }

    pub fn contains_key(&self, at: &TaskRef) -> bool {
        self.get(at).is_some()
    }

    /// The task must have none.
    pub fn insert(&mut self, at: TaskRef, entry: Entry) {
        if is_first(&at) {
            self.firsts.add(at.run, entry);
        } else {
            self.others.insert(at, entry);
        }
    }

    pub fn remove(&mut self, at: &TaskRef) -> Option<Entry> {
        if is_first(at) { self.firsts.remove(&at.run) } else { self.others.remove(at) }
    }

    pub fn of_run(&self, run: RunId) -> impl Iterator<Item = &Entry> {
        let others = self.others.range(TaskRef::all_of(run)).map(|(_, entry)| entry);
        self.firsts.get(&run).into_iter().chain(others)
    }

    pub fn values(&self) -> impl Iterator<Item = &Entry> {
        self.firsts.iter().map(|(_, entry)| entry).chain(self.others.values())
    }
}

impl Index<&TaskRef> for Entries {
    type Output = Entry;

    fn index(&self, at: &TaskRef) -> &Entry {
        self.get(at).expect("the task has an entry")
    }
}
