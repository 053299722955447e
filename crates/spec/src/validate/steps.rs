//! A pipeline: its steps, and the graph that `after` draws between them.

use std::collections::BTreeMap;

use duely_proto::limits;
use duely_proto::v1::{JobSpec, Step, When};

use super::action::check_action;
use super::expression::check_step_condition;
use super::stage::{check_fanout, check_placement, check_retry, check_template};
use super::wait::check_wait;
use crate::Invalid;
use crate::error::{clip, suggest};
use crate::format::Record;
use crate::rules::{Report, check, check_count, check_long_name};

pub(super) fn check_steps(report: &mut Report, job: &JobSpec) {
    let steps = &job.steps;
    if !report.add(check_count("steps", steps.len(), limits::STEPS)) {
        return;
    }
    let mut indexes = BTreeMap::new();
    for (index, step) in steps.iter().enumerate() {
        report.within(format_args!("steps[{index}]"), |report| {
            check_step(report, job, step);
            let is_new = *indexes.entry(step.name.as_str()).or_insert(index) == index;
            let name = clip(&step.name);
            check!(report, is_new || name.is_empty(), "name", "two steps are named `{name}`");
        });
    }
    let mut upstream = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        // A longer list repeats a name or has a wrong one, among these already.
        for (position, name) in step.after.iter().enumerate().take(limits::STEPS + 1) {
            let cause = match indexes.get(name.as_str()) {
                _ if report.is_full() => return,
                Some(other) if !upstream[index].contains(other) => {
                    upstream[index].push(*other);
                    continue;
                }
                Some(_) => format!("`{}` is listed twice", clip(name)),
                None => {
                    let hint = suggest(
                        name,
                        indexes.keys().copied().filter(|it| it.len() <= limits::NAME),
                    );
                    format!("no step is named `{}`; {hint}", clip(name))
                }
            };
            report.add(Err(Invalid::new(format!("steps[{index}].after[{position}]"), cause)));
        }
    }
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.condition.is_empty()) {
        let before: Vec<&str> =
            all_before(&upstream, index).map(|other| steps[other].name.as_str()).collect();
        report.add(
            check_step_condition(job, step, &before)
                .map_err(|it| it.within(&format!("steps[{index}]"))),
        );
    }
    let Some(cycle) = find_cycle(&upstream) else { return };
    let names: Vec<&str> = cycle.iter().map(|&index| steps[index].name.as_str()).collect();
    let cause = format!("the steps wait for each other in a cycle: {}", names.join(" -> "));
    report.add(Err(Invalid::new(format!("steps[{}].after", cycle[0]), cause)));
}

fn check_step(report: &mut Report, job: &JobSpec, step: &Step) {
    report.add(check_long_name("name", &step.name));
    let are_set = [
        step.run.is_some(),
        step.sleep.is_some(),
        !step.wait_for.is_empty(),
        step.approval.is_some(),
    ];
    let given =
        Step::ONE_OF.iter().zip(are_set).filter_map(|(field, is_set)| is_set.then_some(*field));
    let choices = || Step::ONE_OF.join(", ");
    if let Some(run) = &step.run {
        report.within("run", |report| check_action(report, run));
    }
    step.check_fields(report);
    let has_when = step.when() != When::Unspecified;
    let needs_after = "needs `after`, with the steps whose outcome it goes by";
    check!(report, !has_when || !step.after.is_empty(), "when", "{needs_after}");
    match Vec::from_iter(given)[..] {
        [] => {
            let cause = format!(
                "a step needs one of {}; for an approval by any operator, write `approval: {{}}`",
                choices()
            );
            report.add(Err(Invalid::new("run", cause)));
        }
        ["run"] => check_task(report, job, step),
        [wait] => check_wait(report, step, wait),
        [first, second, ..] => {
            let cause = format!("cannot go with `{first}`; give only one of {}", choices());
            report.add(Err(Invalid::new(second, cause)));
        }
    }
}

fn check_task(report: &mut Report, job: &JobSpec, step: &Step) {
    check_fanout(report, step.fanout);
    check_retry(report, step.retry);
    report.add(check_template(job, "lock", &step.lock, &[step.fanout]));
    report.add(check_template(job, "limit", &step.limit, &[step.fanout]));
    if let Some(placement) = &step.placement {
        check_placement(report, job, placement, &[step.fanout]);
    }
}

/// The steps that this one comes after, directly or through others.
fn all_before(upstream: &[Vec<usize>], step: usize) -> impl Iterator<Item = usize> {
    let (mut is_before, mut left) = (vec![false; upstream.len()], upstream[step].clone());
    while let Some(other) = left.pop() {
        if !std::mem::replace(&mut is_before[other], true) {
            left.extend(&upstream[other]);
        }
    }
    (0..upstream.len()).filter(move |&other| is_before[other])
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
