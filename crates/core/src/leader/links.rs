//! Workers' links: hellos, heartbeats and orders.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use duely_proto::store::event::Kind;
use duely_proto::time::SECOND;
use duely_proto::wire::{
    Claim, Drain, Ending, FromWorker, Heartbeat, HeartbeatAck, Hello, Kill, ToWorker, Welcome,
    WorkerInfo, from_worker, to_worker,
};
use duely_proto::{limits, or_default, v1};
use prost::Message;

use super::Leader;
use super::attempts::ending;
use crate::line::Class;
use crate::state::{TaskRef, WorkerId};
use crate::words::shortened;
use crate::{Effect, LinkId, Notice, Now, Refusal};

/// A worker that has said nothing for this long is silent: four heartbeats.
const SILENCE: i64 = 2 * SECOND;

/// What this leader knows of a worker, beyond the journal. Times are monotonic.
#[derive(Default)]
pub(crate) struct Peer {
    pub link: Option<LinkId>,
    stream: u64,
    /// Its last message, or else the start of this leadership.
    pub heard: i64,
    /// Found in etcd by the last read.
    pub present: bool,
    /// The latest that it can have reached etcd, while it is absent from there.
    pub absent_since: Option<i64>,
    /// Counted on for placement, broadcasts and `shards: auto`.
    pub live: bool,
    pub starved: String,
    /// Why the master ended its last link, such as a revoked token; empty if it did not.
    pub refusal: String,
    pub clock_offset: i64,
    pub progress: BTreeMap<u64, v1::Progress>,
    /// Claims that have had no answer.
    pub claims: VecDeque<Claim>,
    /// What it was last offered over the link, until it answers.
    pub offered: Vec<(Arc<Class>, u32)>,
    pub offered_at: i64,
}

impl Peer {
    /// A worker in the journal counts as live until this leader learns otherwise.
    pub fn new(now: Now) -> Peer {
        Peer { heard: now.mono, live: true, ..Peer::default() }
    }

    pub fn is_silent(&self, now: Now) -> bool {
        self.link.is_none() || now.mono - self.heard > SILENCE
    }
}

pub(super) fn send(link: LinkId, kind: to_worker::Kind) -> Effect {
    Effect::Send { link, message: ToWorker { kind: Some(kind) } }
}

impl Leader {
    pub(super) fn take_message(&mut self, link: LinkId, message: FromWorker) {
        let worker = self.links.get(&link).copied();
        if let Some(peer) = worker.and_then(|id| self.peers.get_mut(&id)) {
            peer.heard = self.now.mono;
        }
        match (message.kind, worker) {
            (Some(from_worker::Kind::Hello(hello)), None) => {
                if let Err(refusal) = self.greet(link, hello) {
                    self.close(link, refusal.message);
                }
            }
            (_, None) => self.close(link, "this leader has had no hello on the link".into()),
            (Some(from_worker::Kind::Claims(claims)), Some(id)) => {
                self.take_claims(id, claims.claims)
            }
            (Some(from_worker::Kind::Heartbeat(beat)), Some(id)) => {
                self.take_heartbeat(link, id, beat)
            }
            (Some(from_worker::Kind::Goodbye(_)), Some(id)) => {
                self.take_back_unlisted(id, &BTreeSet::new(), u64::MAX);
                self.remove_worker(id, "it stopped");
            }
            _ => {}
        }
    }

    fn greet(&mut self, link: LinkId, hello: Hello) -> Result<(), Refusal> {
        let mut info = hello.worker.unwrap_or_default();
        (info.namespace, info.queue) =
            (self.namespace(&info.namespace)?.name, or_default(&info.queue).into());
        check_worker(&info)?;
        let id = WorkerId(info.id);
        match self.state.workers.get(&id) {
            Some(known) if *known.info != info => {
                return Err(Refusal::invalid("id: another worker has it"));
            }
            Some(_) => {}
            None => {
                let queue = BTreeSet::from([info.queue.as_str().into()]);
                self.check_queues(&info.namespace, queue, &BTreeSet::new())?;
                self.notice(Notice::WorkerJoined { name: info.name.clone() });
                self.open_queue(&info.namespace, &info.queue);
                self.record(Kind::WorkerJoined(info));
            }
        }
        let peer = self.peers.entry(id).or_default();
        if hello.stream < peer.stream {
            return Err(Refusal::invalid("stream: the worker has opened a later one"));
        }
        (peer.stream, peer.heard) = (hello.stream, self.now.mono);
        peer.refusal.clear();
        if let Some(old) = peer.link {
            self.close(old, "the worker has opened another link".into());
        }
        self.peers.entry(id).or_default().link = Some(link);
        self.links.insert(link, id);
        let welcome = Welcome { epoch: self.epoch, leader: self.config.me.name.clone() };
        self.outbox.immediate.push(send(link, to_worker::Kind::Welcome(welcome)));
        self.review_worker(id);

        // Orders given on an earlier link may not have arrived.
        let worker = self.state.workers[&id].clone();
        if worker.draining {
            self.order_drain(id);
        }
        for at in worker.claims.values() {
            if self.state.runs.get(&at.run).is_some_and(|run| run.verdict().is_some()) {
                self.order_kill(*at);
            }
        }
        Ok(())
    }

    fn take_heartbeat(&mut self, link: LinkId, id: WorkerId, beat: Heartbeat) {
        let listed: BTreeSet<u64> = beat.claims.iter().copied().collect();
        self.take_back_unlisted(id, &listed, beat.last_claim);
        if beat.draining && !self.state.workers[&id].draining {
            self.record(Kind::WorkerDraining(id.0));
        }
        self.review_worker(id);
        let (worker, peer) = (&self.state.workers[&id], self.peers.entry(id).or_default());
        peer.starved = shortened(&beat.starved, limits::KEY);
        peer.clock_offset = beat.clock_offset_us;
        peer.progress.extend(beat.progress.into_iter().filter_map(|of| {
            let progress = of.progress?;
            let message = shortened(&progress.message, limits::TEXT);
            Some((of.claim, v1::Progress { message, ..progress }))
        }));
        peer.progress.retain(|claim, _| worker.claims.contains_key(claim));
        let unanswered: BTreeSet<u64> = peer.claims.iter().map(|claim| claim.id).collect();
        let ended = listed
            .into_iter()
            .filter(|c| !worker.claims.contains_key(c) && !unanswered.contains(c));
        let ack = HeartbeatAck { id: beat.id, ended: ended.collect(), floor: self.floor_for(id) };
        self.outbox.after_tick(self.now, send(link, to_worker::Kind::Ack(ack)));
    }

    /// A worker lists each attempt that it started until its end is confirmed. So one that it does
    /// not list, though it has made that claim, never started.
    fn take_back_unlisted(&mut self, id: WorkerId, listed: &BTreeSet<u64>, last_claim: u64) {
        let granted = self.state.workers[&id].claims.clone();
        for (claim, at) in granted.range(..=last_claim) {
            if !listed.contains(claim) {
                self.end_attempt(*at, ending(Ending::HandedBack, "its worker gave it up"));
            }
        }
    }

    pub(super) fn refuse_link(&mut self, link: LinkId, reason: String) {
        if let Some(peer) = self.links.get(&link).and_then(|id| self.peers.get_mut(id)) {
            peer.refusal = reason;
        }
    }

    pub(super) fn close(&mut self, link: LinkId, reason: String) {
        self.unlink(link);
        self.outbox.after_commit(self.now, Effect::Close { link, reason });
    }

    pub(super) fn unlink(&mut self, link: LinkId) {
        let Some(id) = self.links.remove(&link) else { return };
        self.forget_grants(id);
        if let Some(peer) = self.peers.get_mut(&id) {
            peer.link = None;
            peer.claims.clear();
            peer.offered.clear();
        }
    }

    fn order(&mut self, worker: WorkerId, order: to_worker::Kind) {
        if let Some(link) = self.peers.get(&worker).and_then(|peer| peer.link) {
            self.outbox.after_commit(self.now, send(link, order));
        }
    }

    pub(super) fn order_kill(&mut self, at: TaskRef) {
        if let Some(attempt) =
            self.state.attempt(at).filter(|attempt| attempt.left_worker.is_none())
        {
            let kill = Kill { claims: vec![attempt.claim] };
            self.order(WorkerId(attempt.worker), to_worker::Kind::Kill(kill));
        }
    }

    pub(super) fn order_drain(&mut self, worker: WorkerId) {
        self.order(worker, to_worker::Kind::Drain(Drain {}));
    }

    pub(crate) fn progress_of(&self, at: TaskRef) -> Option<v1::Progress> {
        if let Some(callback) = self.callbacks.get(&at) {
            return callback.progress.clone();
        }
        let attempt = self.state.attempt(at)?;
        self.peers.get(&WorkerId(attempt.worker))?.progress.get(&attempt.claim).cloned()
    }
}

fn check_worker(info: &WorkerInfo) -> Result<(), Refusal> {
    duely_spec::validate_name("queue", &info.queue)
        .map_err(|cause| Refusal::invalid(cause.to_string()))?;
    Refusal::check_size("name", &info.name, limits::KEY)?;
    if info.id == 0 || info.name.is_empty() || info.encoded_len() > limits::VALUE {
        return Err(Refusal::invalid(
            "worker: it needs an id and a name, and at most 64 KiB in all",
        ));
    }
    Ok(())
}
