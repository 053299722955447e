//! What a session has to say, gathered into as few messages as its order allows.

use duely_proto::direct::{self, Ending, ServerMessage, Stop, server_message};
use duely_proto::wire::{self, Claim, ClaimReport, ClaimReports, Claims, from_worker};

use crate::Effect;

/// How many confirmations may wait for another message to the worker.
const MOST_UNHURRIED: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// Whether `to_worker` has more than confirmations that can wait.
    is_pressing: bool,
    to_worker: Vec<ServerMessage>,
    to_leader: Vec<from_worker::Kind>,
    others: Vec<Effect>,
}

impl Outbox {
    pub fn tell_worker(&mut self, kind: server_message::Kind) {
        self.to_worker.push(ServerMessage { kind: Some(kind) });
        self.is_pressing = true;
    }

    /// Confirms a report with the next message, a heartbeat's ack at the latest. That spares the
    /// worker a wake-up for each of its steps and outcomes.
    pub fn confirm_in_passing(&mut self, report: u64) {
        self.to_worker.push(ServerMessage { kind: Some(server_message::Kind::Committed(report)) });
        self.is_pressing |= self.to_worker.len() > MOST_UNHURRIED;
    }

    pub fn stop(&mut self, claim: u64, ending: Ending) {
        self.tell_worker(server_message::Kind::Stop(Stop { claim, ending: ending.into() }));
    }

    pub fn tell_leader(&mut self, kind: from_worker::Kind) {
        self.to_leader.push(kind);
    }

    pub fn claim(&mut self, claim: Claim) {
        match self.to_leader.last_mut() {
            Some(from_worker::Kind::Claims(list)) => list.claims.push(claim),
            _ => self.tell_leader(from_worker::Kind::Claims(Claims { claims: vec![claim] })),
        }
    }

    /// With an `id` of 0, nobody is told of its commit.
    pub fn report(&mut self, id: u64, claim: u64, kind: wire::report::Kind) {
        let report = Some(wire::Report { attempt: None, kind: Some(kind) });
        let report = ClaimReport { id, claim, report };
        // A worker claims again after each outcome. No report rests on a claim that is yet to go,
        // so it may overtake those, and a burst of any size takes two messages.
        match &mut self.to_leader[..] {
            [.., from_worker::Kind::Reports(list)]
            | [.., from_worker::Kind::Reports(list), from_worker::Kind::Claims(_)] => {
                list.reports.push(report)
            }
            _ => {
                self.tell_leader(from_worker::Kind::Reports(ClaimReports { reports: vec![report] }))
            }
        }
    }

    pub fn push(&mut self, effect: Effect) {
        self.others.push(effect);
    }

    pub fn take(&mut self) -> Vec<Effect> {
        let to_worker = std::mem::take(&mut self.is_pressing)
            .then(|| direct::ToWorker { messages: std::mem::take(&mut self.to_worker) });
        let to_leader = self.to_leader.drain(..).map(|kind| wire::FromWorker { kind: Some(kind) });
        (to_worker.map(Effect::ToWorker).into_iter())
            .chain(to_leader.map(Effect::ToLeader))
            .chain(self.others.drain(..))
            .collect()
    }
}
