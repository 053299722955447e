//! Refusing jobs that would wait for one another, or start one another, in a circle.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::v1::JobSpec;

use crate::refusal::Refusal;
use crate::state::{State, upstream_jobs};

/// `given` take the place of the stored jobs of their names.
pub(super) fn check_cycles(
    state: &State,
    namespace: &str,
    given: &[JobSpec],
) -> Result<(), Refusal> {
    let starts = Vec::from_iter(given.iter().filter(|spec| upstream_jobs(spec).next().is_some()));
    if starts.is_empty() {
        return Ok(());
    }
    let given = BTreeMap::from_iter(given.iter().map(|spec| (spec.name.as_str(), spec)));
    let names = |spec: &JobSpec| Vec::from_iter(upstream_jobs(spec).map(|(_, it)| it.to_owned()));
    let upstream = |name: &str| match given.get(name) {
        Some(spec) => names(spec),
        None => {
            state.job_named(namespace, name).map(|(_, job)| names(&job.spec())).unwrap_or_default()
        }
    };
    let (mut cleared, mut on_path) = (BTreeSet::new(), BTreeSet::new());
    for start in starts {
        // Each job on the way, with those of its upstream jobs that are still to be looked at.
        let mut path = vec![(start.name.clone(), upstream(&start.name))];
        on_path.insert(start.name.clone());
        while let Some((name, rest)) = path.last_mut() {
            match rest.pop() {
                Some(next) if on_path.contains(&next) => return Err(refusal(&path, &next)),
                Some(next) if cleared.contains(&next) => {}
                Some(next) => {
                    on_path.insert(next.clone());
                    path.push((next.clone(), upstream(&next)));
                }
                None => {
                    on_path.remove(name);
                    cleared.extend(path.pop().map(|(name, _)| name));
                }
            }
        }
    }
    Ok(())
}

fn refusal(path: &[(String, Vec<String>)], again: &str) -> Refusal {
    let circle = path.iter().map(|(name, _)| name.as_str()).skip_while(|name| *name != again);
    let circle = Vec::from_iter(circle.chain([again])).join(", which comes after ");
    Refusal::invalid(format!("job {again:?}: needs: there would be a cycle: {circle}"))
}
