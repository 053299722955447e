//! The ways into a scheduling thread.
//!
//! Each source has a bounded lane of its own, so that a flood on one never delays another, and a
//! full lane makes its sender wait.

use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use duely_backend::Record;
use duely_core::{Command, Input, Leader, LinkId, Node, Now, Refusal, Reply, Snapshot};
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
pub(crate) struct Outlet {
    pub messages: mpsc::Sender<ToWorker>,
    /// Takes the reason for closing it.
    pub close: oneshot::Sender<String>,
}

pub(crate) enum FromLink {
    Opened(LinkId, Outlet),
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

pub(super) type Inspection = Box<dyn FnOnce(&Leader, Now) + Send>;

pub(super) enum Call {
    Command { actor: String, command: Box<Command>, from: Requester },
    Inspect { look: Inspection, from: Requester },
    Peek(Box<dyn FnOnce(&Node) + Send>),
}

/// The sending end of a lane.
pub(crate) struct Lane<T> {
    sender: mpsc::Sender<T>,
    thread: Arc<OnceLock<Thread>>,
}

impl<T> Lane<T> {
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
    pub journal: Lane<FromJournal>,
    pub control: Lane<Input>,
    pub links: Lane<FromLink>,
    pub results: Lane<Feed>,
    pub calls: Lane<Call>,
    pub submit: Lane<Feed>,
}

/// The scheduling thread's end of every lane.
pub(super) struct Lanes {
    pub journal: mpsc::Receiver<FromJournal>,
    pub control: mpsc::Receiver<Input>,
    pub links: mpsc::Receiver<FromLink>,
    pub results: mpsc::Receiver<Feed>,
    pub calls: mpsc::Receiver<Call>,
    pub submit: mpsc::Receiver<Feed>,
    thread: Arc<OnceLock<Thread>>,
}

impl Lanes {
    /// From now on, each message unparks the calling thread.
    pub fn attach(&self) {
        self.thread.get_or_init(std::thread::current);
    }
}

pub(super) fn inbox() -> (Inbox, Lanes) {
    fn lane<T>(bound: usize, thread: &Arc<OnceLock<Thread>>) -> (Lane<T>, mpsc::Receiver<T>) {
        let (sender, receiver) = mpsc::channel(bound);
        (Lane { sender, thread: thread.clone() }, receiver)
    }
    let thread = Arc::default();
    let (journal, control) = (lane(8, &thread), lane(256, &thread));
    let (links, calls) = (lane(1024, &thread), lane(256, &thread));
    let (results, submit) = (lane(8, &thread), lane(2, &thread));
    let inbox = Inbox {
        journal: journal.0,
        control: control.0,
        links: links.0,
        results: results.0,
        calls: calls.0,
        submit: submit.0,
    };
    let lanes = Lanes {
        journal: journal.1,
        control: control.1,
        links: links.1,
        results: results.1,
        calls: calls.1,
        submit: submit.1,
        thread,
    };
    (inbox, lanes)
}
