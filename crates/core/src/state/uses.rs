//! The things that a job names, so that each can be traced back to its jobs without reading them
//! all.

use duely_proto::or_default;
use duely_proto::v1::{FollowUp, JobSpec, StepKind, follow_up};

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
        uses.extend(spec.schedule.iter().filter_map(|it| named(&it.calendar)).map(Use::Calendar));
        uses.extend(follow_ups(spec).filter_map(|(_, follow_up)| match &follow_up.kind {
            Some(follow_up::Kind::Job(name)) => named(name).map(Use::Job),
            _ => Some(Use::Queue(named(&follow_up.queue).unwrap_or_else(job_queue))),
        }));
        uses
    }
}

/// A job's follow-ups, each with its field's name.
pub(crate) fn follow_ups(spec: &JobSpec) -> impl Iterator<Item = (&'static str, &FollowUp)> {
    [
        ("on_success", &spec.on_success),
        ("on_failure", &spec.on_failure),
        ("on_finish", &spec.on_finish),
    ]
    .into_iter()
    .filter_map(|(field, follow_up)| Some((field, follow_up.as_deref()?)))
}
