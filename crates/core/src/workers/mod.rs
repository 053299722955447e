//! Workers and their links: who is there, who counts as live, and the orders that they get.

mod session;

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::event::Kind;
use duely_proto::v1::NameRequest;
use duely_proto::wire::{Drain, Heartbeat, Hello, Kill, Welcome, WorkerInfo, to_worker};
use duely_proto::{limits, or_default};
use prost::Message;
pub(crate) use session::Session;

use crate::checks::{check_name, find_namespace};
use crate::command::Reply;
use crate::context::{Change, Context, to_worker};
use crate::io::{Effect, LinkId, Notice};
use crate::placement::Class;
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::state::{Definition, State, TaskRef, Worker, WorkerId};
use crate::tenants::quotas::check_queues;
use crate::time::Span;
use crate::words::shortened;

#[derive(Default)]
pub(crate) struct Workers {
    /// One for each worker in the state.
    sessions: BTreeMap<WorkerId, Session>,
    links: BTreeMap<LinkId, WorkerId>,
}

impl Workers {
    /// A worker in the journal counts as live until this leader learns otherwise.
    pub fn inherit(cx: &mut Context, queues: &mut Queues) -> Workers {
        let mut sessions = BTreeMap::new();
        for (id, worker) in cx.state().workers.clone() {
            let (heard, secrets) = (cx.mono(), worker.info.secrets.clone());
            sessions.insert(id, Session { heard, is_live: true, secrets, ..Session::default() });
            let queue = queues.find_or_add(&worker.info.namespace, &worker.info.queue);
            queues.open(cx, queue);
        }
        Workers { sessions, links: BTreeMap::new() }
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
            .filter(|(worker, session)| class.admits(&worker.info, &session.secrets))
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

    pub fn take_hello(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        link: LinkId,
        hello: Hello,
    ) {
        let (info, stream) = (hello.worker.unwrap_or_default(), hello.stream);
        let secrets = info.secrets.clone();
        let joined = self.join(cx, queues, info);
        if let Err(refusal) = joined.and_then(|id| self.open_link(cx, id, link, stream, secrets)) {
            self.close_link(cx, link, refusal.message);
        }
    }

    fn join(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        mut info: WorkerInfo,
    ) -> Result<WorkerId, Refusal> {
        info.namespace = find_namespace(cx.state(), &info.namespace)?.name;
        info.queue = or_default(&info.queue).into();
        check_worker(&info)?;
        let id = WorkerId(info.id);
        match cx.state().workers.get(&id) {
            Some(known) if is_same_worker(&known.info, &info) => return Ok(id),
            Some(_) => return Err(Refusal::invalid("id: another worker has it")),
            None => {}
        }
        let wanted = BTreeSet::from([info.queue.as_str().into()]);
        check_queues(cx, queues, &info.namespace, wanted, &BTreeSet::new())?;
        cx.notice(Notice::WorkerJoined { name: info.name.clone() });
        let queue = queues.find_or_add(&info.namespace, &info.queue);
        queues.open(cx, queue);
        cx.record(Kind::WorkerJoined(info));
        self.sessions.insert(id, Session::default());
        Ok(id)
    }

    fn open_link(
        &mut self,
        cx: &mut Context,
        id: WorkerId,
        link: LinkId,
        stream: u64,
        secrets: Vec<String>,
    ) -> Result<(), Refusal> {
        let session = self.sessions.entry(id).or_default();
        if stream < session.stream {
            return Err(Refusal::invalid("stream: the worker has opened a later one"));
        }
        (session.stream, session.heard) = (stream, cx.mono());
        session.refusal.clear();
        if session.secrets != secrets {
            session.secrets = secrets;
            cx.announce(Change::LiveWorkersChanged);
        }
        if let Some(old) = session.link {
            self.close_link(cx, old, "the worker has opened another link".into());
        }
        self.sessions.entry(id).or_default().link = Some(link);
        self.links.insert(link, id);
        cx.announce(Change::LinkOpened(id, link));
        let welcome = Welcome { epoch: cx.epoch(), leader: cx.config().me.name.clone() };
        cx.send_now(to_worker(link, to_worker::Kind::Welcome(welcome)));
        self.review(cx, id, false);

        // Orders given on an earlier link may not have arrived.
        let worker = cx.state().workers[&id].clone();
        if worker.draining {
            self.order(cx, id, to_worker::Kind::Drain(Drain {}));
        }
        for at in worker.claims.values() {
            if cx.state().runs.get(&at.run).is_some_and(|run| run.stopping().is_some()) {
                self.order_kill(cx, *at);
            }
        }
        Ok(())
    }

    pub fn take_heartbeat(&mut self, cx: &mut Context, id: WorkerId, beat: &Heartbeat) {
        if beat.draining && !cx.state().workers[&id].draining {
            cx.record(Kind::WorkerDraining(id.0));
        }
        self.review(cx, id, false);
        if let Some(session) = self.sessions.get_mut(&id) {
            session.starved = shortened(&beat.starved, limits::KEY);
            session.clock_offset = Span(beat.clock_offset_us);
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
        let named = cx.state().workers.values().map(|worker| &worker.info).filter(|info| {
            info.namespace == ns && (info.name == *name || format!("{:016x}", info.id) == *name)
        });
        let ids: Vec<WorkerId> = named.map(|info| WorkerId(info.id)).collect();
        if ids.is_empty() {
            return Err(Refusal::not_found(format!(
                "there is no worker {name:?} in namespace {ns}"
            )));
        }
        for id in ids {
            cx.record(Kind::WorkerDraining(id.0));
            self.order(cx, id, to_worker::Kind::Drain(Drain {}));
            self.review(cx, id, false);
        }
        cx.audit(actor, ns, "worker.drain", name, String::new());
        Ok(Reply::Done)
    }

    pub fn order_kill(&self, cx: &mut Context, at: TaskRef) {
        if let Some(attempt) = cx.state().attempt(at).filter(|it| it.left_worker.is_none()) {
            let kill = Kill { claims: vec![attempt.claim] };
            self.order(cx, WorkerId(attempt.worker), to_worker::Kind::Kill(kill));
        }
    }

    fn order(&self, cx: &mut Context, worker: WorkerId, order: to_worker::Kind) {
        if let Some(link) = self.sessions.get(&worker).and_then(|session| session.link) {
            cx.send_after_commit(to_worker(link, order));
        }
    }
}

/// Only its secrets can change while a worker runs: it says hello again when they do.
fn is_same_worker(known: &WorkerInfo, info: &WorkerInfo) -> bool {
    *known == WorkerInfo { secrets: known.secrets.clone(), ..info.clone() }
}

fn check_worker(info: &WorkerInfo) -> Result<(), Refusal> {
    check_name("queue", &info.queue)?;
    Refusal::check_size("name", &info.name, limits::KEY)?;
    if info.id == 0 || info.name.is_empty() || info.encoded_len() > limits::VALUE {
        return Err(Refusal::invalid(
            "worker: it needs an id and a name, and at most 64 KiB in all",
        ));
    }
    Ok(())
}
