//! The concurrent branches of one handler, and what each has been told.

use std::collections::{BTreeMap, BTreeSet};

/// A part of a handler that runs concurrently with others. The default is the handler itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BranchId(u64);

#[derive(Debug, Default)]
pub(crate) struct Branch {
    parent: BranchId,
    /// How many calls and branches of its own it waits for.
    open: usize,
    /// The run is cancelled, and this branch has not been told.
    pub owes_cancellation: bool,
    /// The steps whose errors it has been given since it last began a step.
    pub uncaught: BTreeSet<String>,
    /// Those of its branches that have ended. It gets them only when it goes on itself.
    inherited: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Branches {
    handler: Branch,
    others: BTreeMap<BranchId, Branch>,
    last: u64,
    /// How many of `others` wait for nothing.
    working: usize,
}

impl Branches {
    pub fn new(cancelled: bool) -> Branches {
        let handler = Branch { owes_cancellation: cancelled, ..Branch::default() };
        Branches { handler, ..Branches::default() }
    }

    pub fn get(&mut self, id: BranchId) -> &mut Branch {
        self.others.get_mut(&id).unwrap_or(&mut self.handler)
    }

    pub fn is_any_working(&self) -> bool {
        self.working > 0
    }

    pub fn begin(&mut self, parent: BranchId) -> BranchId {
        let Branch { uncaught, inherited, .. } = self.get(parent);
        uncaught.append(inherited);
        self.open(parent);
        self.last += 1;
        self.working += 1;
        let owes_cancellation = self.get(parent).owes_cancellation;
        let branch = Branch { parent, owes_cancellation, ..Branch::default() };
        self.others.insert(BranchId(self.last), branch);
        BranchId(self.last)
    }

    /// Its parent now knows what the branch was told.
    pub fn end(&mut self, id: BranchId) {
        let Some(branch) = self.others.remove(&id) else { return };
        self.working -= usize::from(branch.open == 0);
        let parent = self.get(branch.parent);
        parent.owes_cancellation &= branch.owes_cancellation;
        parent.inherited.extend(branch.uncaught.into_iter().chain(branch.inherited));
        self.close(branch.parent);
    }

    /// The branch waits for one thing more.
    pub fn open(&mut self, id: BranchId) {
        if let Some(branch) = self.others.get_mut(&id) {
            self.working -= usize::from(branch.open == 0);
            branch.open += 1;
        }
    }

    pub fn close(&mut self, id: BranchId) {
        if let Some(branch) = self.others.get_mut(&id) {
            branch.open -= 1;
            self.working += usize::from(branch.open == 0);
        }
    }

    /// The branch begins a step, so it and those that led to it have caught their errors. A
    /// sibling's error may still be on its way to the handler.
    pub fn clear_uncaught(&mut self, mut id: BranchId) {
        self.get(id).inherited.clear();
        while let Some(branch) = self.others.get_mut(&id) {
            branch.uncaught.clear();
            id = branch.parent;
        }
        self.handler.uncaught.clear();
    }

    pub fn uncaught(&self) -> Vec<String> {
        let branches = self.others.values().chain([&self.handler]);
        branches.flat_map(|branch| branch.uncaught.union(&branch.inherited)).cloned().collect()
    }
}
