//! What a `JobPut` does to a job.

use std::sync::Arc;

use duely_proto::limits;
use duely_proto::store::JobPut;
use duely_proto::v1::job_trigger;

use super::ids::{JobId, Name};
use super::job::Job;
use super::version::Version;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JobEdit {
    owner: String,
    is_declared: bool,
    /// Unset when only the owner changes.
    pub version: Option<Arc<Version>>,
    rescheduled: bool,
    time: Time,
    schedules: usize,
    topic: Option<Box<str>>,
    counts_failures: bool,
}

impl JobEdit {
    pub fn new(namespace: Name, put: &JobPut) -> JobEdit {
        let spec = put.version.as_ref().and_then(|version| version.spec.as_ref());
        JobEdit {
            owner: put.owner.clone(),
            is_declared: put.declared,
            version: put.version.as_ref().map(|it| Version::new(JobId(put.id), namespace, it)),
            rescheduled: put.rescheduled,
            time: put.version.as_ref().map_or(Time::UNSET, |version| Time::of(version.time)),
            schedules: spec.map_or(0, |spec| spec.all_schedules().len()),
            topic: match spec.and_then(|spec| spec.trigger_source()) {
                Some(job_trigger::Source::Kafka(kafka)) => Some(kafka.topic.as_str().into()),
                _ => None,
            },
            counts_failures: spec.is_some_and(|spec| spec.pause_after_failures > 0),
        }
    }

    /// A job with no version is a new one.
    pub fn apply_to(&self, job: &mut Job) {
        (job.owner, job.is_declared) = (self.owner.clone(), self.is_declared);
        let Some(version) = &self.version else { return };
        if self.rescheduled || job.versions.is_empty() {
            job.reschedule(self.time, self.schedules);
        }
        job.follow_topic(self.topic.as_deref(), self.time);
        if !self.counts_failures {
            job.failures_in_a_row = 0;
        }
        if job.versions.len() >= limits::VERSIONS {
            job.versions.remove(0);
        }
        job.versions.reserve_exact(1);
        job.versions.push(version.clone());
    }
}
