//! Jobs by their labels: found, counted, and chosen for a bulk pause.

use std::cmp::Reverse;

use duely_proto::v1::{
    BulkJobsRequest, BulkResponse, LabelGroup, ListLabelsRequest, ListLabelsResponse,
};
use duely_proto::{limits, or_default};

use super::held::HeldRuns;
use super::listings::workload_of;
use crate::command::LeftOut;
use crate::state::labels::{Labelled, Labels, job_to_pause, labels_from};
use crate::state::{Job, JobId, State};

/// How many keys, and how many values of one, are listed.
const LISTED: usize = 1_000;

/// The names of the jobs that have all of these labels, in order.
pub fn labelled_jobs(state: &State, namespace: &str, labels: &Labels) -> Vec<String> {
    let jobs = Labelled::of(state, namespace, labels).jobs(state, namespace);
    jobs.into_iter().map(|(name, _)| name.to_string()).collect()
}

/// One page of the jobs that a bulk pause or resume would change.
pub fn jobs_to_pause(state: &State, request: &BulkJobsRequest, pause: bool) -> BulkResponse {
    let namespace = or_default(&request.namespace);
    let mut names = match request.names.is_empty() {
        true => labelled_jobs(state, namespace, &request.labels),
        false => request.names.clone(),
    };
    names.sort();
    names.dedup();
    let labelled = Labelled::of(state, namespace, &request.labels);
    let (mut answer, mut left_out) = (BulkResponse::default(), LeftOut::default());
    for name in names.into_iter().filter(|name| *name >= request.page) {
        match job_to_pause(state, (namespace, &name), &labelled, pause) {
            Err(reason) => left_out.add(reason),
            Ok(_) if answer.ids.len() < limits::RUNS_A_REQUEST => answer.ids.push(name),
            Ok(_) => {
                (answer.more, answer.next_page) = (true, name);
                break;
            }
        }
    }
    BulkResponse { matched: answer.ids.len() as u64, left_out: left_out.into_messages(), ..answer }
}

pub fn list_labels(
    state: &State,
    request: &ListLabelsRequest,
    held: &HeldRuns,
) -> ListLabelsResponse {
    let namespace = or_default(&request.namespace);
    let key_from = |from: &str| Some(labels_from(state, namespace, from).next()?.0.to_owned());
    // A key with a NUL after it is the least text that follows the key.
    let keys = std::iter::successors(key_from(""), |key| key_from(&format!("{key}\0")));
    let mut answer = ListLabelsResponse { keys: keys.take(LISTED).collect(), ..<_>::default() };
    if request.key.is_empty() {
        return answer;
    }
    let mut counted = Vec::<JobId>::new();
    let labels = labels_from(state, namespace, &request.key);
    for (_, value, jobs) in labels.take_while(|(key, ..)| *key == request.key) {
        counted.extend(jobs);
        let jobs = jobs.iter().filter_map(|id| state.jobs.get(id));
        answer.groups.push(group(value, jobs.map(|job| &**job), held));
    }
    answer.values = answer.groups.len() as u64;
    answer.groups.sort_by_key(|it| Reverse((it.queued + it.running + it.waiting, it.jobs)));
    answer.groups.truncate(LISTED);
    counted.sort_unstable();
    let others = state.jobs_of(namespace).filter(|(id, _)| counted.binary_search(id).is_err());
    let others = group("", others.map(|(_, job)| &**job), held);
    answer.groups.extend((others.jobs > 0).then_some(others));
    answer
}

fn group<'a>(value: &str, jobs: impl Iterator<Item = &'a Job>, held: &HeldRuns) -> LabelGroup {
    let mut group = LabelGroup { value: value.into(), ..LabelGroup::default() };
    for job in jobs {
        group.jobs += 1;
        group.paused += u64::from(job.pause_note.is_some());
        if job.tally.pending > 0 {
            for row in held.count_as_queued(vec![workload_of(job)]) {
                group.scheduled += row.scheduled;
                group.queued += row.queued;
                group.running += row.running;
                group.waiting += row.waiting;
            }
        }
    }
    group
}
