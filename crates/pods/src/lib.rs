//! A task as a Kubernetes Job: its manifest, the calls that make and follow it, and what its status
//! means.
//!
//! This crate knows nothing of attempts. The worker decides when to create, adopt and delete.

mod cluster;
mod job;
mod log;
mod manifest;
mod status;

pub use cluster::{CallError, Cluster};
pub use job::{JobApi, Sight};
pub use log::LogReader;
pub use manifest::{Bounds, Contents, Manifest, PodTask};
pub use status::{End, Stage};
