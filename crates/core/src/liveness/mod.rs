//! When a worker counts as gone, and its attempts as lost.
//!
//! A worker stops its attempts once it has reached neither etcd nor a leader for `lost_after`, less
//! a margin. So an attempt may be replaced only when both signs of life are known to have been
//! absent for that long, and after reading `results` to the end: it may have finished first.

use std::collections::BTreeMap;

use duely_proto::wire::Ending;
use rand::Rng;

use crate::attempts::{Attempts, ending};
use crate::context::Context;
use crate::io::{Effect, Notice, Probe};
use crate::records::attempt_record;
use crate::state::{TaskRef, WorkerId};
use crate::time::{Mono, Span};
use crate::workers::{Session, Workers};

/// A worker that is absent from etcd gets this long to reach a new leader.
const TIME_TO_CONNECT: Span = Span::secs(1);
/// Without word from etcd, a worker that is silent this long gets no more placed tasks.
const PRESUMED_GONE: Span = Span::secs(5);
/// Reads of the roster further apart than this may have missed a short stay in etcd.
const ROSTER_GAP: Span = Span::millis(1_500);
const ASK_AGAIN: Span = Span::secs(1);

pub(crate) struct Liveness {
    began: Mono,
    /// When the last read of the roster arrived, unless it failed.
    roster_at: Option<Mono>,
    /// The last read began after this, so what it did not find was absent then.
    roster_sure: Option<Mono>,
    /// What the last read said of each worker. It is empty if that read failed.
    presence: BTreeMap<WorkerId, Presence>,
    check: Option<LossCheck>,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    InEtcd,
    /// Since the latest time at which it can have reached etcd.
    Absent {
        since: Mono,
    },
}

/// A read of `results` to its end, for the sake of attempts that seemed lost at `suspected`.
struct LossCheck {
    probe: Probe,
    asked: Mono,
    suspected: Mono,
    end: Option<i64>,
}

impl Liveness {
    pub fn new(now: Mono) -> Liveness {
        let presence = BTreeMap::new();
        Liveness { began: now, roster_at: None, roster_sure: None, presence, check: None }
    }

    /// `None` while etcd is unreachable.
    pub fn is_in_etcd(&self, worker: WorkerId, now: Mono) -> Option<bool> {
        self.knows_roster(now).then(|| self.presence.get(&worker) == Some(&Presence::InEtcd))
    }

    fn knows_roster(&self, now: Mono) -> bool {
        self.roster_at.is_some_and(|at| now - at <= ROSTER_GAP)
    }

    /// The end that was asked for is of a topic that has since been made anew.
    pub fn forget_results_end(&mut self) {
        self.check = None;
    }

    pub fn take_results_end(&mut self, probe: Probe, end: i64) {
        if let Some(check) = self.check.as_mut().filter(|check| check.probe == probe) {
            check.end.get_or_insert(end);
        }
    }

    pub fn take_roster(&mut self, cx: &Context, roster: Option<Vec<u64>>) {
        let (now, before) = (cx.mono(), std::mem::take(&mut self.presence));
        let is_unbroken = self.knows_roster(now) && roster.is_some();
        self.roster_sure = self.roster_at.filter(|_| is_unbroken);
        self.roster_at = roster.is_some().then_some(now);
        let Some(mut ids) = roster else { return };
        ids.sort_unstable();
        for (id, worker) in &cx.state().workers {
            let presence = match before.get(id).filter(|_| is_unbroken) {
                _ if ids.binary_search(&id.0).is_ok() => Presence::InEtcd,
                // Its key has just expired, which is a lease's length after it was last renewed.
                Some(Presence::InEtcd) => {
                    let lease = Span(worker.info.lease_ttl_us.max(0));
                    Presence::Absent { since: self.began.max(now - lease) }
                }
                Some(absent) => *absent,
                None => Presence::Absent { since: now },
            };
            self.presence.insert(*id, presence);
        }
    }

    /// Removes the workers that are gone, and declares their attempts lost when that is safe.
    pub fn check(&mut self, cx: &mut Context, workers: &mut Workers, attempts: &mut Attempts) {
        for (id, worker) in cx.state().workers.clone() {
            let is_gone = workers.session(id).is_none_or(|it| self.is_gone(id, it, cx.mono()));
            workers.review(cx, id, is_gone);
            if is_gone && worker.claims.is_empty() {
                workers.remove(cx, id, "it is gone from etcd and from its link");
            }
        }
        self.check_losses(cx, workers, attempts);
    }

    fn is_gone(&self, id: WorkerId, session: &Session, now: Mono) -> bool {
        let silence = now - session.heard;
        session.is_silent(now)
            && match self.is_in_etcd(id, now) {
                Some(is_in_etcd) => !is_in_etcd && silence > TIME_TO_CONNECT,
                None => silence > PRESUMED_GONE,
            }
    }

    fn check_losses(&mut self, cx: &mut Context, workers: &Workers, attempts: &mut Attempts) {
        let now = cx.mono();
        match &mut self.check {
            None => {
                let is_suspect = |at: &Mono| !self.lost_at(cx, workers, *at).is_empty();
                let Some(suspected) = self.roster_sure.filter(is_suspect) else { return };
                let probe = Probe(cx.rng().next_u64());
                self.check = Some(LossCheck { probe, asked: now, suspected, end: None });
                cx.send_now(Effect::ProbeResults(probe));
            }
            Some(LossCheck { probe, asked, end: None, .. }) if now - *asked >= ASK_AGAIN => {
                *asked = now;
                cx.send_now(Effect::ProbeResults(*probe));
            }
            Some(LossCheck { suspected, end: Some(end), .. }) if attempts.next_offset() >= *end => {
                let suspected = *suspected;
                self.check = None;
                for (at, died_with_master) in self.lost_at(cx, workers, suspected) {
                    declare_lost(cx, attempts, at, died_with_master);
                }
            }
            Some(_) => {}
        }
    }

    /// The attempts that were lost by this time, and whether each died with its master.
    fn lost_at(&self, cx: &Context, workers: &Workers, time: Mono) -> Vec<(TaskRef, bool)> {
        let mut lost = Vec::new();
        for (worker, session) in workers.all(cx.state()) {
            let Some(Presence::Absent { since }) = self.presence.get(&worker.id()) else {
                continue;
            };
            let quiet = time - session.heard.max(*since);
            // A direct worker is a process of its own, and may have outlived the master.
            let is_dead = cx.config().earlier_workers_are_dead
                && session.heard == self.began
                && !worker.info.direct;
            let is_lost = |at: &&TaskRef| {
                let run = cx.state().runs.get(&at.run);
                run.is_some_and(|run| is_dead || quiet >= run.definition.lost_after())
            };
            lost.extend(worker.claims.values().filter(is_lost).map(|at| (*at, is_dead)));
        }
        lost
    }
}

fn declare_lost(cx: &mut Context, attempts: &mut Attempts, at: TaskRef, died_with_master: bool) {
    let Some(attempt) = attempt_record(cx.state(), at) else { return };
    let span = cx.state().runs[&at.run].definition.lost_after();
    let error = match died_with_master {
        true => format!("worker {} died with its master", attempt.worker),
        false => format!("worker {} gave no sign of life for {span}", attempt.worker),
    };
    cx.notice(Notice::AttemptLost { run: attempt.run, task: attempt.task, worker: attempt.worker });
    attempts.end(cx, at, ending(Ending::Lost, error));
}
