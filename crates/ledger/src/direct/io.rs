//! What goes into a [`DirectLedger`](crate::DirectLedger) and what comes out.

use duely_proto::direct::{
    Ending, FromWorker, Items, Log, Outcome, Progress, Start, StepRecord, StepReport, ToWorker,
};
use duely_proto::time::SECOND;

/// Spans are in microseconds.
#[derive(Clone, Debug)]
pub struct DirectConfig {
    /// How many attempts run at once.
    pub slots: u32,
    /// Of `slots`, those kept for the fast lane.
    pub fast_slots: u32,
    /// How long a drain lets attempts run.
    pub drain_timeout: i64,
    /// How many bytes of logs may wait for the stream.
    pub log_buffer: usize,
    /// For the waits between streams. No two workers should have the same.
    pub seed: u64,
}

impl Default for DirectConfig {
    fn default() -> DirectConfig {
        DirectConfig {
            slots: 64,
            fast_slots: 0,
            drain_timeout: 25 * SECOND,
            log_buffer: 64 << 20,
            seed: 0,
        }
    }
}

/// An input that names an older stream, or a claim that is not running, is ignored.
#[derive(Clone, Debug)]
pub enum DirectInput {
    /// Warnings and declaration errors are the caller's to print.
    Received {
        stream: u64,
        message: ToWorker,
    },
    /// The stream has ended, or could not be opened. `refused` means that its status was
    /// `INVALID_ARGUMENT`, `UNAUTHENTICATED` or `PERMISSION_DENIED`.
    Closed {
        stream: u64,
        refused: bool,
    },
    /// The connection has taken the logs that were sent so far, so more may follow.
    LogsTaken {
        stream: u64,
    },
    /// The last word on a [`DirectEffect::Start`]: the handler and its processes are gone.
    Ended {
        claim: u64,
        outcome: Outcome,
    },
    /// In place of `Ended`: an asynchronous HTTP job goes on elsewhere.
    Accepted {
        claim: u64,
        started_us: i64,
    },
    Checkpoint {
        claim: u64,
        checkpoint: String,
    },
    /// A split's next chunk. Give no other until [`DirectEffect::ItemsCommitted`].
    Items {
        claim: u64,
        items: Items,
    },
    /// A [`DirectEffect::Step`] answers it.
    Step {
        claim: u64,
        report: StepReport,
    },
    /// Goes out with every heartbeat from now on.
    Progress(Progress),
    Log {
        claim: u64,
        piece: Log,
    },
    /// The handler waits for a named lock. `handle` is the caller's number for this request, which
    /// no other request of the claim has.
    Lock {
        claim: u64,
        handle: u64,
        name: String,
    },
    /// The handler releases the lock, or waits for it no longer.
    Unlock {
        claim: u64,
        handle: u64,
    },
    /// Why the worker must claim nothing for now; empty when it may again.
    Starved(String),
    /// Claim no more, and finish. Repeating it does no harm.
    Drain,
}

/// What the caller must do, in order.
#[derive(Clone, Debug, PartialEq)]
pub enum DirectEffect {
    /// Open a stream to the next address, on a new connection, and send `Hello` with this number.
    Open { stream: u64 },
    /// Send this on the current stream. If that fails, end the stream.
    Send(FromWorker),
    /// Cancel the current stream: nothing has come on it for too long.
    Close,
    /// Run the handler. A caller that starts it later checks
    /// [`DirectLiveness`](crate::DirectLiveness) again first.
    Start(Box<Start>),
    /// Stop the handler, which then ends with the first `ending` given. [`Ending::Lost`] leaves no
    /// time for grace, and can follow another stop.
    Stop { claim: u64, ending: Ending },
    /// News for the attempt's [`StepTracker`](crate::StepTracker).
    Step { claim: u64, record: StepRecord },
    /// The split may go on.
    ItemsCommitted { claim: u64 },
    /// The answer to [`DirectInput::Lock`]: the fencing token, or why there is none.
    Locked { claim: u64, handle: u64, result: Result<u64, String> },
    /// A drain has begun: report not ready.
    Draining,
    /// The drain is over: exit. It gave up on `uncommitted` reports.
    Drained { uncommitted: usize },
    /// The cluster refuses a worker that it has never welcomed: exit with the stream's status.
    Refused,
}
