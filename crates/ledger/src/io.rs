//! What goes into a [`Ledger`](crate::Ledger) and what comes out.

use duely_proto::direct::{StepRecord, StepReport};
use duely_proto::time::SECOND;
use duely_proto::v1::Progress;
use duely_proto::wire::{Ending, FromWorker, Grant, Outcome, Report, Ticket, ToWorker};

/// Spans are in microseconds.
#[derive(Clone, Debug)]
pub struct Config {
    /// How many attempts run at once.
    pub slots: u32,
    /// Of `slots`, those kept for the fast lane.
    pub fast_slots: u32,
    /// How many dispatch events may wait for a slot.
    pub buffer: usize,
    /// Of the worker's etcd lease.
    pub lease_ttl: i64,
    /// How long a drain lets attempts run.
    pub drain_timeout: i64,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            slots: 64,
            fast_slots: 0,
            buffer: 4096,
            lease_ttl: 3 * SECOND,
            drain_timeout: 25 * SECOND,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Input {
    /// A message of the dispatch topic. One that is corrupt has no ticket, and is only committed.
    /// `partition` is Kafka's.
    /// Give no more of these than [`Ledger::room`](crate::Ledger::room) allows.
    Dispatch { partition: u32, offset: u64, ticket: Option<Ticket>, transit_us: i64 },
    /// These Kafka partitions are now another worker's.
    Revoked(Vec<u32>),
    /// A message from the leader. A Welcome begins a new stream, and nothing of an older stream
    /// may follow it. Pongs are the caller's business.
    Link(ToWorker),
    /// The stream has ended.
    Unlinked,
    /// etcd confirmed, in answer to a request made at `sent`, that the lease lives and that the
    /// worker's key is under it.
    LeaseAlive { sent: i64 },
    /// The lease has ended, and its locks with it. The caller registers again.
    LeaseGone,
    /// The answer to [`Effect::Lock`]. The error says who holds the lock, or what went wrong.
    Locked { claim: u64, result: Result<(), String> },
    /// The answer to [`Effect::Unlock`], whether or not it worked.
    Unlocked { claim: u64 },
    /// The last word on an [`Effect::Start`]: the handler and its processes are gone.
    Ended { claim: u64, outcome: Outcome },
    /// In place of `Ended`: an asynchronous HTTP job goes on elsewhere.
    Accepted { claim: u64, started_us: i64 },
    /// An [`Effect::Step`] answers it. If the leader knows no steps, the attempt is stopped with
    /// [`Ending::Failed`] instead.
    Step { claim: u64, report: StepReport },
    /// Goes out with the next heartbeat.
    Progress { claim: u64, progress: Progress },
    /// Why the worker must claim nothing for now; empty when it may again.
    Starved(String),
    /// How far the worker's clock is ahead of the leader's.
    ClockOffset(i64),
    /// Claim no more, and finish. Repeating it does no harm.
    Drain,
}

/// What the caller must do, in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Send this on the current stream. If that fails, end the stream.
    Send(FromWorker),
    /// The group is done with everything below `next` in the Kafka partition.
    Commit { partition: u32, next: u64 },
    /// Try the etcd lock once, under the current lease, on behalf of `holder`.
    Lock { claim: u64, key: String, holder: String },
    /// Free the lock. It follows every `Lock`, since a try that failed may have taken it.
    Unlock { claim: u64 },
    /// Run the handler. A caller that starts it later checks [`Liveness`](crate::Liveness) again first.
    Start(Box<Grant>),
    /// Stop the handler, which then ends with the first `ending` given. [`Ending::Lost`] leaves no
    /// time for grace, and can follow another stop.
    Stop { claim: u64, ending: Ending },
    /// News for the attempt's [`StepTracker`](crate::StepTracker).
    Step { claim: u64, record: StepRecord },
    /// Publish these on `results`. One that gets lost is given again.
    Report(Vec<Report>),
    /// A drain has begun: leave the group, and report not ready.
    Draining,
    /// The drain is over: flush the reports, revoke the lease, and exit.
    Drained,
}

/// How busy the worker is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Dispatch events that wait for a slot.
    pub buffered: usize,
    /// Claims that have had no answer.
    pub asked: usize,
    /// Granted claims that hold a slot.
    pub running: usize,
    /// Attempts whose end the leader has not confirmed.
    pub unconfirmed: usize,
}
