//! One version of a job, and what it asks of each stage of a run.

use std::sync::Arc;

use duely_proto::or_default;
use duely_proto::store::StoredVersion;
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{Action, Fanout, JobSpec, JobVersion, Lane, Mode, Placement, Retry};

use super::{JobId, Name};

#[derive(Debug, PartialEq)]
pub(crate) struct Definition {
    pub job: JobId,
    pub namespace: Name,
    pub version: u32,
    pub author: String,
    pub time: i64,
    /// Boxed, because its version's weak pointer keeps the rest allocated.
    pub spec: Box<JobSpec>,
}

/// A step with the job's values filled in, or the whole of a job without steps.
pub(crate) struct Plan<'a> {
    pub name: &'a str,
    pub action: Option<&'a Action>,
    pub after: &'a [String],
    pub queue: &'a str,
    /// Never unspecified.
    pub mode: Mode,
    pub fanout: Fanout,
    pub timeout: i64,
    pub retry: Retry,
    pub placement: Option<&'a Placement>,
}

impl Definition {
    pub fn new(job: JobId, namespace: Name, version: JobVersion) -> Arc<Definition> {
        Arc::new(Definition {
            job,
            namespace,
            version: version.version,
            author: version.author,
            time: version.time.micros(),
            spec: Box::new(version.spec.unwrap_or_default()),
        })
    }

    pub fn from_stored(stored: &StoredVersion) -> Option<Arc<Definition>> {
        let version = stored.version.clone()?;
        Some(Definition::new(JobId(stored.job), stored.namespace.as_str().into(), version))
    }

    pub fn to_version(&self) -> JobVersion {
        JobVersion {
            version: self.version,
            spec: Some((*self.spec).clone()),
            author: self.author.clone(),
            time: Some(timestamp(self.time)),
            diff: String::new(),
        }
    }

    pub fn is_fast(&self) -> bool {
        self.spec.lane() == Lane::Fast
    }

    pub fn stages(&self) -> usize {
        self.spec.steps.len().max(1)
    }

    pub fn stage_named(&self, name: &str) -> Option<usize> {
        self.spec.steps.iter().position(|step| step.name == name)
    }

    pub fn plan(&self, stage: usize) -> Plan<'_> {
        let (spec, step) = (&self.spec, self.spec.steps.get(stage));
        let fanout = step.map_or(spec.fanout, |step| step.fanout).unwrap_or_default();
        let queue = step.map(|step| &step.queue).filter(|queue| !queue.is_empty());
        Plan {
            name: step.map_or("", |step| &step.name),
            action: step.map_or(spec.run.as_ref(), |step| step.run.as_ref()),
            after: step.map_or(&[], |step| &step.after),
            queue: or_default(queue.unwrap_or(&spec.queue)),
            mode: if fanout.mode() == Mode::Unspecified { Mode::Single } else { fanout.mode() },
            fanout,
            timeout: step.and_then(|step| step.timeout).or(spec.timeout).micros(),
            retry: step.and_then(|step| step.retry).or(spec.retry).unwrap_or_default(),
            placement: (step.and_then(|step| step.placement.as_ref()))
                .or(spec.placement.as_deref())
                .filter(|placement| **placement != Placement::default()),
        }
    }
}
