//! Why no worker has taken a task that waits for nothing else.

use duely_proto::handler_slots::short_name;
use duely_proto::v1::Explanation;
use duely_proto::{NOOP_HANDLER, POD_ACTION};

use super::pods::no_worker_for_pods;
use crate::placement::Class;
use crate::tasks::Entry;
use crate::view::sources::View;
use crate::words::{because, count, span};

/// How far the tasks or runs ahead of one are counted.
pub(super) const MOST_COUNTED: usize = 10_000;

/// The end of a sentence on a wait.
pub(super) fn ahead(number: usize) -> String {
    match number {
        0 => ", and it is next".into(),
        1 => ", and 1 is ahead of it".into(),
        MOST_COUNTED.. => format!(", and {MOST_COUNTED} or more are ahead of it"),
        _ => format!(", and {number} are ahead of it"),
    }
}

/// What waits for a worker.
#[derive(Clone, Copy)]
pub(crate) enum Waiter<'a> {
    Task(&'a Entry),
    /// This many tasks of one class.
    Backlog(usize),
}

pub(super) fn shut_out(worker: &str, refusal: &str) -> Explanation {
    because(
        "worker_refused",
        format!("Worker {worker} is shut out: {refusal}."),
        "Give it a new token, from `duely token create NAME --role worker`, and restart it \
         unless it reads a token file.",
    )
}

pub(crate) fn explain_workers(
    view: &View,
    namespace: &str,
    queue: &str,
    class: &Class,
    waiter: Waiter,
) -> Explanation {
    let all: Vec<_> = view.workers.live(view.state, namespace, queue).collect();
    let able: Vec<_> =
        all.iter().filter(|(it, session)| class.admits(&it.info, &session.abilities)).collect();
    let heard: Vec<_> =
        able.iter().filter(|(_, session)| !session.is_silent(view.now.mono)).collect();
    let (job, before) = match waiter {
        Waiter::Backlog(tasks) => (None, tasks.saturating_sub(1)),
        Waiter::Task(entry) => {
            let (job, ready) = (entry.definition.job, view.queues[entry.queue].ready.get(class));
            (
                Some(job),
                ready.map_or(0, |ready| ready.ahead_of(&entry.turn, entry.rank, MOST_COUNTED)),
            )
        }
    };
    // A slot that has just come free goes to a task that is ahead.
    let (mut room, mut room_under_caps, mut capped) = (0, 0, None);
    for (it, session) in heard.iter().copied() {
        let free = view.slots.free(it, session).of(class) as usize + view.slots.claimed(it);
        let allowed = free.min(view.slots.under_cap(it, session, class) as usize);
        (room, room_under_caps) = (room + free, room_under_caps + allowed);
        let cap = session.sizes.handler_slots.get(&class.capability).filter(|_| allowed < free);
        capped = capped.or(cap.map(|cap| (&it.info.name, cap)));
    }
    let at_cap = capped.filter(|_| room_under_caps <= before);
    let handler = class.capability.strip_prefix("handler:").filter(|name| *name != NOOP_HANDLER);
    let of_any_format = Class { format: 0, ..class.clone() };
    let is_offered = all.iter().any(|(it, _)| it.info.handlers.contains(&class.capability));
    let but_for_fault = (all.iter())
        .find(|(it, session)| able.is_empty() && class.would_admit(&it.info, &session.abilities))
        .map(|(worker, session)| (&*worker.info.name, &*session.abilities.pods_fault));
    if class.capability == POD_ACTION && (!is_offered || but_for_fault.is_some()) {
        no_worker_for_pods(queue, but_for_fault)
    } else if let Some(name) = handler.filter(|_| all.is_empty()) {
        because(
            "no_worker",
            format!("There is no worker for queue {queue}. It needs one with the handler {name}."),
            format!(
                "Start a worker that registers it, for queue {queue} of namespace {namespace}."
            ),
        )
    } else if all.is_empty() {
        let start =
            format!("Start one with `duely-worker --namespace {namespace} --queue {queue}`.");
        because("no_worker", format!("There is no worker for queue {queue}."), start)
    } else if !is_offered {
        let (what, advice) = match class.capability.strip_prefix("handler:") {
            Some(name) => (format!("the handler {name}"), "Start a worker that registers it."),
            None => (
                format!("the {} handler", class.capability),
                "Start a worker with `--allow-shell`.",
            ),
        };
        because("no_handler", format!("No worker of queue {queue} has {what}."), advice)
    } else if !all.iter().any(|(it, session)| class.is_handled_by(&it.info, &session.abilities)) {
        let secrets = class.secrets.join(", ");
        because(
            "no_handler",
            format!("No worker of queue {queue} with its handler offers the secrets {secrets}."),
            "Offer them with the worker's `--secret` or `--secrets-dir`.",
        )
    } else if able.is_empty()
        && all.iter().any(|(it, session)| of_any_format.admits(&it.info, &session.abilities))
    {
        because(
            "old_worker",
            format!(
                "It has steps or a large input, and the workers of queue {queue} that could run it are too old for those."
            ),
            "Upgrade them.",
        )
    } else if able.is_empty() {
        let labels: Vec<String> =
            class.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let wanted = match () {
            _ if class.worker.is_some() => {
                format!("is named {}", class.worker.as_deref().unwrap_or_default())
            }
            _ if !labels.is_empty() => format!("has the labels {}", labels.join(", ")),
            _ => "has a slot outside the fast lane".into(),
        };
        because(
            "placement",
            format!("No worker of queue {queue} that can run it {wanted}."),
            "Start such a worker, or change the job's `placement`.",
        )
    } else if let Some((worker, session)) =
        able.iter().find(|(_, session)| heard.is_empty() && !session.refusal.is_empty())
    {
        shut_out(&worker.info.name, &session.refusal)
    } else if heard.is_empty() {
        let (worker, session) = able[0];
        because(
            "silent_worker",
            format!(
                "Worker {}, which would run it, has been silent for {}.",
                worker.info.name,
                span(view.now.mono - session.heard)
            ),
            "See its log: it may be down, cut off, or refused for its token.",
        )
    } else if heard.iter().all(|(_, session)| !session.starved.is_empty()) {
        let (worker, session) = heard[0];
        because(
            "worker_starved",
            format!("Worker {} claims nothing: {}.", worker.info.name, session.starved),
            "Free its memory or disk, or add workers.",
        )
    } else if let Some((worker, cap)) = at_cap {
        let name = short_name(&class.capability);
        because(
            "handler_slots",
            format!(
                "Each worker that has a slot for it is at its cap for {name}: worker {worker} runs \
                 {cap} at a time{}.",
                if job.is_some() { ahead(before) } else { String::new() }
            ),
            "Add workers, or raise their `--handler-slots`.",
        )
    } else if room <= before {
        let slots =
            count(heard.iter().map(|(worker, _)| worker.claims.len()).sum::<usize>(), "task");
        let sentence = format!(
            "All slots of queue {queue} that it could use are full: {slots} running on {}{}.",
            count(heard.len(), "worker"),
            if job.is_some() { ahead(before) } else { String::new() }
        );
        because(
            "slots_full",
            sentence,
            "Add workers or raise `--slots`; `duely runs --state running` shows what fills them.",
        )
    } else if job
        .filter(|_| !matches!(waiter, Waiter::Task(entry) if entry.awaits_adoption()))
        .is_some_and(|job| heard.iter().all(|(worker, _)| view.slots.is_at_per_worker(worker, job)))
    {
        because(
            "per_worker",
            "Each worker that can run it is at the job's per_worker limit.".into(),
            "Add workers, or raise `per_worker`.",
        )
    } else {
        because("dispatching", "It has been offered, and a worker has room for it.".into(), "")
    }
}
