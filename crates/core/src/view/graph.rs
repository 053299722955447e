//! The jobs that need or trigger one another. This needs only the state.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::or_default;
use duely_proto::v1::{GetGraphRequest, Graph, GraphEdge, GraphJob, job_trigger};

use crate::state::State;

const MOST_JOBS: usize = 1_000;

/// The jobs have no runs yet. `None` if the request names a job that does not exist.
pub fn graph(state: &State, request: &GetGraphRequest) -> Option<Graph> {
    let namespace = or_default(&request.namespace);
    let mut edges = Vec::new();
    for spec in state.downstream_jobs(namespace).iter().map(|id| state.jobs[id].spec()) {
        let edge = |upstream: &String, same: &str| GraphEdge {
            upstream: upstream.clone(),
            downstream: spec.name.clone(),
            same: same.into(),
        };
        let same = |text: &'_ str| if text.is_empty() { "day".to_owned() } else { text.into() };
        edges.extend(spec.needs.iter().map(|need| edge(&need.job, &same(&need.same))));
        if let Some(job_trigger::Source::Job(upstream)) = spec.trigger_source() {
            edges.push(edge(upstream, ""));
        }
    }
    let mut neighbours = BTreeMap::<&str, Vec<&str>>::new();
    for GraphEdge { upstream, downstream, .. } in &edges {
        neighbours.entry(upstream).or_default().push(downstream);
        neighbours.entry(downstream).or_default().push(upstream);
    }
    let mut names = match request.job.as_str() {
        "" => Vec::from_iter(neighbours.keys().copied()),
        job => state.job_named(namespace, job).map(|_| connected(&neighbours, job))?,
    };
    let more = names.len() > MOST_JOBS;
    names.truncate(MOST_JOBS);
    let node = |name: &&str| {
        let job = state.job_named(namespace, name).map(|(_, job)| job);
        GraphJob {
            name: name.to_string(),
            timezone: job.map(|job| job.current().timezone(0).to_owned()).unwrap_or_default(),
            paused: job.is_some_and(|job| job.pause_note.is_some()),
            runs: Vec::new(),
        }
    };
    let (jobs, names) =
        (names.iter().map(node).collect(), BTreeSet::from_iter(names.iter().copied()));
    let is_shown =
        |edge: &&GraphEdge| names.contains(&*edge.upstream) && names.contains(&*edge.downstream);
    Some(Graph { jobs, edges: edges.iter().filter(is_shown).cloned().collect(), more })
}

/// The nearest first.
fn connected<'a>(neighbours: &BTreeMap<&'a str, Vec<&'a str>>, job: &'a str) -> Vec<&'a str> {
    let (mut found, mut seen, mut next) = (vec![job], BTreeSet::from([job]), 0);
    while let Some(name) = found.get(next).copied() {
        next += 1;
        found.extend(neighbours.get(name).into_iter().flatten().filter(|it| seen.insert(it)));
    }
    found
}
