//! The grants of runs that were decided ahead, while they wait for their time.

use std::collections::BTreeMap;

use crate::ahead::MOST_AHEAD;
use crate::context::{BatchNumber, Context};
use crate::state::{State, TaskRef, WorkerId};
use crate::tasks::Tasks;
use crate::time::{Clocks, Mono, Span, Time};

/// Grants that fall due closer together than this share a message.
const RELEASE_GAP: Span = Span(500);

pub(super) struct HeldGrant {
    pub at: TaskRef,
    pub worker: WorkerId,
    pub claim: u64,
    /// It may go once this batch is committed.
    pub batch: BatchNumber,
}

impl HeldGrant {
    /// Whether its attempt is still the task's current one.
    pub fn is_current(&self, state: &State) -> bool {
        let attempt = state.attempt(self.at);
        attempt.is_some_and(|it| (it.worker, it.claim) == (self.worker.0, self.claim))
    }
}

#[derive(Default)]
pub(super) struct HeldGrants {
    /// By the time at which each may go.
    grants: BTreeMap<(Time, TaskRef), HeldGrant>,
    next_release: Option<Mono>,
}

fn key_of(state: &State, at: TaskRef) -> Option<(Time, TaskRef)> {
    state.attempt(at).map(|attempt| (Time(attempt.granted_us), at))
}

impl HeldGrants {
    /// Keeps back the grant of an attempt that is on record as starting later, or that can still
    /// lose its permits. False if it can go.
    pub fn hold_if_early(&mut self, cx: &mut Context, tasks: &Tasks, at: TaskRef) -> bool {
        let later = (cx.state().attempt(at))
            .filter(|it| Time(it.granted_us) > cx.wall() || tasks.gates().is_ahead(at));
        let Some(attempt) = later else { return false };
        let (time, worker, claim) =
            (Time(attempt.granted_us), WorkerId(attempt.worker), attempt.claim);
        self.grants.insert((time, at), HeldGrant { at, worker, claim, batch: cx.write_now() });
        true
    }

    pub fn holds(&self, state: &State, at: TaskRef) -> bool {
        key_of(state, at).is_some_and(|key| self.grants.contains_key(&key))
    }

    pub fn next_release(&self, now: Clocks) -> Option<Mono> {
        let ((time, _), _) = self.grants.first_key_value()?;
        Some(now.mono_at(*time)).max(self.next_release)
    }

    /// The grants whose time has come.
    pub fn take_due(&mut self, now: Clocks, tasks: &Tasks) -> Vec<HeldGrant> {
        if self.next_release(now).is_none_or(|at| at > now.mono) {
            return Vec::new();
        }
        self.next_release = Some(now.mono + RELEASE_GAP);
        let due = ..(now.wall + Span::MICRO, TaskRef::new(0, 0));
        let may_go = self.grants.extract_if(due, |(_, at), _| !tasks.gates().is_ahead(*at));
        may_go.map(|(_, held)| held).collect()
    }

    pub fn take(&mut self, state: &State, at: TaskRef) -> Option<HeldGrant> {
        self.grants.remove(&key_of(state, at)?)
    }

    /// A grant that lies further ahead than any is decided, because the clock has stepped back.
    pub fn take_distant(&mut self, now: Time) -> Option<HeldGrant> {
        self.grants.last_entry().filter(|it| it.key().0 > now + MOST_AHEAD).map(|it| it.remove())
    }

    pub fn forget_worker(&mut self, worker: WorkerId) {
        self.grants.retain(|_, held| held.worker != worker);
    }
}
