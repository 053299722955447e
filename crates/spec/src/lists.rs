//! The fields that hold one item or several, and the path of each item in a job file.

use duely_proto::v1::{Action, FollowUp, JobSpec};

/// The path of the item of [`JobSpec::all_schedules`] that has this index.
pub(crate) fn schedule_field(job: &JobSpec, index: usize) -> String {
    if job.schedule.is_some() { "schedule".to_owned() } else { format!("schedules[{index}]") }
}

/// Each field that has follow-ups, with them.
pub(crate) fn follow_ups_by_field(job: &JobSpec) -> Vec<(&'static str, Vec<&FollowUp>)> {
    let mut fields: Vec<(&'static str, Vec<&FollowUp>)> = Vec::new();
    for (field, follow_up) in job.follow_ups() {
        match fields.last_mut() {
            Some((last, all)) if *last == field => all.push(follow_up),
            _ => fields.push((field, vec![follow_up])),
        }
    }
    fields
}

/// A job's follow-ups, each with its path, which has an index if the field has several.
pub(crate) fn follow_ups(job: &JobSpec) -> Vec<(String, &FollowUp)> {
    let mut paths = Vec::new();
    for (field, all) in follow_ups_by_field(job) {
        for (index, follow_up) in all.iter().enumerate() {
            let path = if all.len() == 1 { field.to_owned() } else { format!("{field}[{index}]") };
            paths.push((path, *follow_up));
        }
    }
    paths
}

/// What the job or its steps run.
pub(crate) fn actions(job: &JobSpec) -> impl Iterator<Item = &Action> {
    job.run.iter().chain(job.steps.iter().filter_map(|step| step.run.as_ref()))
}
