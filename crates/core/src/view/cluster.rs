//! Workers, queues, limits and locks.

use std::collections::BTreeMap;

use duely_proto::v1::{self, WorkerState};

use super::sources::View;
use crate::gates::{GateKey, Usage};
use crate::placement::Class;
use crate::state::{Worker, lock_of};
use crate::time::{Span, Time};
use crate::turns::Line;
use crate::workers::Session;

/// How many locks are listed.
const LOCKS: usize = 1_000;

/// The tasks of one queue and class that wait only for a worker.
pub(super) struct Backlog<'a> {
    pub queue: &'a str,
    pub class: Class,
    pub oldest: Time,
    pub tasks: u64,
}

pub(crate) fn workers(view: &View, namespace: &str) -> Vec<v1::Worker> {
    let own = view.workers.all(view.state).filter(|(it, _)| it.info.namespace == namespace);
    let mut workers: Vec<_> = own.map(|(it, session)| worker(view, it, session)).collect();
    workers.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
    workers
}

fn worker(view: &View, worker: &Worker, session: &Session) -> v1::Worker {
    let (info, is_silent) = (&*worker.info, session.is_silent(view.now.mono));
    let state = match () {
        _ if is_silent => WorkerState::Silent,
        _ if worker.draining => WorkerState::Draining,
        _ if !session.starved.is_empty() => WorkerState::Starved,
        _ => WorkerState::Ready,
    };
    let capped = |(handler, slots): (&String, &u32)| v1::HandlerSlots {
        handler: handler.clone(),
        slots: *slots,
        running: view.slots.running_of(worker, handler).count() as u32,
    };
    v1::Worker {
        name: info.name.clone(),
        id: format!("{:016x}", info.id),
        namespace: info.namespace.clone(),
        queue: info.queue.clone(),
        state: state.into(),
        slots: info.slots,
        fast_slots: info.fast_slots,
        running: worker.claims.len() as u32,
        handlers: info.handlers.clone(),
        labels: info.labels.clone(),
        clock_offset: Some(session.clock_offset.duration()),
        joined: Some(worker.joined.timestamp()),
        last_seen: Some(view.now.wall_at(session.heard).timestamp()),
        reason: if is_silent { &session.refusal } else { &session.starved }.clone(),
        version: info.version.clone(),
        direct: info.direct,
        pods_fault: session.abilities.pods_fault.clone(),
        handler_slots: session.sizes.handler_slots.iter().map(capped).collect(),
        resizable: session.sizes.is_resizable,
    }
}

pub(crate) fn queues(view: &View, namespace: &str) -> Vec<v1::Queue> {
    let oldest_wait = Some(Span::ZERO.duration());
    let blank =
        |name: &str| v1::Queue { namespace: namespace.into(), name: name.into(), ..<_>::default() };
    let mut rows = BTreeMap::new();
    for queue in view.queues.of_namespace(namespace) {
        let mut row = v1::Queue { oldest_wait, ..blank(&queue.name) };
        for (worker, session) in view.workers.of_queue(view.state, namespace, &queue.name) {
            row.running += worker.claims.len() as u64;
            row.workers += u32::from(session.is_live);
            row.slots += if session.is_live { worker.info.slots } else { 0 };
            row.free_slots +=
                view.slots.free(worker, session).all + view.slots.claimed(worker) as u32;
        }
        row.held = queue.tasks.saturating_sub(row.running);
        rows.insert(queue.name.as_str(), row);
    }
    let ready = ready_backlogs(view, namespace).map(|backlog| {
        let is_servable = view
            .workers
            .able(view.state, namespace, backlog.queue, &backlog.class)
            .next()
            .is_some();
        (backlog, is_servable)
    });
    // Tasks that were set aside for want of a worker are backlog too: it is what brings one.
    let set_aside = set_aside_backlogs(view, namespace).map(|backlog| (backlog, false));
    for (Backlog { queue, oldest, tasks, .. }, is_servable) in ready.chain(set_aside) {
        let row = rows.entry(queue).or_insert_with(|| blank(queue));
        row.backlog += tasks;
        row.unservable += if is_servable { 0 } else { tasks };
        row.held = row.held.saturating_sub(tasks);
        row.oldest_wait = Some(Span::of(row.oldest_wait).max(view.now.wall - oldest).duration());
    }
    for (name, note) in
        view.state.tenants.get(namespace).into_iter().flat_map(|it| &it.paused_queues)
    {
        let row = rows.entry(name).or_insert_with(|| blank(name));
        (row.paused, row.pause_note) = (true, note.clone());
    }
    rows.into_values().collect()
}

pub(super) fn ready_backlogs<'a>(
    view: &'a View,
    namespace: &'a str,
) -> impl Iterator<Item = Backlog<'a>> {
    view.queues.of_namespace(namespace).flat_map(|queue| {
        queue.ready.iter().filter_map(|(class, ready)| {
            let (class, tasks) = ((**class).clone(), ready.len() as u64);
            Some(Backlog { queue: &queue.name, class, oldest: ready.oldest()?, tasks })
        })
    })
}

/// The tasks and stages that are not made ready, because no worker could run them.
pub(super) fn set_aside_backlogs<'a>(
    view: &'a View,
    namespace: &'a str,
) -> impl Iterator<Item = Backlog<'a>> {
    let mut groups = BTreeMap::new();
    let mut add = |queue: &'a str, class: Class, since: Time| {
        let (oldest, tasks) = groups.entry((queue, class)).or_insert((since, 0));
        (*oldest, *tasks) = (since.min(*oldest), *tasks + 1);
    };
    for entry in view.tasks.without_worker().filter(|it| &*it.definition.namespace == namespace) {
        add(&view.queues[entry.queue].name, (*entry.class).clone(), entry.rank.since);
    }
    // In maintenance a worker would bring them no further.
    let is_open = view.state.maintenance(namespace).is_none();
    let unopened = view.runs.without_worker().iter().take_while(|_| is_open);
    for run in unopened.filter_map(|id| view.state.run_in(namespace, *id)) {
        let definition = &run.definition;
        let mut unopened =
            run.stages().filter(|(_, stage)| !stage.opened).map(|(number, _)| number);
        let lacks_worker = |number: &usize| {
            view.workers.able_for_stage(view.state, definition, *number).is_empty()
        };
        if let Some(number) = unopened.find(lacks_worker) {
            add(definition.plan(number).queue, Class::of_stage(definition, number), run.due);
        }
    }
    groups.into_iter().map(|((queue, class), (oldest, tasks))| Backlog {
        queue,
        class,
        oldest,
        tasks,
    })
}

pub(crate) fn limits(view: &View, namespace: &str) -> Vec<v1::Limit> {
    let set = view.state.tenants.get(namespace).into_iter().flat_map(|tenant| &tenant.limits);
    let blank = |name: &str, value| v1::Limit {
        name: name.into(),
        value,
        adaptive: view.state.adaptive_limit(namespace, name).map(|it| it.range),
        ..<_>::default()
    };
    let mut rows: BTreeMap<&str, v1::Limit> =
        set.map(|(name, value)| (&**name, blank(name, Some(*value)))).collect();
    for (key, usage) in view.tasks.gates().limits() {
        if let GateKey::Limit(limit) = key
            && &*limit.namespace == namespace
        {
            let holders = usage.holders.iter().filter_map(|at| view.tasks.get(*at));
            let running = holders.filter(|entry| entry.is_under_way()).count();
            let row = rows.entry(&limit.name).or_insert_with(|| blank(&limit.name, None));
            row.running = running as u32;
            row.waiting = (usage.holders.len() - running + usage.waiters.len()) as u64;
        }
    }
    rows.into_values().collect()
}

pub(crate) fn held_locks<'a>(
    view: &'a View,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a str, &'a Usage)> {
    view.tasks.gates().locks().filter_map(move |(key, usage)| match key {
        GateKey::Lock(lock) if &*lock.namespace == namespace && !usage.holders.is_empty() => {
            Some((&*lock.name, usage))
        }
        _ => None,
    })
}

pub(crate) fn locks(view: &View, namespace: &str) -> Vec<v1::Lock> {
    let mut locks: Vec<_> = held_locks(view, namespace).collect();
    locks.sort_by_key(|(_, usage)| std::cmp::Reverse(usage.waiters.len()));
    let row = |(key, usage): (&str, &Usage)| {
        let holder = view.tasks.get(*usage.holders.first()?)?;
        let attempt = view.state.attempt(holder.rank.at);
        let held = attempt.map(|attempt| lock_of(attempt, key));
        let left_pod = view.state.task(holder.rank.at).and_then(|task| task.left_pod());
        let left_with = left_pod.map(|pod| pod.fencing_token);
        Some(v1::Lock {
            key: key.into(),
            run: holder.rank.at.run.to_string(),
            job: holder.definition.spec.name.clone(),
            worker: attempt.map(|attempt| view.state.worker_name(attempt)).unwrap_or_default(),
            fencing_token: held.map(|(token, _)| token).or(left_with).unwrap_or(0),
            since: held.map(|(_, since)| since.timestamp()),
            waiting: usage.waiters.len() as u64,
        })
    };
    locks.into_iter().filter_map(row).take(LOCKS).collect()
}
