//! Carries out the core's effects. Nothing here blocks: slow work goes to a task, whose answer
//! comes back through the inbox.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use duely_backend::Writer;
use duely_core::{Effect, Input, LinkId, RequestId};
use duely_proto::wire::ToWorker;
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio_util::sync::DropGuard;

use super::dispatch::Dispatcher;
use super::election::Election;
use super::inbox::{LinkSender, Requester, Watcher};
use super::leader_tasks::LeaderTasks;
use super::probe::EndFinder;
use super::void_tickets::VoidTickets;
use super::{RETRY, Shared};

/// The producer that writes under one barrier.
struct JournalWriter {
    barrier: u64,
    writer: Arc<dyn Writer>,
    _watch: DropGuard,
}

/// Everything outside the core that the scheduling thread holds.
pub(super) struct EffectRunner {
    /// Inputs that effects gave rise to, for the next round.
    pub feedback: Vec<Input>,
    shared: Arc<Shared>,
    election: Election,
    dispatcher: Dispatcher,
    void_tickets: Arc<VoidTickets>,
    journal_topic: String,
    journal: Option<JournalWriter>,
    spare_writers: mpsc::Receiver<Arc<dyn Writer>>,
    journal_end: EndFinder,
    leader_tasks: Option<LeaderTasks>,
    links: HashMap<LinkId, LinkSender>,
    requests: HashMap<RequestId, Requester>,
    watchers: HashMap<RequestId, Watcher>,
    last_request: u64,
}

impl EffectRunner {
    pub fn start(shared: &Arc<Shared>, election: Election) -> Self {
        let (spares, spare_writers) = mpsc::channel(1);
        shared.supervisor.task("the spare writer", keep_spare_writer(shared.clone(), spares));
        let journal_topic = shared.backend().names.journal(shared.number);
        let answer = |probe, end| Input::JournalEnd { probe, end };
        let journal_end =
            EndFinder::start(shared, &shared.supervisor, journal_topic.clone(), answer);
        Self {
            feedback: Vec::new(),
            shared: shared.clone(),
            election,
            dispatcher: Dispatcher::start(shared),
            void_tickets: VoidTickets::start(shared),
            journal_topic,
            journal: None,
            spare_writers,
            journal_end,
            leader_tasks: None,
            links: HashMap::new(),
            requests: HashMap::new(),
            watchers: HashMap::new(),
            last_request: 0,
        }
    }

    /// Breaks when the master cannot go on.
    pub fn carry_out(&mut self, effect: Effect) -> ControlFlow<()> {
        match effect {
            Effect::ProbeJournal(probe) => self.journal_end.ask(probe),
            Effect::ConfirmKey(probe) => self.election.confirm(probe),
            Effect::Resign => {
                self.journal = None;
                self.election.resign();
            }
            Effect::OpenWriter { barrier } => self.open_writer(barrier),
            Effect::Append(record) => self.append(&record),
            Effect::Leading { epoch, results_offset, submit_offset } => {
                self.shared.stats.terms.fetch_add(1, Relaxed);
                self.leader_tasks =
                    Some(LeaderTasks::begin(&self.shared, epoch, results_offset, submit_offset));
            }
            Effect::Deposed => self.end_term(),
            Effect::ProbeResults(probe) => {
                if let Some(tasks) = &self.leader_tasks {
                    tasks.results_end.ask(probe);
                }
            }
            Effect::FindUpstream { probe, offset, want } => {
                if let Some(tasks) = &self.leader_tasks {
                    tasks.upstream.ask(probe, offset, want);
                }
            }
            Effect::OpenQueue { namespace, queue } => {
                // If there is no room, the queue's first event opens it.
                let _ = self.dispatcher.publish(namespace, queue, Vec::new());
            }
            Effect::Dispatch { namespace, queue, events } => {
                self.feedback.extend(self.dispatcher.publish(namespace, queue, events));
            }
            Effect::SkipVoidTickets { namespace, queue, oldest_valid } => {
                let topic = self.shared.backend().names.dispatch(&namespace, &queue);
                self.void_tickets.skip(topic, oldest_valid);
            }
            Effect::Reject(reject) => {
                if let Some(tasks) = &self.leader_tasks {
                    tasks.reject(reject);
                }
            }
            Effect::Send { link, message } => self.send(link, message),
            Effect::Close { link, reason } => drop(self.close_link(link, &reason)),
            Effect::Reply { id, offset, result } => {
                if result.is_err() {
                    self.watchers.remove(&id);
                }
                if let Some(requester) = self.requests.remove(&id) {
                    let _ = requester.reply.send(result.map(|reply| (reply, offset)));
                }
            }
            Effect::WatchEnded { id, run } => {
                if let Some((watcher, run)) = self.watchers.remove(&id).zip(run) {
                    let _ = watcher.send(run);
                }
            }
            Effect::Notice(notice) => self.shared.notice(notice),
            Effect::Stopped => {
                self.end_term();
                self.shared.stopped.cancel();
            }
            Effect::Fatal(message) => {
                self.shared.supervisor.fail(message);
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    /// Gives the id under which the core is to answer these two.
    pub fn expect(&mut self, requester: Option<Requester>, watcher: Option<Watcher>) -> RequestId {
        self.last_request += 1;
        let id = RequestId(self.last_request);
        self.requests.extend(requester.map(|requester| (id, requester)));
        self.watchers.extend(watcher.map(|watcher| (id, watcher)));
        id
    }

    pub fn open_link(&mut self, link: LinkId, sender: LinkSender) {
        self.links.insert(link, sender);
        self.shared.stats.links.fetch_add(1, Relaxed);
        if self.leader_tasks.is_none() {
            self.close_link(link, "this master does not lead");
        }
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.links.contains_key(&link)
    }

    /// Says whether the link was open.
    pub fn close_link(&mut self, link: LinkId, reason: &str) -> bool {
        let Some(sender) = self.links.remove(&link) else { return false };
        self.shared.stats.links.fetch_sub(1, Relaxed);
        let _ = sender.close.send(reason.into());
        true
    }

    fn send(&mut self, link: LinkId, message: ToWorker) {
        let Some(sender) = self.links.get(&link) else { return };
        // Dropping one message would break the order that the worker relies on.
        if let Err(TrySendError::Full(_)) = sender.messages.try_send(message) {
            self.close_link(link, "the worker does not read its link fast enough");
            self.feedback.push(Input::LinkClosed(link));
        }
    }

    fn end_term(&mut self) {
        self.leader_tasks = None;
        self.watchers.clear();
        for link in self.links.keys().copied().collect::<Vec<_>>() {
            self.close_link(link, super::DEPOSED);
        }
    }

    fn open_writer(&mut self, barrier: u64) {
        self.journal = None;
        let spare = self.spare_writers.try_recv();
        let Ok(writer) = spare.or_else(|_| self.shared.backend().topics.compressing_writer())
        else {
            return self.feedback.push(Input::WriteFailed { barrier });
        };
        let (tasks, _watch) = self.shared.supervisor.group();
        let (shared, watched) = (self.shared.clone(), writer.clone());
        tasks.task("the journal's writer", async move {
            let error = watched.failed().await;
            tracing::warn!(partition = shared.number, "{error}");
            shared.inbox.control.send(Input::WriteFailed { barrier }).await;
        });
        self.journal = Some(JournalWriter { barrier, writer, _watch });
    }

    fn append(&mut self, record: &[u8]) {
        let Some(JournalWriter { barrier, writer, .. }) = &self.journal else { return };
        if writer.send(&self.journal_topic, 0, record).is_err() {
            self.feedback.push(Input::WriteFailed { barrier: *barrier });
            self.journal = None;
        }
    }
}

/// Keeps an unused producer connected, so that a new leader's barrier waits for no handshake.
async fn keep_spare_writer(shared: Arc<Shared>, spares: mpsc::Sender<Arc<dyn Writer>>) {
    let mut trouble = shared.host.trouble("make a Kafka producer");
    while let Ok(room) = spares.reserve().await {
        match shared.backend().topics.compressing_writer() {
            Ok(writer) => {
                trouble.succeeded();
                room.send(writer);
            }
            Err(error) => trouble.failed(error),
        }
        // Leaves the processor to the takeover that has just used the spare.
        tokio::time::sleep(RETRY).await;
    }
}
