//! What can be wrong, as the other subjects tell it to `alerts`.

use std::collections::BTreeMap;

use duely_proto::limits;
use duely_proto::v1::{self, AlertKind, RunState};

use crate::state::{AlertBook, AlertKey, JobId};
use crate::time::Mono;
use crate::words::shortened;

/// Something that is wrong.
#[derive(Clone)]
pub(crate) struct Trouble {
    pub kind: AlertKind,
    pub namespace: String,
    /// 0 unless it is about a job.
    pub job: JobId,
    pub subject: String,
    /// The run that shows it, if one does.
    pub run: String,
    pub summary: String,
}

impl Trouble {
    /// Of a queue or a worker.
    pub fn new(kind: AlertKind, namespace: &str, subject: &str, summary: String) -> Trouble {
        let (namespace, subject) = (namespace.into(), subject.into());
        Trouble { kind, namespace, job: JobId(0), subject, run: String::new(), summary }
    }

    pub fn of_run(kind: AlertKind, job: JobId, run: &v1::Run) -> Trouble {
        let verb = match kind {
            AlertKind::RunFailed => "failed",
            AlertKind::RunMissed => "was missed",
            _ => "has not succeeded by its deadline",
        };
        let mut summary = format!("Run {} of job {} {verb}", run.id, run.job);
        if !run.reason.is_empty() {
            summary += &format!(": {}", shortened(&run.reason, limits::ALERT_REASON));
        }
        Trouble {
            job,
            run: run.id.clone(),
            ..Trouble::new(kind, &run.namespace, &run.job, summary)
        }
    }

    pub fn key(&self) -> AlertKey {
        AlertKey::new(self.kind, self.job, &self.subject)
    }
}

/// The alert that a run which ends so raises, and those of its job that it clears.
pub(crate) fn meaning_of(state: RunState) -> (Option<AlertKind>, &'static [AlertKind]) {
    use AlertKind::{Deadline, RunFailed, RunMissed};
    match state {
        RunState::Succeeded => (None, &[RunFailed, RunMissed, Deadline]),
        RunState::Failed => (Some(RunFailed), &[RunMissed]),
        RunState::Missed => (Some(RunMissed), &[]),
        _ => (None, &[]),
    }
}

#[derive(Default)]
pub(super) struct Noticed {
    /// Takes the place of the state's book while the journal's format has no room for one.
    pub unjournalled: AlertBook,
    /// A recent one for each namespace and queue.
    pub late_starts: BTreeMap<(String, String), (Mono, Trouble)>,
}
