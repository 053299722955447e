//! The few fields of a batch that the index looks at. The rest is skipped, or stored as it came.
//!
//! The tags are those of `journal.proto` and `run.proto`, which never change.

use bytes::Bytes;
use duely_proto::time::Timestamp;
use prost::{Message, Oneof};

#[derive(Message)]
pub struct Batch {
    #[prost(int64, tag = "1")]
    pub time_us: i64,
    #[prost(message, repeated, tag = "2")]
    pub events: Vec<Event>,
}

#[derive(Message)]
pub struct Event {
    #[prost(oneof = "Kind", tags = "11, 15, 17, 18, 27, 34")]
    pub kind: Option<Kind>,
}

/// Each holds the event, still encoded.
#[derive(Oneof)]
pub enum Kind {
    #[prost(bytes, tag = "11")]
    ItemsAdded(Bytes),
    #[prost(bytes, tag = "15")]
    TaskSettled(Bytes),
    #[prost(bytes, tag = "17")]
    RunEnded(Bytes),
    #[prost(bytes, tag = "18")]
    RunReopened(Bytes),
    #[prost(bytes, tag = "27")]
    NamespaceDeleted(Bytes),
    #[prost(bytes, tag = "34")]
    Audit(Bytes),
}

#[derive(Message)]
pub struct RunEnded {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(message, required, tag = "2")]
    pub run: Run,
}

#[derive(Message)]
pub struct Run {
    #[prost(bytes = "bytes", tag = "2")]
    pub namespace: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub job: Bytes,
    #[prost(int32, tag = "5")]
    pub state: i32,
    #[prost(bytes = "bytes", tag = "8")]
    pub queue: Bytes,
    #[prost(message, optional, tag = "9")]
    pub due: Option<Timestamp>,
    #[prost(uint32, tag = "16")]
    pub attempt_count: u32,
}
