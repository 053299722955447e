//! The ways into a scheduling thread.
//!
//! Each source has a bounded channel of its own, so that a flood on one never delays another, and a
//! full channel makes its sender wait.

use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use duely_backend::Record;
use duely_core::{Command, Input, Leader, LinkId, Node, Now, Refusal, Reply, Snapshot};
use duely_proto::RunId;
use duely_proto::v1::Run;
use duely_proto::wire::{FromWorker, ToWorker};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

pub(super) enum FromJournal {
    Records(Vec<Record>),
    Restore(Box<Snapshot>),
}

/// Records of `results` or `submit`, read for the term of this epoch.
pub(super) struct Feed {
    pub epoch: u64,
    pub messages: Vec<Message>,
}

pub(super) enum Message {
    Record(Record),
    /// The records after this one are of a topic that was made anew, and begin at this offset.
    Rewind(u64),
}

/// The scheduling thread's end of a worker's link.
pub(crate) struct LinkSender {
    pub messages: mpsc::Sender<ToWorker>,
    /// Takes the reason for closing it.
    pub close: oneshot::Sender<String>,
}

#[allow(clippy::large_enum_variant, reason = "the largest is also the commonest")]
pub(crate) enum FromLink {
    Opened(LinkId, LinkSender),
    Message(LinkId, FromWorker),
    /// The worker may no longer use the link, for this reason.
    Refused(LinkId, String),
    Closed(LinkId),
}

/// Where a request's answer goes. The permit bounds the requests under way.
pub(super) struct Requester {
    pub reply: oneshot::Sender<Result<(Reply, i64), Refusal>>,
    pub _permit: OwnedSemaphorePermit,
}

/// Takes a finished run. It is dropped if the leader has none to give.
pub(super) type Watcher = oneshot::Sender<Box<Run>>;

pub(super) type Inspection = Box<dyn FnOnce(&Leader, Now) + Send>;

pub(super) enum Call {
    Command { actor: String, command: Box<Command>, from: Requester, watcher: Option<Watcher> },
    Watch { namespace: String, run: RunId, wait_us: i64, watcher: Watcher },
    Inspect { look: Inspection, from: Requester },
    Peek(Box<dyn FnOnce(&Node) + Send>),
}

/// The sending end of a channel.
pub(crate) struct InboxSender<T> {
    sender: mpsc::Sender<T>,
    thread: Arc<OnceLock<Thread>>,
}

impl<T> InboxSender<T> {
    /// Waits for room. Once the scheduling thread has ended, the message is dropped.
    pub async fn send(&self, message: T) {
        if self.sender.send(message).await.is_ok()
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
    }
}

pub(super) struct Inbox {
    pub journal: InboxSender<FromJournal>,
    pub control: InboxSender<Input>,
    pub links: InboxSender<FromLink>,
    pub results: InboxSender<Feed>,
    pub calls: InboxSender<Call>,
    pub submit: InboxSender<Feed>,
}

/// The scheduling thread's end of every channel.
pub(super) struct InboxReceivers {
    pub journal: mpsc::Receiver<FromJournal>,
    pub control: mpsc::Receiver<Input>,
    pub links: mpsc::Receiver<FromLink>,
    pub results: mpsc::Receiver<Feed>,
    pub calls: mpsc::Receiver<Call>,
    pub submit: mpsc::Receiver<Feed>,
    thread: Arc<OnceLock<Thread>>,
}

impl InboxReceivers {
    /// From now on, each message unparks the calling thread.
    pub fn attach(&self) {
        self.thread.get_or_init(std::thread::current);
    }
}

pub(super) fn inbox() -> (Inbox, InboxReceivers) {
    fn channel<T>(
        bound: usize,
        thread: &Arc<OnceLock<Thread>>,
    ) -> (InboxSender<T>, mpsc::Receiver<T>) {
        let (sender, receiver) = mpsc::channel(bound);
        (InboxSender { sender, thread: thread.clone() }, receiver)
    }
    let thread = Arc::default();
    let (journal, control) = (channel(8, &thread), channel(256, &thread));
    let (links, calls) = (channel(1024, &thread), channel(256, &thread));
    let (results, submit) = (channel(8, &thread), channel(2, &thread));
    let inbox = Inbox {
        journal: journal.0,
        control: control.0,
        links: links.0,
        results: results.0,
        calls: calls.0,
        submit: submit.0,
    };
    let receivers = InboxReceivers {
        journal: journal.1,
        control: control.1,
        links: links.1,
        results: results.1,
        calls: calls.1,
        submit: submit.1,
        thread,
    };
    (inbox, receivers)
}
