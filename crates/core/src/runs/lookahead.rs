//! Which runs may be decided ahead.

use std::collections::BTreeMap;

use crate::ahead::{GRID, LEAD, MOST_AHEAD, Prospect};
use crate::context::Context;
use crate::state::{Definition, Name};
use crate::time::{Span, Time};

#[derive(Default)]
pub(super) struct Lookahead {
    /// By namespace and queue.
    rivals: BTreeMap<Name, BTreeMap<String, Rival>>,
    /// The latest due time of a run that was decided ahead.
    decided_until: Time,
}

/// The highest rank among a queue's runs that are nearly due and may have to wait for their time.
#[derive(Clone, Copy)]
struct Rival {
    rank: (bool, i32),
    until: Time,
}

/// When to consider deciding a run ahead. Rivals are seen a step before those that they hold back.
pub(crate) fn look_at(definition: &Definition, due: Time) -> Time {
    go_at(due) - if definition.prospect() == Prospect::Plain { Span::ZERO } else { GRID }
}

/// When to consider it again, if it has so far only been seen as a rival.
pub(crate) fn look_again_at(definition: &Definition, due: Time, now: Time) -> Option<Time> {
    Some(go_at(due)).filter(|at| *at > now && definition.prospect() == Prospect::Gated)
}

fn go_at(due: Time) -> Time {
    (due - LEAD).rounded_down(GRID)
}

impl Lookahead {
    /// Whether a run that is nearly due may be made ready now. It must not take the slot of one
    /// that outranks it and has to wait for its time.
    pub fn allows(&mut self, cx: &Context, definition: &Definition, due: Time) -> bool {
        let (namespace, queue) = (&definition.namespace, definition.plan(0).queue);
        let Some(job) = cx.state().jobs.get(&definition.job) else { return false };
        let rank = (definition.is_fast(), definition.spec.priority);
        let rival = self.rivals.get(namespace).and_then(|queues| queues.get(queue));
        if rival.is_some_and(|rival| rival.until >= cx.wall() && rival.rank > rank) {
            return false;
        }
        // A run's concurrency and rate follow its job's current version.
        let prospect = definition.prospect().max(job.current().prospect());
        if prospect != Prospect::Plain {
            let rival = Rival { rank, until: rival.map_or(due, |rival| rival.until.max(due)) };
            self.rivals.entry(namespace.clone()).or_default().insert(queue.into(), rival);
        }
        let is_paused = job.pause_note.is_some()
            || cx.state().queue_pause(namespace, queue).is_some()
            || cx.state().maintenance(namespace).is_some();
        prospect != Prospect::Unknown && !is_paused && go_at(due) <= cx.wall()
    }

    pub fn note_decided(&mut self, due: Time) {
        self.decided_until = self.decided_until.max(due);
    }

    /// How long it is until every run that was decided ahead is due.
    pub fn reach(&self, now: Time) -> Span {
        (self.decided_until - now).clamp(Span::ZERO, MOST_AHEAD)
    }

    pub fn forget_past(&mut self, now: Time) {
        self.rivals.retain(|_, queues| {
            queues.retain(|_, rival| rival.until >= now);
            !queues.is_empty()
        });
    }
}
