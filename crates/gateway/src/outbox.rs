//! What a session has to say, gathered into as few messages as its order allows.

use duely_proto::direct::{self, Ending, ServerMessage, Stop, server_message};
use duely_proto::wire::{self, Claim, ClaimReport, ClaimReports, Claims, from_worker};

use crate::Effect;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    to_worker: Vec<ServerMessage>,
    to_leader: Vec<from_worker::Kind>,
    others: Vec<Effect>,
}

impl Outbox {
    pub fn tell_worker(&mut self, kind: server_message::Kind) {
        self.to_worker.push(ServerMessage { kind: Some(kind) });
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
        match self.to_leader.last_mut() {
            Some(from_worker::Kind::Reports(list)) => list.reports.push(report),
            _ => {
                self.tell_leader(from_worker::Kind::Reports(ClaimReports { reports: vec![report] }))
            }
        }
    }

    pub fn push(&mut self, effect: Effect) {
        self.others.push(effect);
    }

    pub fn take(&mut self) -> Vec<Effect> {
        let messages = std::mem::take(&mut self.to_worker);
        let to_worker = (!messages.is_empty()).then_some(direct::ToWorker { messages });
        let to_leader = self.to_leader.drain(..).map(|kind| wire::FromWorker { kind: Some(kind) });
        (to_worker.map(Effect::ToWorker).into_iter())
            .chain(to_leader.map(Effect::ToLeader))
            .chain(self.others.drain(..))
            .collect()
    }
}
