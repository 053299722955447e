//! What goes into a [`Node`](crate::Node) and what comes out.

use duely_proto::RunId;
use duely_proto::time::SECOND;
use duely_proto::v1::{AlertKind, Reject, Run};
use duely_proto::wire::{Dispatch, FromWorker, MasterInfo, Ticket, ToWorker};

use crate::command::{Command, Reply};
use crate::refusal::Refusal;
use crate::snapshot::Snapshot;
use crate::state::TAKEOVER_SLICE;
use crate::want::Want;

/// Spans are in microseconds.
#[derive(Clone, Debug)]
pub struct Config {
    pub partition: u32,
    pub partitions: u32,
    pub me: MasterInfo,
    /// How long an idempotency key outlives its run.
    pub key_window: i64,
    /// Unfinished runs in the partition, past which submissions are refused.
    pub max_pending_runs: u64,
    /// The same for what those runs' inputs, parameters and keys take together, in bytes.
    pub max_pending_bytes: u64,
    /// How many queues a namespace may use, unless it has a quota of its own.
    pub max_queues: u32,
    /// A master this far from the broker's clock refuses to lead.
    pub max_clock_skew: i64,
    /// A record that has not been read back after this long has an unknown fate.
    pub commit_timeout: i64,
    /// The workers that the journal names when this node first leads are known to be dead, so
    /// their attempts need not wait out `lost_after`.
    pub earlier_workers_are_dead: bool,
    /// The offsets of the holes in the journal that the operator has agreed to go on without.
    pub skip_holes: Vec<i64>,
    /// The master was given an admin token of the operator's own. That one is not in the journal.
    pub has_admin_token: bool,
    /// How many runs of a backlog a new leader takes up at a time, and how long it pauses then.
    pub takeover_slice: usize,
    pub takeover_pause: i64,
    pub alerts: AlertConfig,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            partition: 0,
            partitions: 1,
            me: MasterInfo::default(),
            key_window: 24 * 3600 * SECOND,
            max_pending_runs: 20_000_000,
            max_pending_bytes: 1 << 30,
            max_queues: 500,
            max_clock_skew: 30 * SECOND,
            commit_timeout: 10 * SECOND,
            earlier_workers_are_dead: false,
            skip_holes: Vec::new(),
            has_admin_token: false,
            takeover_slice: TAKEOVER_SLICE,
            takeover_pause: 0,
            alerts: AlertConfig::default(),
        }
    }
}

/// When alerts fire. Spans are in microseconds.
#[derive(Clone, Debug)]
pub struct AlertConfig {
    /// The master has a webhook for the alerts of every namespace.
    pub has_webhook: bool,
    /// The kinds that this webhook does not get.
    pub muted: Vec<AlertKind>,
    pub late: i64,
    pub long_running: i64,
    pub no_worker: i64,
    pub clock_skew: i64,
    /// How long an alert must stay clear before its recovery is announced.
    pub resolve_after: i64,
}

impl Default for AlertConfig {
    fn default() -> AlertConfig {
        AlertConfig {
            has_webhook: false,
            muted: Vec::new(),
            late: 60 * SECOND,
            long_running: 3600 * SECOND,
            no_worker: 60 * SECOND,
            clock_skew: SECOND,
            resolve_after: 60 * SECOND,
        }
    }
}

/// One stream from a worker. The caller picks a new number for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// Pairs a request with its reply. The caller picks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// Pairs a question from the node with its answer. A stale answer is ignored, and a question that
/// stays unanswered is asked again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe(pub u64);

/// A topic that the leader reads, from an offset that the journal keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputTopic {
    Results,
    Submit,
}

#[derive(Debug)]
pub enum Input {
    /// The journal's next record, with the broker's append time. Offsets already seen are ignored.
    Journal {
        offset: i64,
        appended: Option<i64>,
        payload: Vec<u8>,
    },
    /// Replaces the state, for a reader that fell behind the journal's start.
    Restore(Box<Snapshot>),
    /// This master has created the leader key. Repeating it does no harm.
    Elected,
    /// The answer to [`Effect::ProbeJournal`]: the offset after the last record.
    JournalEnd {
        probe: Probe,
        end: i64,
    },
    /// The answer to [`Effect::ConfirmKey`]. Give none while etcd is unreachable.
    KeyConfirmed {
        probe: Probe,
        held: bool,
    },
    /// A record given to the writer of this barrier may or may not be in the journal.
    WriteFailed {
        barrier: u64,
    },
    /// The next message of `results`. Offsets already seen are ignored.
    Results {
        offset: i64,
        payload: Vec<u8>,
    },
    /// The answer to [`Effect::ProbeResults`].
    ResultsEnd {
        probe: Probe,
        end: i64,
    },
    /// The answer to [`Effect::FindUpstream`]. Give none while history cannot be read.
    UpstreamFound {
        probe: Probe,
        run: Option<Box<Run>>,
    },
    /// The next message of `submit`. Offsets already seen are ignored. Give these only while
    /// [`Node::takes_submissions`](crate::Node::takes_submissions) holds.
    Submit {
        offset: i64,
        payload: Vec<u8>,
    },
    /// The topic was made anew or has lost messages, and its next unread one has this offset.
    Rewind {
        topic: InputTopic,
        offset: i64,
    },
    /// The [`Effect::Reject`] with this offset was delivered.
    RejectSent {
        offset: i64,
    },
    /// Some of this queue's dispatch events may not have been delivered.
    DispatchFailed {
        namespace: String,
        queue: String,
    },
    /// The ids of the workers that a linearizable read just found in etcd, or `None` when the read
    /// failed. A leader needs one about every 250 ms.
    Roster(Option<Vec<u64>>),
    /// Anything but a ping. The caller has checked that the sender may serve the namespace of its
    /// hello.
    Link {
        link: LinkId,
        message: FromWorker,
    },
    /// The worker may no longer use the link, for this reason. [`Input::LinkClosed`] follows.
    LinkRefused {
        link: LinkId,
        reason: String,
    },
    LinkClosed(LinkId),
    /// Gets exactly one [`Effect::Reply`]. A submission that has a `wait`, and is accepted, is
    /// also an [`Input::Watch`] of its run.
    Request {
        id: RequestId,
        actor: String,
        command: Command,
    },
    /// A caller waits this many microseconds for the run to end. A leader answers with one
    /// [`Effect::WatchEnded`], unless its term ends first.
    Watch {
        id: RequestId,
        namespace: String,
        run: RunId,
        wait: i64,
    },
    /// Commit what is decided, and give the key up.
    Yield,
    /// The same, and never lead again.
    Stop,
}

/// What the caller must do, in order. Whatever has to wait for a commit has already waited.
#[derive(Debug)]
pub enum Effect {
    /// Ask the broker where the journal ends.
    ProbeJournal(Probe),
    /// Ask etcd whether the leader key is still this master's.
    ConfirmKey(Probe),
    /// Delete the leader key if it is this master's, and leave others a moment to take it.
    Resign,
    /// Drop the journal's producer, and make a new one for this barrier.
    OpenWriter {
        barrier: u64,
    },
    Append(Vec<u8>),
    /// This master leads: read `results` and `submit` from these offsets, and poll the roster.
    Leading {
        epoch: u64,
        results_offset: i64,
        submit_offset: i64,
    },
    /// It no longer does: stop those three, and close every link.
    Deposed,
    /// Ask the broker where `results` ends.
    ProbeResults(Probe),
    /// Once history has read the journal up to `offset`, find there the finished runs that the want
    /// is about. Give one that succeeded, or else the newest.
    FindUpstream {
        probe: Probe,
        offset: i64,
        want: Want,
    },
    /// Create this queue's topic, if need be.
    OpenQueue {
        namespace: String,
        queue: String,
    },
    /// Publish these, in order within each Kafka partition. The queue was opened before.
    Dispatch {
        namespace: String,
        queue: String,
        events: Vec<Dispatch>,
    },
    /// The queue has no worker to commit past its dispatch events that are older than this ticket.
    /// Do it in their place, so that the queue's consumer lag stays its backlog.
    SkipVoidTickets {
        namespace: String,
        queue: String,
        oldest_valid: Ticket,
    },
    /// Publish this on `rejects` until it is delivered.
    Reject(Reject),
    Send {
        link: LinkId,
        message: ToWorker,
    },
    Close {
        link: LinkId,
        reason: String,
    },
    /// A history that has read the journal up to `offset` has all that the reply rests on.
    Reply {
        id: RequestId,
        offset: i64,
        result: Result<Reply, Refusal>,
    },
    /// The finished run, with all its attempts. Without one, the caller looks the run up: it may
    /// have finished, or be unknown.
    WatchEnded {
        id: RequestId,
        run: Option<Box<Run>>,
    },
    Notice(Notice),
    /// The answer to [`Input::Stop`].
    Stopped,
    /// The master must exit with this message.
    Fatal(String),
}

/// Something to log and to count.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// A message was passed over. `topic` is `journal`, `results` or `submit`.
    Corrupt {
        topic: &'static str,
        offset: i64,
        cause: String,
    },
    NewLeader {
        name: String,
        epoch: u64,
    },
    /// Why this master stopped leading, or will not begin.
    SteppedDown(String),
    /// A batch was read back, this many microseconds after it was written.
    Committed {
        bytes: usize,
        took: i64,
    },
    /// An attempt that is about to be recorded waited this many microseconds for a CPU, and the
    /// journal's format cannot say so.
    CpuWait {
        log_id: u64,
        wait: i64,
    },
    WorkerJoined {
        name: String,
    },
    WorkerLeft {
        name: String,
        cause: &'static str,
    },
    AttemptLost {
        run: String,
        task: String,
        worker: String,
    },
    RunLate {
        namespace: String,
        job: String,
        run: String,
    },
    /// `status` is `firing` or `resolved`.
    Alert {
        id: String,
        status: &'static str,
        run: String,
        summary: String,
    },
    /// The route will never get a notice of this alert.
    AlertDropped {
        id: String,
        route: String,
        cause: String,
    },
    JobBroken {
        namespace: String,
        job: String,
        cause: String,
    },
}
