//! The drain.

use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{Ending, FromWorker, Goodbye, from_worker};

use super::Ledger;
use crate::Effect;

/// Between heartbeats while a drain waits only for the leader's confirmation.
pub(super) const CONFIRM_HEARTBEAT: i64 = 50 * MILLI;
/// How long a drain waits for that confirmation. The reports are in Kafka either way.
const CONFIRM_TIMEOUT: i64 = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifecycle {
    Serving,
    Draining { until: i64 },
    Interrupting,
    Confirming { until: i64 },
    Stopped,
}

impl Ledger {
    pub(super) fn drain(&mut self, now: i64) {
        if self.lifecycle == Lifecycle::Serving {
            self.lifecycle =
                Lifecycle::Draining { until: now.saturating_add(self.config.drain_timeout) };
            self.next_heartbeat = now;
            self.tickets.commit(&mut self.attempts.effects);
            self.tickets.revoke_all();
            self.attempts.effects.push(Effect::Draining);
        }
    }

    pub(super) fn advance_drain(&mut self, now: i64) {
        if matches!(self.lifecycle, Lifecycle::Draining { until } if now >= until) {
            self.lifecycle = Lifecycle::Interrupting;
            self.attempts.stop_all(now, Ending::Interrupted);
        }
        if matches!(self.lifecycle, Lifecycle::Draining { .. } | Lifecycle::Interrupting)
            && self.attempts.is_idle()
        {
            self.lifecycle = Lifecycle::Confirming { until: now + CONFIRM_TIMEOUT };
            self.next_heartbeat = self.next_heartbeat.min(now + CONFIRM_HEARTBEAT);
        }
    }

    pub(super) fn finish_drain(&mut self, now: i64, effects: &mut Vec<Effect>) {
        let Lifecycle::Confirming { until } = self.lifecycle else { return };
        let settled = self.asked.is_empty() && self.attempts.unconfirmed() == 0;
        if settled && self.linked {
            let kind = Some(from_worker::Kind::Goodbye(Goodbye {}));
            effects.push(Effect::Send(FromWorker { kind }));
        }
        if settled || now >= until {
            self.lifecycle = Lifecycle::Stopped;
            effects.push(Effect::Drained);
        }
    }
}
