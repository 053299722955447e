//! Duely's protobuf messages and gRPC services, and the small facts that every program must agree
//! on: ids, limits, defaults and the framing of stored records.

mod address;
pub mod alerts;
pub mod backup;
pub mod bodies;
mod damage;
pub mod fence;
pub mod formats;
pub mod frame;
pub mod handler_slots;
mod ids;
pub mod limits;
mod meaning;
pub mod renames;
pub mod rpc;
pub mod time;

pub use address::ServerAddress;
pub use generated::store::v1 as store;
pub use generated::v1;
pub use generated::wire::v1 as wire;
pub use generated::worker::v1 as direct;
pub use ids::{AttemptToken, RunId, TaskId, log_id};
pub use meaning::{DEFAULT, LOCK_OWNER, NOOP_HANDLER, POD_ACTION, Same, or_default};

/// The encoded `FileDescriptorSet` of every message and service.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[allow(clippy::all, reason = "generated code")]
mod generated {
    /// The public API.
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/duely.v1.rs"));
        include!(concat!(env!("OUT_DIR"), "/duely.v1.serde.rs"));
    }
    pub mod wire {
        /// What masters and workers say to each other.
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/duely.wire.v1.rs"));
        }
    }
    pub mod worker {
        /// What direct workers and their gateways say to each other.
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/duely.worker.v1.rs"));
        }
    }
    pub mod store {
        /// The journal and snapshots.
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/duely.store.v1.rs"));
        }
    }
}
