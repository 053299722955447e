//! Workers and their links: who is there, who counts as live, and the orders that they get.

mod hello;
mod session;
mod slots;

use std::collections::BTreeMap;

use duely_proto::store::WorkerSlotsSet;
use duely_proto::store::event::Kind;
use duely_proto::v1::{NameRequest, SetWorkerSlotsRequest};
use duely_proto::wire::{Drain, Heartbeat, Invalid, Kill, Welcome, WorkerInfo, to_worker};
use duely_proto::{formats, limits, or_default};
use hello::RefusedWorkers;
pub(crate) use hello::{Objection, check_worker};
pub(crate) use session::{Session, Sizes};
use slots::{check_slots, named};

use crate::command::{Reply, slots_field};
use crate::context::{Change, Context, to_worker};
use crate::formats::{DIRECT_WORKERS, Formats, raise_to};
use crate::io::{Effect, LinkId, Notice};
use crate::placement::{Abilities, Class};
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::state::{Definition, State, TaskRef, Worker, WorkerId};
use crate::time::{Mono, Span, Time};
use crate::words::shortened;

#[derive(Default)]
pub(crate) struct Workers {
    /// One for each worker in the state.
    sessions: BTreeMap<WorkerId, Session>,
    links: BTreeMap<LinkId, WorkerId>,
    refused: RefusedWorkers,
}

impl Workers {
    /// A worker in the journal counts as live until this leader learns otherwise.
    pub fn inherit(cx: &mut Context, queues: &mut Queues) -> Workers {
        let mut sessions = BTreeMap::new();
        for (id, worker) in cx.state().workers.clone() {
            let (heard, secrets) = (cx.mono(), worker.info.secrets.clone());
            // The journal's `pods_fault` is as old as the worker's first hello.
            let abilities = Abilities { secrets, format: formats::NEWEST, ..<_>::default() };
            sessions.insert(id, Session { heard, is_live: true, abilities, ..Session::default() });
            let queue = queues.find_or_add(&worker.info.namespace, &worker.info.queue);
            queues.open(cx, queue);
        }
        Workers { sessions, ..Workers::default() }
    }

    pub fn session(&self, id: WorkerId) -> Option<&Session> {
        self.sessions.get(&id)
    }

    pub fn all<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (&'a Worker, &'a Session)> {
        // Both maps have the same keys.
        state.workers.values().zip(self.sessions.values())
    }

    pub fn of_queue<'a>(
        &'a self,
        state: &'a State,
        namespace: &'a str,
        queue: &'a str,
    ) -> impl Iterator<Item = (&'a Worker, &'a Session)> {
        self.all(state)
            .filter(move |(it, _)| it.info.queue == queue && it.info.namespace == namespace)
    }

    pub fn live<'a>(
        &'a self,
        state: &'a State,
        namespace: &'a str,
        queue: &'a str,
    ) -> impl Iterator<Item = (&'a Worker, &'a Session)> {
        self.of_queue(state, namespace, queue).filter(|(_, session)| session.is_live)
    }

    /// The live workers of a queue that could run a task of this class.
    pub fn able<'a>(
        &'a self,
        state: &'a State,
        namespace: &'a str,
        queue: &'a str,
        class: &'a Class,
    ) -> impl Iterator<Item = (&'a Worker, &'a Session)> {
        self.live(state, namespace, queue)
            .filter(|(worker, session)| class.admits(&worker.info, &session.abilities))
    }

    /// The live workers that could run a stage's tasks.
    pub fn able_for_stage(
        &self,
        state: &State,
        definition: &Definition,
        stage: usize,
    ) -> Vec<WorkerId> {
        let (class, queue) = (Class::of_stage(definition, stage), definition.plan(stage).queue);
        self.able(state, &definition.namespace, queue, &class).map(|(it, _)| it.id()).collect()
    }

    /// Notes a message on the link, and gives its worker if that has said hello.
    pub fn hear(&mut self, cx: &Context, link: LinkId) -> Option<WorkerId> {
        let id = *self.links.get(&link)?;
        self.sessions.get_mut(&id)?.heard = cx.mono();
        Some(id)
    }

    /// The workers whose hello was lately refused, each with the reason.
    pub fn refused<'a>(
        &'a self,
        now: Mono,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.refused.recent(now, namespace)
    }

    pub fn refuse(&mut self, cx: &mut Context, link: LinkId, info: &WorkerInfo, why: Objection) {
        let reason = why.reason();
        self.refused.add(cx.mono(), info, &reason);
        if let (Objection::Invalid(errors), true) = (why, info.direct) {
            // It may rest on a job that is not committed yet.
            cx.send_after_commit(to_worker(link, to_worker::Kind::Invalid(Invalid { errors })));
        }
        self.close_link(cx, link, reason);
    }

    /// Takes a hello that has passed [`check_worker`].
    pub fn welcome(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        (link, stream): (LinkId, u64),
        (info, format, sizes): (WorkerInfo, u32, Sizes),
        warnings: Vec<String>,
    ) {
        let (secrets, pods_fault) = (info.secrets.clone(), info.pods_fault.clone());
        let (id, abilities) = (WorkerId(info.id), Abilities { secrets, pods_fault, format });
        self.refused.remove(&info);
        if !cx.state().workers.contains_key(&id) {
            cx.notice(Notice::WorkerJoined { name: info.name.clone() });
            let queue = queues.find_or_add(&info.namespace, &info.queue);
            queues.open(cx, queue);
            if info.direct {
                raise_to(cx, DIRECT_WORKERS);
            }
            cx.record(Kind::WorkerJoined(info));
        }
        if stream < self.sessions.entry(id).or_default().stream {
            return self.close_link(cx, link, "stream: the worker has opened a later one".into());
        }
        let leader = cx.config().me.name.clone();
        let welcome = Welcome { epoch: cx.epoch(), leader, warnings, format: formats::NEWEST };
        self.sessions.entry(id).or_default().sizes = sizes;
        self.open_link(cx, id, (link, stream), abilities, welcome);
    }

    fn open_link(
        &mut self,
        cx: &mut Context,
        id: WorkerId,
        (link, stream): (LinkId, u64),
        abilities: Abilities,
        welcome: Welcome,
    ) {
        let session = self.sessions.entry(id).or_default();
        (session.stream, session.heard) = (stream, cx.mono());
        session.refusal.clear();
        if session.abilities != abilities {
            session.abilities = abilities;
            cx.announce(Change::LiveWorkersChanged);
        }
        if let Some(old) = session.link {
            self.close_link(cx, old, "the worker has opened another link".into());
        }
        self.sessions.entry(id).or_default().link = Some(link);
        self.links.insert(link, id);
        cx.announce(Change::LinkOpened(id, link));
        let (worker, welcome) =
            (cx.state().workers[&id].clone(), to_worker(link, to_worker::Kind::Welcome(welcome)));
        if worker.info.direct {
            // It says that the worker's jobs are applied.
            cx.write_soon();
            cx.send_after_commit(welcome);
        } else {
            cx.send_now(welcome);
        }
        self.review(cx, id, false);

        // Orders given on an earlier link may not have arrived.
        self.tell_slots(cx, id);
        if worker.draining {
            self.send_after_commit(cx, id, to_worker::Kind::Drain(Drain {}));
        }
        for at in worker.claims.values() {
            if cx.state().must_stop(*at) {
                self.order_kill(cx, *at);
            }
        }
    }

    pub fn take_heartbeat(&mut self, cx: &mut Context, id: WorkerId, beat: &Heartbeat) {
        if beat.draining && !cx.state().workers[&id].draining {
            cx.record(Kind::WorkerDraining(id.0));
        }
        self.review(cx, id, false);
        if let Some(session) = self.sessions.get_mut(&id) {
            session.starved = shortened(&beat.starved, limits::KEY);
            match Time(beat.time_us).if_set() {
                Some(sent) => session.measure_clock(sent - cx.wall()),
                None => session.clock_offset = Span(beat.clock_offset_us),
            }
        }
    }

    /// Works out anew whether the worker counts as live.
    pub fn review(&mut self, cx: &mut Context, id: WorkerId, is_gone: bool) {
        let is_live = !is_gone && cx.state().workers.get(&id).is_some_and(|it| !it.draining);
        if let Some(session) = self.sessions.get_mut(&id).filter(|it| it.is_live != is_live) {
            session.is_live = is_live;
            cx.announce(Change::LiveWorkersChanged);
        }
    }

    pub fn remove(&mut self, cx: &mut Context, id: WorkerId, cause: &'static str) {
        cx.notice(Notice::WorkerLeft { name: cx.state().workers[&id].info.name.clone(), cause });
        if cx.state().format() > formats::FIRST {
            cx.record(Kind::WorkerServed(cx.state().workers[&id].served_until(cx.wall())));
        }
        cx.record(Kind::WorkerLeft(id.0));
        self.review(cx, id, true);
        if let Some(link) = self.sessions.remove(&id).and_then(|session| session.link) {
            self.close_link(cx, link, format!("the worker has left: {cause}"));
        }
    }

    pub fn link_refused(&mut self, link: LinkId, reason: String) {
        if let Some(session) = self.links.get(&link).and_then(|id| self.sessions.get_mut(id)) {
            session.refusal = reason;
        }
    }

    pub fn close_link(&mut self, cx: &mut Context, link: LinkId, reason: String) {
        self.link_closed(cx, link);
        cx.send_after_commit(Effect::Close { link, reason });
    }

    pub fn link_closed(&mut self, cx: &mut Context, link: LinkId) {
        let Some(id) = self.links.remove(&link) else { return };
        cx.announce(Change::LinkClosed(id));
        if let Some(session) = self.sessions.get_mut(&id) {
            session.link = None;
        }
    }

    pub fn drain(
        &mut self,
        cx: &mut Context,
        actor: &str,
        request: &NameRequest,
    ) -> Result<Reply, Refusal> {
        let (ns, name) = (or_default(&request.namespace), &request.name);
        for id in named(cx.state(), ns, name)? {
            cx.record(Kind::WorkerDraining(id.0));
            self.send_after_commit(cx, id, to_worker::Kind::Drain(Drain {}));
            self.review(cx, id, false);
        }
        cx.audit(actor, ns, "worker.drain", name, String::new());
        Ok(Reply::Done)
    }

    pub fn set_slots(
        &mut self,
        cx: &mut Context,
        formats: &Formats,
        actor: &str,
        SetWorkerSlotsRequest { namespace, name, slots }: SetWorkerSlotsRequest,
    ) -> Result<Reply, Refusal> {
        let (ns, newer_field) = (or_default(&namespace), slots_field());
        let mut ids = named(cx.state(), ns, &name)?;
        // A worker that was restarted may have left its former self behind, for a while.
        if ids.iter().any(|id| self.sessions[id].link.is_some()) {
            ids.retain(|id| self.sessions[id].link.is_some());
        }
        for id in &ids {
            check_slots(&cx.state().workers[id].info, &self.sessions[id], slots)?;
        }
        formats.check(cx, Some(&newer_field))?;
        formats.raise(cx, Some(&newer_field));
        let detail = format!("{slots}, from {}", cx.state().workers[&ids[0]].info.slots);
        for id in ids {
            cx.record(Kind::WorkerSlotsSet(WorkerSlotsSet { worker: id.0, slots }));
            self.tell_slots(cx, id);
            cx.announce(Change::SlotsSet(id));
        }
        cx.announce(Change::LiveWorkersChanged);
        cx.audit(actor, ns, "worker.slots", &name, detail);
        Ok(Reply::Done)
    }

    fn tell_slots(&mut self, cx: &mut Context, id: WorkerId) {
        let slots = cx.state().workers[&id].info.slots;
        if let Some(session) = self.sessions.get_mut(&id).filter(|it| it.sizes.is_resizable) {
            session.sizes.believed = session.sizes.believed.max(slots);
            self.send_after_commit(cx, id, to_worker::Kind::Slots(slots));
        }
    }

    pub fn order_kill(&self, cx: &mut Context, at: TaskRef) {
        if let Some(attempt) = cx.state().attempt(at).filter(|it| it.left_worker.is_none()) {
            let kill = Kill { claims: vec![attempt.claim] };
            self.send_after_commit(cx, WorkerId(attempt.worker), to_worker::Kind::Kill(kill));
        }
    }

    /// Does nothing for a worker that has no link.
    pub fn send_after_commit(&self, cx: &mut Context, worker: WorkerId, message: to_worker::Kind) {
        if let Some(link) = self.sessions.get(&worker).and_then(|session| session.link) {
            cx.send_after_commit(to_worker(link, message));
        }
    }
}
