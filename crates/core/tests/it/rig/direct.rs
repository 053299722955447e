//! Direct workers, as their gateways speak for them.

use duely_proto::direct::{Declaration, Lock, LockAnswer};
use duely_proto::wire::{self, Ending, Grant, from_worker, to_worker};

use super::{Rig, outcome};

impl Rig {
    /// Adds a direct worker, and gives what the leader answered.
    pub fn join_direct(&mut self, id: u64, declaration: Declaration) -> Vec<to_worker::Kind> {
        self.list_masters(&[]);
        self.effects.clear();
        self.declarations.insert(id, declaration);
        self.join_as(id, 4, |worker| worker.direct = true);
        self.sent()
    }

    /// Makes this many standing claims.
    pub fn stand(&mut self, worker: u64, count: usize) {
        let ids: Vec<u64> = (self.counter + 1..).take(count).collect();
        self.counter += count as u64;
        self.alive.entry(worker).or_default().extend(&ids);
        let claims = ids.into_iter().map(|id| wire::Claim { id, ..<_>::default() }).collect();
        self.say(worker, from_worker::Kind::Claims(wire::Claims { claims }));
    }

    /// The grants that have gone out since the last look.
    pub fn grants(&mut self) -> Vec<Grant> {
        let grants = |message| match message {
            to_worker::Kind::Answers(answers) => answers.grants,
            _ => Vec::new(),
        };
        self.sent().into_iter().flat_map(grants).collect()
    }

    /// Reports the attempt's end as the report numbered 99.
    pub fn end_direct(&mut self, worker: u64, grant: &Grant, ending: Ending) {
        let report = Some(wire::Report { attempt: None, kind: Some(outcome(ending)) });
        let reports = vec![wire::ClaimReport { id: 99, claim: grant.claim, report }];
        self.say(worker, from_worker::Kind::Reports(wire::ClaimReports { reports }));
    }

    /// Lists named locks as (id, attempt, name, fencing token), and gives the answers.
    pub fn list_locks(
        &mut self,
        worker: u64,
        locks: &[(u64, &Grant, &str, u64)],
    ) -> Vec<LockAnswer> {
        let lock = |&(id, grant, name, fencing_token): &(u64, &Grant, &str, u64)| Lock {
            id,
            claim: grant.claim,
            name: name.into(),
            fencing_token,
        };
        self.effects.clear();
        let locks = locks.iter().map(lock).collect();
        self.say(worker, from_worker::Kind::Locks(wire::NamedLocks { locks, as_of: u64::MAX }));
        self.lock_answers()
    }

    /// The answers on named locks that have gone out since the last look.
    pub fn lock_answers(&mut self) -> Vec<LockAnswer> {
        let answer = |message| match message {
            to_worker::Kind::Lock(answer) => Some(answer),
            _ => None,
        };
        self.sent().into_iter().filter_map(answer).collect()
    }
}
