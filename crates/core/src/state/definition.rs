//! One version of a job, and what it asks of each stage of a run.

use std::sync::{Arc, OnceLock};

use duely_proto::store::StoredVersion;
use duely_proto::v1::{
    Action, Fanout, JobSpec, JobVersion, Lane, Mode, Placement, Retry, Step, StepKind, When,
    action, schedule,
};
use duely_proto::{NOOP_HANDLER, or_default};

use super::ids::{JobId, Name};
use crate::ahead::Prospect;
use crate::conditions::Expressions;
use crate::time::{Span, Time};

#[derive(Debug)]
pub(crate) struct Definition {
    pub job: JobId,
    pub namespace: Name,
    pub version: u32,
    pub author: String,
    pub time: Time,
    /// Empty unless the job has been renamed.
    pub first_name: Box<str>,
    /// Boxed, because its version's weak pointer keeps the rest allocated.
    pub spec: Box<JobSpec>,
    prospect: OnceLock<Prospect>,
    expressions: OnceLock<Box<Expressions>>,
}

impl PartialEq for Definition {
    fn eq(&self, other: &Definition) -> bool {
        (self.job, &self.namespace, self.version, &self.author, self.time, &self.spec)
            == (other.job, &other.namespace, other.version, &other.author, other.time, &other.spec)
    }
}

/// A step with the job's values filled in, or the whole of a job without steps.
pub(crate) struct Plan<'a> {
    pub name: &'a str,
    pub kind: StepKind,
    pub action: Option<&'a Action>,
    pub after: &'a [String],
    pub when: When,
    pub queue: &'a str,
    /// Never unspecified.
    pub mode: Mode,
    pub fanout: Fanout,
    /// Zero for none.
    pub timeout: Span,
    pub stall_timeout: Option<Span>,
    pub retry: Retry,
    /// Templates; empty for none.
    pub lock: &'a str,
    pub limit: &'a str,
    pub placement: Option<&'a Placement>,
}

impl<'a> Plan<'a> {
    /// Whether its handler is a user's function, which may use steps.
    pub fn runs_code(&self) -> bool {
        let action = self.action.and_then(|action| action.kind.as_ref());
        matches!(action, Some(action::Kind::Handler(name)) if name != NOOP_HANDLER)
    }

    /// Its lock, its limit and its placement's key, each with its field's name.
    pub fn templates(&self) -> [(&'static str, &'a str); 3] {
        let hash = self.placement.map_or("", |placement| &placement.hash);
        [("lock", self.lock), ("limit", self.limit), ("placement.hash", hash)]
    }
}

impl Definition {
    pub fn new(job: JobId, namespace: Name, version: JobVersion) -> Arc<Definition> {
        Arc::new(Definition {
            job,
            namespace,
            version: version.version,
            author: version.author,
            time: Time::of(version.time),
            first_name: version.first_name.into(),
            spec: Box::new(version.spec.unwrap_or_default()),
            prospect: OnceLock::new(),
            expressions: OnceLock::new(),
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
            time: Some(self.time.timestamp()),
            diff: String::new(),
            first_name: self.first_name.to_string(),
        }
    }

    pub fn is_fast(&self) -> bool {
        self.spec.lane() == Lane::Fast
    }

    /// What its runs are known to need at their due time.
    pub fn prospect(&self) -> Prospect {
        *self.prospect.get_or_init(|| match &*self.spec {
            spec if *spec == plain_part(spec) => Prospect::Plain,
            spec if *spec == gated_part(spec) => Prospect::Gated,
            _ => Prospect::Unknown,
        })
    }

    pub fn expressions(&self) -> &Expressions {
        self.expressions.get_or_init(|| {
            let trigger = self.spec.trigger.iter();
            let of_trigger = trigger.flat_map(|it| it.params.values().chain([&it.condition]));
            let of_steps = self.spec.steps.iter().map(|step| &step.condition);
            Box::new(Expressions::read(of_trigger.chain(of_steps)))
        })
    }

    /// Whether any of its steps has an `if` or a `when`.
    pub fn has_branches(&self) -> bool {
        let is_plain = |step: &Step| matches!(step.when(), When::Unspecified | When::Succeeded);
        self.spec.steps.iter().any(|step| !step.condition.is_empty() || !is_plain(step))
    }

    /// How long after each instant of this schedule its run is due.
    pub fn jitter(&self, schedule: usize) -> Span {
        match Span::of(self.spec.all_schedules().get(schedule).and_then(|it| it.jitter)) {
            Span::ZERO => Span::ZERO,
            most => Span(duely_spec::jitter(&self.namespace, self.jitter_name(), most.0)),
        }
    }

    /// A rename must not move the job's runs.
    fn jitter_name(&self) -> &str {
        if self.first_name.is_empty() { &self.spec.name } else { &self.first_name }
    }

    /// Empty for UTC.
    pub fn timezone(&self, schedule: usize) -> &str {
        self.spec.all_schedules().get(schedule).map_or("", |schedule| &schedule.timezone)
    }

    /// The period of an `after_last` schedule.
    pub fn after_last(&self) -> Option<Span> {
        match self.spec.schedule.as_ref()?.kind.as_ref()? {
            schedule::Kind::AfterLast(period) => Some(Span::of(*period)),
            _ => None,
        }
    }

    pub fn lost_after(&self) -> Span {
        Span(self.spec.lost_after_us())
    }

    pub fn stages(&self) -> usize {
        self.spec.steps.len().max(1)
    }

    pub fn stage_named(&self, name: &str) -> Option<usize> {
        self.spec.steps.iter().position(|step| step.name == name)
    }

    pub fn plan<'a>(&'a self, stage: usize) -> Plan<'a> {
        let (spec, step) = (&self.spec, self.spec.steps.get(stage));
        let fanout = step.map_or(spec.fanout, |step| step.fanout).unwrap_or_default();
        let text = |of_step: fn(&Step) -> &str, of_job: &'a str| {
            step.map(of_step).filter(|own| !own.is_empty()).unwrap_or(of_job)
        };
        Plan {
            name: step.map_or("", |step| &step.name),
            action: step.map_or(spec.run.as_ref(), |step| step.run.as_ref()),
            after: step.map_or(&[], |step| &step.after),
            queue: or_default(text(|step| &step.queue, &spec.queue)),
            when: step.map(Step::when).unwrap_or_default(),
            kind: step.map_or(StepKind::Task, Step::kind),
            lock: text(|step| &step.lock, &spec.lock),
            limit: text(|step| &step.limit, &spec.limit),
            stall_timeout: step
                .and_then(|it| it.stall_timeout)
                .or(spec.stall_timeout)
                .map(Span::of),
            mode: if fanout.mode() == Mode::Unspecified { Mode::Single } else { fanout.mode() },
            fanout,
            timeout: Span::of(step.and_then(|step| step.timeout).or(spec.timeout)),
            retry: step.and_then(|step| step.retry).or(spec.retry).unwrap_or_default(),
            placement: (step.and_then(|step| step.placement.as_ref()))
                .or(spec.placement.as_deref())
                .filter(|placement| **placement != Placement::default()),
        }
    }
}

/// The job with only those fields that are known never to keep a due task from starting. A job that
/// sets any other field is not plain, so a field that is added later is safe by default.
fn plain_part(spec: &JobSpec) -> JobSpec {
    let spec = spec.clone();
    // A number of shards that follows from the workers is known only at the due time.
    let is_counted = |fanout: &Fanout| match fanout.mode() {
        Mode::Sharded => fanout.shards > 0,
        mode => matches!(mode, Mode::Single | Mode::Unspecified),
    };
    JobSpec {
        name: spec.name,
        description: spec.description,
        renamed_from: spec.renamed_from,
        labels: spec.labels,
        schedule: spec.schedule,
        run: spec.run,
        params: spec.params,
        required_params: spec.required_params,
        secrets: spec.secrets,
        queue: spec.queue,
        lane: spec.lane,
        priority: spec.priority,
        fanout: spec.fanout.filter(is_counted),
        placement: spec.placement.filter(|placement| **placement == Placement::default()),
        timeout: spec.timeout,
        stall_timeout: spec.stall_timeout,
        lost_after: spec.lost_after,
        memory: spec.memory,
        expires: spec.expires,
        retry: spec.retry,
        overlap: spec.overlap,
        misfire: spec.misfire,
        misfire_after: spec.misfire_after,
        on_success: spec.on_success,
        on_failure: spec.on_failure,
        on_finish: spec.on_finish,
        more_on_success: spec.more_on_success,
        more_on_failure: spec.more_on_failure,
        more_on_finish: spec.more_on_finish,
        deadline: spec.deadline,
        on_late: spec.on_late,
        fair: spec.fair,
        ..JobSpec::default()
    }
}

/// The same, with the gates that can be passed ahead.
fn gated_part(spec: &JobSpec) -> JobSpec {
    JobSpec {
        lock: spec.lock.clone(),
        lock_timeout: spec.lock_timeout,
        limit: spec.limit.clone(),
        concurrency: spec.concurrency,
        concurrency_key: spec.concurrency_key.clone(),
        rate: spec.rate,
        rate_key: spec.rate_key.clone(),
        ..plain_part(spec)
    }
}

#[cfg(test)]
impl Definition {
    /// The one job of a job file.
    pub fn parse(job: u32, yaml: &str) -> Arc<Definition> {
        let spec = duely_spec::parse("job.yaml", yaml.as_bytes()).unwrap().jobs.pop();
        Definition::new(JobId(job), "default".into(), JobVersion { spec, ..<_>::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_plain_only_if_all_that_it_sets_is_known_to_be() {
        let prospect = |fields: &str| {
            Definition::parse(1, &format!("{{name: a, run: {{handler: h}}, {fields}}}")).prospect()
        };
        for fields in ["priority: 3", "timeout: 1m", "lane: fast", "schedule: {every: 1s}"] {
            assert_eq!(prospect(fields), Prospect::Plain, "{fields}");
        }
        assert_eq!(prospect("mode: sharded, shards: 2"), Prospect::Plain);
        for fields in ["lock: l", "limit: l", "concurrency: 1", "rate: 1/s"] {
            assert_eq!(prospect(fields), Prospect::Gated, "{fields}");
        }
        for fields in [
            "mode: sharded",
            "per_worker: 1",
            "stateful: true",
            "mode: broadcast",
            "placement: {worker: w}",
        ] {
            assert_eq!(prospect(fields), Prospect::Unknown, "{fields}");
        }
    }
}
