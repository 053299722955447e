//! What goes into a [`Session`](crate::Session) and what comes out.

use duely_proto::{direct, wire};

/// A lock's key in etcd, under the worker's lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockKey {
    /// The lock's name within its namespace.
    pub name: String,
    /// The key's value, which tells apart the holders that share a lease.
    pub owner: String,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// Whatever follows the hello.
    Worker(direct::WorkerMessage),
    Leader(wire::ToWorker),
    /// The answer to [`Effect::Renew`]: the locks under the lease if they were asked for, or why
    /// nothing is known.
    Renewed(Result<Vec<LockKey>, String>),
    /// The answer to [`Effect::Lock`]. The error says who holds the lock, or why it was not taken.
    Locked {
        id: u64,
        result: Result<(), String>,
    },
}

/// What the caller must do. Only the calls to etcd may finish in any order.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "the largest is also the commonest")]
pub enum Effect {
    ToWorker(direct::ToWorker),
    /// Send this once the link is open.
    ToLeader(wire::FromWorker),
    /// Write this to the `logs` topic if there is room.
    Log(wire::LogChunk),
    /// Renew the lease. If it is gone, grant it again and go on as with `check_keys`: list the keys
    /// under it, and put the worker's own if that is missing.
    Renew {
        check_keys: bool,
    },
    Lock {
        id: u64,
        key: LockKey,
    },
    /// Keep trying, even after the stream has ended: the lease may live on elsewhere.
    Unlock(LockKey),
    /// The worker has left.
    Revoke,
    /// End the stream and the link. No effect follows.
    End(End),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The worker did something that it would do again.
    Invalid(String),
    /// Nothing has come from a leader for too long, and another master may do better.
    NoLeader,
}
