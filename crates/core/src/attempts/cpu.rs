//! How long an attempt's start waited for a CPU.
//!
//! Once its grant has gone, a worker has the task and a slot, and as a rule needs nothing else. So
//! the time from then to the handler's first line is that wait, whatever the worker is written in.

use std::collections::BTreeMap;

use duely_proto::formats;
use duely_proto::time::{Micros, duration};
use duely_proto::v1::{Action, Attempt};
use duely_proto::wire::{Grant, Phase};

use crate::context::Context;
use crate::io::Notice;
use crate::state::{State, TaskRef};
use crate::time::{Span, Time};

/// Less than this is the network and the clocks' error, and is not worth its bytes.
const LEAST: Span = Span::millis(1);

/// When this leader sent the grants of the running attempts.
#[derive(Default)]
pub(crate) struct SentGrants(BTreeMap<TaskRef, Time>);

impl SentGrants {
    pub fn note(&mut self, state: &State, grants: &[Grant], now: Time) {
        let attempts = grants.iter().filter(|it| !asks_first(it)).flat_map(|it| &it.attempt);
        self.0.extend(attempts.filter_map(|it| state.task_of_attempt(it)).map(|at| (at, now)));
    }

    pub(super) fn take(&mut self, at: TaskRef) -> Option<Time> {
        self.0.remove(&at)
    }
}

/// Whether the worker has to wait for etcd, a master or Kubernetes before the start.
fn asks_first(grant: &Grant) -> bool {
    !grant.lock.is_empty()
        || !grant.input_reference.is_empty()
        || grant.has_steps
        || matches!(grant.phase(), Phase::Map | Phase::Reduce)
        || grant.action.as_ref().is_some_and(Action::is_pod)
}

/// Gives an attempt that has ended its wait. `reported` is as much as its worker saw itself.
pub(super) fn add_wait(
    cx: &mut Context,
    attempt: &mut Attempt,
    sent: Option<Time>,
    reported: Span,
) {
    let started = Time::of(attempt.started);
    let seen = sent.map_or(Span::ZERO, |sent| started - sent);
    let wait = seen.max(reported).min(started - Time(attempt.received.micros()));
    if wait < LEAST {
        return;
    }
    // A figure is no reason to raise the format, which cannot be undone.
    match cx.state().format() > formats::FIRST {
        true => attempt.cpu_wait = Some(duration(wait.0)),
        false => cx.notice(Notice::CpuWait { log_id: attempt.log_id, wait: wait.0 }),
    }
}
