//! A pipeline: its steps, and the graph that `after` draws between them.

use std::collections::BTreeMap;

use duely_proto::limits;
use duely_proto::v1::{JobSpec, Step};

use super::action::check_action;
use super::job::{check_fanout, check_placement, check_queue, check_retry};
use super::{Checked, check_long_name, check_span, require};
use crate::Invalid;
use crate::error::{clip, suggest};

pub(super) fn check_steps(job: &JobSpec) -> Checked {
    let (steps, most) = (&job.steps, limits::STEPS);
    require!(steps.len() <= most, "steps", "there are {}, and the limit is {most}", steps.len());
    let mut indexes = BTreeMap::new();
    for (index, step) in steps.iter().enumerate() {
        check_step(job, step).map_err(|invalid| invalid.within(&format!("steps[{index}]")))?;
        let is_new = indexes.insert(step.name.as_str(), index).is_none();
        require!(is_new, format!("steps[{index}].name"), "two steps are named `{}`", step.name);
    }
    let mut upstream = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for (position, name) in step.after.iter().enumerate() {
            let field = || format!("steps[{index}].after[{position}]");
            let Some(&other) = indexes.get(name.as_str()) else {
                let hint = suggest(name, indexes.keys().copied());
                return Err(Invalid::new(
                    field(),
                    format!("no step is named `{}`; {hint}", clip(name)),
                ));
            };
            require!(!upstream[index].contains(&other), field(), "`{name}` is listed twice");
            upstream[index].push(other);
        }
    }
    let Some(cycle) = find_cycle(&upstream) else { return Ok(()) };
    let names: Vec<&str> = cycle.iter().map(|&index| steps[index].name.as_str()).collect();
    let cause = format!("the steps wait for each other in a cycle: {}", names.join(" -> "));
    Err(Invalid::new(format!("steps[{}].after", cycle[0]), cause))
}

fn check_step(job: &JobSpec, step: &Step) -> Checked {
    check_long_name("name", &step.name)?;
    let run = step.run.as_ref().ok_or_else(|| Invalid::new("run", "a step needs `run`"))?;
    check_action(run).map_err(|invalid| invalid.within("run"))?;
    check_queue(&step.queue)?;
    check_fanout(step.fanout)?;
    check_span("timeout", step.timeout, 1)?;
    check_retry(step.retry)?;
    step.placement.iter().try_for_each(|placement| check_placement(job, placement, &[step.fanout]))
}

/// A cycle, with its first step repeated at the end.
fn find_cycle(upstream: &[Vec<usize>]) -> Option<Vec<usize>> {
    let mut can_run = vec![false; upstream.len()];
    while let Some(ready) = (0..upstream.len())
        .find(|&step| !can_run[step] && upstream[step].iter().all(|&other| can_run[other]))
    {
        can_run[ready] = true;
    }
    // Each step that is left waits for another that is left, so following them must come round.
    let mut path = vec![can_run.iter().position(|can_run| !can_run)?];
    loop {
        let next = *upstream[*path.last()?].iter().find(|&&other| !can_run[other])?;
        let seen = path.iter().position(|&step| step == next);
        path.push(next);
        if let Some(start) = seen {
            return Some(path.split_off(start));
        }
    }
}
