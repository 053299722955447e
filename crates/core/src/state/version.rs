//! A job's version at rest.
//!
//! Decoded, a definition takes a kilobyte, most of it for fields that are unset. So a job keeps its
//! versions encoded, and one is decoded only for as long as a run or a caller holds it.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use duely_proto::v1::{JobSpec, JobVersion};
use prost::Message;

use super::definition::Definition;
use super::ids::{JobId, Name};

#[derive(Debug)]
pub(crate) struct Version {
    pub job: JobId,
    pub namespace: Name,
    pub number: u32,
    encoded: Box<[u8]>,
    decoded: Mutex<Weak<Definition>>,
}

impl PartialEq for Version {
    fn eq(&self, other: &Version) -> bool {
        (self.job, &self.namespace, &self.encoded) == (other.job, &other.namespace, &other.encoded)
    }
}

impl Version {
    pub fn new(job: JobId, namespace: Name, version: &JobVersion) -> Arc<Version> {
        let (number, encoded) = (version.version, version.encode_to_vec().into());
        Arc::new(Version { job, namespace, number, encoded, decoded: Mutex::default() })
    }

    pub fn stored(&self) -> JobVersion {
        JobVersion::decode(&*self.encoded).unwrap_or_default()
    }

    /// False only if this text is nowhere in it.
    pub fn may_hold(&self, text: &str) -> bool {
        let Some((first, rest)) = text.as_bytes().split_first() else { return true };
        self.encoded.windows(text.len()).any(|it| it[0] == *first && it[1..] == *rest)
    }

    pub fn definition(&self) -> Arc<Definition> {
        let mut decoded = self.decoded.lock().unwrap_or_else(PoisonError::into_inner);
        decoded.upgrade().unwrap_or_else(|| {
            let definition = Definition::new(self.job, self.namespace.clone(), self.stored());
            *decoded = Arc::downgrade(&definition);
            definition
        })
    }
}

/// A definition that is held for the sake of its spec.
pub(crate) struct Spec(pub(super) Arc<Definition>);

impl Deref for Spec {
    type Target = JobSpec;

    fn deref(&self) -> &JobSpec {
        &self.0.spec
    }
}
