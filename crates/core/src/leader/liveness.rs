//! When a worker counts as gone, and its attempts as lost.
//!
//! A worker stops its attempts once it has reached neither etcd nor a leader for `lost_after`, less
//! a margin. So an attempt may be replaced only when both signs of life are known to have been
//! absent for that long, and after reading `results` to the end: it may have finished first.

use duely_proto::store::event::Kind;
use duely_proto::time::SECOND;
use duely_proto::wire::Ending;
use duely_spec::format_duration;
use rand::Rng;

use super::Leader;
use super::attempts::ending;
use crate::state::{TaskRef, WorkerId};
use crate::{Effect, Notice, Now, Probe};

/// Without word from etcd, a worker that is silent this long gets no more placed tasks.
const PRESUMED_GONE: i64 = 5 * SECOND;
/// Reads of the roster further apart than this may have missed a short stay in etcd.
const ROSTER_GAP: i64 = 3 * SECOND / 2;
const ASK_AGAIN: i64 = SECOND;

/// Times are monotonic.
pub(crate) struct Liveness {
    began: i64,
    /// When the last read of the roster arrived, unless it failed.
    roster_at: Option<i64>,
    /// The last read began after this, so what it did not find was absent then.
    roster_sure: Option<i64>,
    inquest: Option<Inquest>,
}

/// A look at `results` for the sake of attempts that seemed lost at `as_of`.
struct Inquest {
    probe: Probe,
    asked: i64,
    as_of: i64,
    end: Option<i64>,
}

impl Liveness {
    pub fn new(now: Now) -> Liveness {
        Liveness { began: now.mono, roster_at: None, roster_sure: None, inquest: None }
    }

    pub fn knows_roster(&self, now: Now) -> bool {
        self.roster_at.is_some_and(|at| now.mono - at <= ROSTER_GAP)
    }

    pub fn forget_results_end(&mut self) {
        self.inquest = None;
    }

    pub fn results_end(&mut self, probe: Probe, end: i64) {
        if let Some(inquest) = self.inquest.as_mut().filter(|inquest| inquest.probe == probe) {
            inquest.end.get_or_insert(end);
        }
    }
}

impl Leader {
    pub(super) fn take_roster(&mut self, roster: Option<Vec<u64>>) {
        let unbroken = self.liveness.knows_roster(self.now) && roster.is_some();
        self.liveness.roster_sure = self.liveness.roster_at.filter(|_| unbroken);
        self.liveness.roster_at = roster.is_some().then_some(self.now.mono);
        let mut ids = roster.unwrap_or_default();
        ids.sort_unstable();
        for (id, peer) in &mut self.peers {
            let was_present =
                std::mem::replace(&mut peer.present, ids.binary_search(&id.0).is_ok());
            peer.absent_since = match peer.absent_since {
                _ if peer.present || self.liveness.roster_at.is_none() => None,
                Some(since) if unbroken => Some(since),
                // Its key has just expired, which is a lease's length after it was last renewed.
                _ if unbroken && was_present => {
                    let ttl =
                        self.state.workers.get(id).map_or(0, |worker| worker.info.lease_ttl_us);
                    Some(self.liveness.began.max(self.now.mono.saturating_sub(ttl.max(0))))
                }
                _ => Some(self.now.mono),
            };
        }
    }

    pub(super) fn check_workers(&mut self) {
        for id in self.peers.keys().copied().collect::<Vec<_>>() {
            self.review_worker(id);
            if self.is_gone(id) && self.state.workers[&id].claims.is_empty() {
                self.remove_worker(id, "it is gone from etcd and from its link");
            }
        }
        self.hold_inquest();
    }

    fn is_gone(&self, id: WorkerId) -> bool {
        let peer = &self.peers[&id];
        let silence = self.now.mono - peer.heard;
        peer.is_silent(self.now)
            && match self.liveness.knows_roster(self.now) {
                true => !peer.present && silence > SECOND,
                false => silence > PRESUMED_GONE,
            }
    }

    /// Brings placed tasks into line if the worker has begun or ceased to count as live.
    pub(super) fn review_worker(&mut self, id: WorkerId) {
        let live =
            self.state.workers.get(&id).is_some_and(|worker| !worker.draining) && !self.is_gone(id);
        let Some(peer) = self.peers.get_mut(&id).filter(|peer| peer.live != live) else { return };
        peer.live = live;
        self.reseat(|entry| entry.depends_on_workers());
        self.advance_workerless();
    }

    pub(super) fn advance_workerless(&mut self) {
        self.workerless.clone().into_iter().for_each(|run| self.advance(run));
    }

    pub(super) fn remove_worker(&mut self, id: WorkerId, cause: &'static str) {
        self.notice(Notice::WorkerLeft { name: self.state.workers[&id].info.name.clone(), cause });
        self.record(Kind::WorkerLeft(id.0));
        self.review_worker(id);
        if let Some(link) = self.peers.remove(&id).and_then(|peer| peer.link) {
            self.close(link, format!("the worker has left: {cause}"));
        }
    }

    fn hold_inquest(&mut self) {
        let now = self.now.mono;
        match &mut self.liveness.inquest {
            None => {
                let Some(as_of) =
                    self.liveness.roster_sure.filter(|at| !self.lost_as_of(*at).is_empty())
                else {
                    return;
                };
                let probe = Probe(self.rng.next_u64());
                self.liveness.inquest = Some(Inquest { probe, asked: now, as_of, end: None });
                self.outbox.immediate.push(Effect::ProbeResults(probe));
            }
            Some(Inquest { probe, asked, end: None, .. }) if now - *asked >= ASK_AGAIN => {
                *asked = now;
                self.outbox.immediate.push(Effect::ProbeResults(*probe));
            }
            Some(Inquest { as_of, end: Some(end), .. }) if self.read_results >= *end => {
                let as_of = *as_of;
                self.liveness.inquest = None;
                self.lost_as_of(as_of).into_iter().for_each(|at| self.declare_lost(at));
            }
            Some(_) => {}
        }
    }

    fn lost_as_of(&self, time: i64) -> Vec<TaskRef> {
        let mut lost = Vec::new();
        for (id, peer) in &self.peers {
            let Some(quiet) = peer.absent_since.map(|since| time - since.max(peer.heard)) else {
                continue;
            };
            let is_dead = self.is_known_dead(*id);
            let is_lost = |at: &&TaskRef| {
                let run = self.state.runs.get(&at.run);
                run.is_some_and(|run| is_dead || quiet >= run.definition.spec.lost_after_us())
            };
            lost.extend(self.state.workers[id].claims.values().filter(is_lost));
        }
        lost
    }

    fn is_known_dead(&self, id: WorkerId) -> bool {
        self.config.earlier_workers_are_dead
            && self.peers.get(&id).is_some_and(|peer| peer.heard == self.liveness.began)
    }

    fn declare_lost(&mut self, at: TaskRef) {
        let Some(attempt) = self.state.attempt_record(at) else { return };
        let span = format_duration(self.state.runs[&at.run].definition.spec.lost_after_us());
        let mut dead = self.state.workers.iter().filter(|(id, _)| self.is_known_dead(**id));
        let error = match dead.any(|(_, worker)| worker.claims.values().any(|held| *held == at)) {
            true => format!("worker {} died with its master", attempt.worker),
            false => format!("worker {} gave no sign of life for {span}", attempt.worker),
        };
        self.notice(Notice::AttemptLost {
            run: attempt.run,
            task: attempt.task,
            worker: attempt.worker,
        });
        self.end_attempt(at, ending(Ending::Lost, error));
    }
}
