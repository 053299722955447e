//! The things that a job names, so that each can be traced back to its jobs without reading them
//! all.

use duely_proto::or_default;
use duely_proto::v1::{JobSpec, StepKind, follow_up, job_trigger};

use super::ids::Name;

/// Something that the current version of a job names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    Queue(Name),
    /// A shared limit, before its placeholders are filled in.
    Limit(Name),
    Calendar(Name),
    /// A job that follows it up.
    Job(Name),
    /// A job that it needs.
    Need(Name),
    /// A job whose success triggers it.
    Success(Name),
    /// The name that it was renamed from.
    Former(Name),
    Event(Name),
    /// Any Kafka topic.
    Topic,
    /// Any webhook.
    Webhook,
    /// A key and its value.
    Label(Name, Name),
}

impl Use {
    pub fn all_of(spec: &JobSpec) -> Vec<Use> {
        let named = |name: &str| (!name.is_empty()).then(|| Name::from(name));
        let job_queue = || Name::from(or_default(&spec.queue));
        let tasks = spec.steps.iter().filter(|step| step.kind() == StepKind::Task);
        let steps = tasks.map(|step| named(&step.queue).unwrap_or_else(job_queue));
        let mut uses: Vec<Use> = steps.map(Use::Queue).collect();
        uses.extend(spec.steps.is_empty().then(job_queue).map(Use::Queue));
        let limits = spec.steps.iter().map(|step| &step.limit).chain([&spec.limit]);
        uses.extend(limits.filter_map(|limit| named(limit)).map(Use::Limit));
        uses.extend(
            spec.all_schedules().iter().filter_map(|it| named(&it.calendar)).map(Use::Calendar),
        );
        uses.extend(spec.follow_ups().filter_map(|(_, follow_up)| match &follow_up.kind {
            Some(follow_up::Kind::Job(name)) => named(name).map(Use::Job),
            _ => Some(Use::Queue(named(&follow_up.queue).unwrap_or_else(job_queue))),
        }));
        uses.extend(named(&spec.renamed_from).map(Use::Former));
        uses.extend(spec.needs.iter().filter_map(|need| named(&need.job)).map(Use::Need));
        uses.extend(spec.trigger_source().and_then(|source| match source {
            job_trigger::Source::Event(name) => named(name).map(Use::Event),
            job_trigger::Source::Job(name) => named(name).map(Use::Success),
            job_trigger::Source::Kafka(_) => Some(Use::Topic),
            job_trigger::Source::Webhook(_) => Some(Use::Webhook),
        }));
        uses.extend(spec.labels.iter().map(|(key, value)| Use::label(key, value)));
        uses
    }

    pub fn label(key: &str, value: &str) -> Use {
        Use::Label(key.into(), value.into())
    }
}

/// The jobs that this one needs or is triggered by, each with its field's name.
pub(crate) fn upstream_jobs(spec: &JobSpec) -> impl Iterator<Item = (&'static str, &str)> {
    let trigger = match spec.trigger_source() {
        Some(job_trigger::Source::Job(name)) => Some(("trigger.job", name.as_str())),
        _ => None,
    };
    spec.needs.iter().map(|need| ("needs", need.job.as_str())).chain(trigger)
}
