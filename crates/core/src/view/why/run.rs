//! Why a run has not ended.

use duely_proto::RunId;
use duely_proto::v1::{Action, Explanation, Trigger};

use super::maintenance::explain_maintenance;
use super::needs::explain_needs;
use super::pods::pod_trouble;
use super::steps::explain_wait;
use super::task::{MOST_WEIGHED, explain_attempt, explain_entry};
use super::workers::{MOST_COUNTED, Waiter, ahead, explain_workers};
use crate::placement::Class;
use crate::state::{Run, Stage, TaskRef};
use crate::tasks::{Entry, Status};
use crate::tenants::SubmitRates;
use crate::view::sources::View;
use crate::words::{because, count, moment, span};

/// What a run has waited for, if it is still to expire.
pub(crate) fn explain_expiry(view: &View, id: RunId) -> Option<String> {
    let run = view.state.runs.get(&id).filter(|run| view.runs.expiry(id, run).is_some())?;
    Some(explain_run(view, id, run).sentence)
}

/// What a run waits for, if it is unfinished.
pub(crate) fn explain_lateness(view: &View, id: RunId) -> Option<String> {
    Some(explain_run(view, id, view.state.runs.get(&id)?).sentence)
}

pub(crate) fn explain_run(view: &View, id: RunId, run: &Run) -> Explanation {
    let run = &run.unpacked();
    let weight = |entry: &&Entry| match entry.status {
        Status::Running if explain_attempt(view, entry.rank.at).cause.contains("worker") => 0,
        Status::Running if pod_trouble(view, entry.rank.at).is_some() => 1,
        Status::Running => 3,
        Status::Backoff => 2,
        _ => 1,
    };
    let telling =
        view.tasks.of_run(id).take(MOST_WEIGHED).min_by_key(weight).map(|entry| entry.rank.at);
    let explanation = match (run.stopping(), telling) {
        (Some(stopping), _) => {
            let is_pod = |at: &TaskRef| {
                run.definition.plan(at.task.stage()).action.is_some_and(Action::is_pod)
            };
            match telling.filter(is_pod).map(|at| explain_task(view, at, run)) {
                Some(pod) => because(
                    "stopping",
                    format!(
                        "It was {}; waiting for its pod to go. {}",
                        stopping.reason, pod.sentence
                    ),
                    pod.advice,
                ),
                None => {
                    let attempts = count(run.running(), "attempt");
                    let sentence =
                        format!("It was {}; waiting for {attempts} to stop.", stopping.reason);
                    because("stopping", sentence, "")
                }
            }
        }
        (None, _) if run.is_early(view.now.wall) => explain_inactive(view, id, run),
        (None, Some(at)) => {
            let mut explanation = explain_task(view, at, run);
            if let Some((_, stage)) =
                view.state.stage_of(at).filter(|(_, stage)| stage.task_name(at.task) != "main")
            {
                let running = match run.running() {
                    0 => String::new(),
                    tasks => format!("{} running. ", count(tasks, "task")),
                };
                explanation.sentence =
                    format!("{running}Task {}: {}", stage.task_name(at.task), explanation.sentence);
            }
            explanation
        }
        (None, None) if view.tasks.is_taking_up() && run.stages().any(|(_, it)| has_queued(it)) => {
            explain_takeover()
        }
        (None, None) => {
            let unopened = (run.stages())
                .filter(|(_, stage)| !stage.opened)
                .map(|(number, _)| explain_stage(view, id, run, number));
            let tasks = run.progress.iter().flat_map(|progress| progress.open_tasks());
            let mut waits = tasks.filter_map(|(task, _)| {
                explain_wait(view.now.wall, TaskRef { run: id, task }, run)
            });
            (unopened.chain(waits.next()))
                .min_by_key(|explanation| explanation.cause == "upstream")
                .unwrap_or_else(|| explain_inactive(view, id, run))
        }
    };
    let sentence = match run.undoing().filter(|_| run.stopping().is_none()) {
        Some(undoing) => {
            format!(
                "It was {}, and gets to undo its work. {}",
                undoing.reason, explanation.sentence
            )
        }
        None => explanation.sentence,
    };
    Explanation { run: id.to_string(), sentence, ..explanation }
}

fn has_queued(stage: &Stage) -> bool {
    stage.unfinished() > stage.suspended
}

fn explain_takeover() -> Explanation {
    let sentence = "A new leader is taking up the backlog in order, and has yet to come to it.";
    because("dispatching", sentence.into(), "Ask again in a few seconds.")
}

/// A run that has not been activated.
fn explain_inactive(view: &View, id: RunId, run: &Run) -> Explanation {
    let collection = run.extras().collection.filter(|it| it.open && run.due > view.now.wall);
    if let Some(collection) = collection {
        let key = if collection.key.is_empty() {
            String::new()
        } else {
            format!(" for key {}", collection.key)
        };
        let (events, due) = (count(collection.events, "event"), moment(run.due));
        let sentence =
            format!("It collects events{key}, has {events}, and as of now is due at {due}.");
        return because("collecting", sentence, "");
    } else if let Some(why) = explain_needs(view, id, run, |id, run| explain_run(view, id, run)) {
        return why;
    } else if run.due > view.now.wall {
        return because(
            "not_due",
            format!("It is due at {}, in {}.", moment(run.due), span(run.due - view.now.wall)),
            "",
        );
    }
    let namespace = &run.definition.namespace;
    if let Some(slowed) = view.runs.rates().slowed(namespace).filter(|it| it.contains(&id)) {
        let rate = SubmitRates::rate(view.state, namespace);
        let ahead = ahead(slowed.range(..id).take(MOST_COUNTED).count());
        return because(
            "quota",
            format!("Namespace {namespace}'s quota lets {rate} submissions go in a second{ahead}."),
            format!(
                "Wait, or raise it with `duely namespace set {namespace} --max-submit-rate N`."
            ),
        );
    }
    if let Some(runs) = view.runs.chains().put_off_with(run.definition.job, id) {
        return because(
            "dispatching",
            format!(
                "Other runs have started {} of its job, which go on in turn.",
                count(runs, "run")
            ),
            "If their number keeps growing, look for a cycle of follow-ups.",
        );
    }
    let job = view.state.jobs.get(&run.definition.job);
    let earlier = job.and_then(|job| match run.trigger {
        Trigger::Backfill => job.tally.backfills.get_min().or(job.tally.active.get_min()),
        _ => job.tally.active.get_min().or(job.tally.backfills.get_min()),
    });
    let rule = match run.trigger {
        _ if run.definition.spec.stateful || job.is_some_and(|job| job.spec().stateful) => {
            "the job is stateful, so its runs never overlap"
        }
        Trigger::Backfill => "the backfill is paced",
        _ => "the job's runs do not overlap",
    };
    match earlier {
        Some(earlier) => because(
            "overlap",
            format!("It waits for run {earlier} to finish: {rule}."),
            format!("See `duely why {earlier}`."),
        ),
        None => because("dispatching", "It has just fallen due.".into(), ""),
    }
}

/// A stage that has not been opened.
fn explain_stage(view: &View, id: RunId, run: &Run, number: usize) -> Explanation {
    let Some(progress) = &run.progress else { return explain_inactive(view, id, run) };
    let (definition, plan) = (&run.definition, run.definition.plan(number));
    let is_pending = |step: &&String| !progress.has_succeeded(definition, step);
    let pending: Vec<&str> = plan.after.iter().filter(is_pending).map(String::as_str).collect();
    if progress.is_reached(definition, number) {
        if let Some(why) = explain_maintenance(view.state, &definition.namespace) {
            return why;
        }
        return explain_workers(
            view,
            &definition.namespace,
            plan.queue,
            &Class::of_stage(definition, number),
            Waiter::Backlog(1),
        );
    }
    because("upstream", format!("It waits for the upstream step {}.", pending.join(" and ")), "")
}

pub(crate) fn explain_task(view: &View, at: TaskRef, run: &Run) -> Explanation {
    if let Some(explanation) = explain_wait(view.now.wall, at, run) {
        return explanation;
    } else if run.progress.is_some() && run.stopping().is_none() && run.is_early(view.now.wall) {
        return explain_inactive(view, at.run, run);
    }
    match (run.progress.as_ref().and_then(|it| it.stage_of(at.task)), view.tasks.get(at)) {
        (None, _) => explain_stage(view, at.run, run, at.task.stage()),
        (_, None) if view.tasks.is_taking_up() => explain_takeover(),
        (_, None) => because("dispatching", "It waits behind the run's earlier tasks.".into(), ""),
        (_, Some(entry)) => explain_entry(view, entry),
    }
}
