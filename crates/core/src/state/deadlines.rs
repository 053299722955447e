//! The runs that have a deadline to meet.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::StoredDeadline;
use imbl::{OrdMap, OrdSet};

use crate::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Deadlines {
    by_run: OrdMap<RunId, Arc<StoredDeadline>>,
    by_time: OrdSet<(Time, RunId)>,
}

impl Deadlines {
    pub fn get(&self, run: RunId) -> Option<&StoredDeadline> {
        self.by_run.get(&run).map(Arc::as_ref)
    }

    pub fn earliest(&self) -> Option<(Time, RunId)> {
        self.by_time.get_min().copied()
    }

    pub fn stored(&self) -> impl Iterator<Item = StoredDeadline> {
        self.by_run.values().map(|deadline| (**deadline).clone())
    }

    pub fn put(&mut self, deadline: &StoredDeadline) {
        let run = RunId(deadline.run);
        self.remove(run);
        self.by_time.insert((Time(deadline.at_us), run));
        self.by_run.insert(run, Arc::new(deadline.clone()));
    }

    pub fn remove(&mut self, run: RunId) {
        if let Some(old) = self.by_run.remove(&run) {
            self.by_time.remove(&(Time(old.at_us), run));
        }
    }
}
