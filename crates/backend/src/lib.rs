//! Topics and coordination, behind small traits with two implementations: Kafka and etcd, and an
//! embedded, durable, single-process one.
//!
//! The crate moves bytes and keys. It knows nothing of what they mean.
//!
//! | Need | Start from |
//! |---|---|
//! | a back end | [`BackendArgs::connect`] or [`Backend::embedded`] |
//! | the name of a topic or a key | [`Names`] |
//! | to create, measure and trim topics | [`Topics`] |
//! | to append | [`Topics::writer`] |
//! | to follow a log | [`Topics::reader`] |
//! | to follow a user's topic | [`Topics::extents`] and [`Topics::consumer`] |
//! | to share a queue with other workers | [`Topics::member`] |
//! | leases, elections and locks | [`Coordinator`] |
//! | what is wrong | [`Backend::health`] and [`Backend::problems`] |

mod args;
mod coordinator;
mod embedded;
mod error;
mod etcd;
mod health;
mod kafka;
mod locks;
mod names;
mod problems;
mod topics;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use args::{BackendArgs, KafkaOption, SaslMechanism, Secret};
pub use coordinator::{Coordinator, Created, Entry, LeaseId, Lock, Renewal, Revision};
pub use error::{Error, Result};
pub use health::Health;
pub use locks::Contender;
pub use names::Names;
pub use problems::{Problem, ProblemKind, Problems};
pub use topics::{
    Consumer, Delivery, GroupEvent, MAX_MESSAGE_BYTES, Member, Offsets, PartitionLag, Reader,
    Record, Retention, TopicSpec, Topics, Unwanted, Writer, check_topic_name,
};

/// Everything that a master or a worker needs from the outside. Clones share it.
#[derive(Clone)]
pub struct Backend {
    /// Kafka, or its embedded stand-in.
    pub topics: Arc<dyn Topics>,
    /// etcd, or its embedded stand-in.
    pub coordinator: Arc<dyn Coordinator>,
    /// The names of this cluster's topics and keys.
    pub names: Names,
}

impl Backend {
    /// Opens the embedded back end in `dir`, creating it if need be.
    ///
    /// Topics survive `kill -9`; leases and keys live in memory. The directory stays locked
    /// against other processes until the last clone, writer, reader and member is dropped.
    pub fn embedded(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_embedded(dir.as_ref(), embedded::Syncing::EachSecond)
    }

    /// Like [`embedded`](Self::embedded), but a record is on the disk before any reader gets it,
    /// unless its topic expires by age. A master acknowledges only what it has read back, so all
    /// of that survives a power cut.
    pub fn embedded_synced(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_embedded(dir.as_ref(), embedded::Syncing::BeforeRead)
    }

    fn open_embedded(dir: &Path, syncing: embedded::Syncing) -> Result<Self> {
        Ok(Self {
            topics: Arc::new(embedded::FileTopics::open(dir, syncing)?),
            coordinator: Arc::new(embedded::MemoryCoordinator::default()),
            names: Names::new("duely")?,
        })
    }

    /// What is unreachable, as last observed. Makes no request.
    pub fn health(&self) -> Health {
        Health { kafka: self.topics.outage(), etcd: self.coordinator.outage() }
    }

    /// What is wrong although the services answer, errors first. Makes no request.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = [self.topics.problems(), self.coordinator.problems()].concat();
        problems.sort_by_key(|problem| (!problem.is_error, problem.kind));
        problems
    }

    /// Why a topic that all namespaces share cannot be read or written, if one cannot.
    pub fn blockage(&self) -> Option<String> {
        use ProblemKind::{Read, Replicas, Write};
        let blocks = |problem: &Problem| {
            problem.is_error
                && matches!(problem.kind, Read | Write | Replicas)
                && self.names.namespace_of(&problem.subject).is_none()
                && !self.names.is_of_finished_runs(&problem.subject)
        };
        self.problems().into_iter().find(blocks).map(|problem| problem.message)
    }
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backend").field("cluster", &self.names.cluster()).finish_non_exhaustive()
    }
}

/// Locks a mutex even after a panic elsewhere, so that destructors and shutdown still run.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn_thread(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    match std::thread::Builder::new().name(name.into()).spawn(body) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::unavailable(format!("start the {name} thread"), error)),
    }
}

/// When a wait of `timeout` ends. A day stands for anything longer, which could overflow.
fn deadline(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_secs(86_400))
}
