//! Looking at the masters from outside, and demanding that all work ends once the faults have.

use std::collections::BTreeMap;
use std::fmt::Debug;

use duely_core::{
    Command, Leader, Now, finished_steps, finished_tasks, graph, list_approvals, list_steps,
};
use duely_ledger::Load;
use duely_proto::store::snapshot_entry::Kind as Entry;
use duely_proto::time::SECOND;
use duely_proto::{RunId, formats, v1};

use crate::clients::request;
use crate::events::requests::set_key_limit;
use crate::oracle::{Blockers, replies, waits};
use crate::workflows::answers;
use crate::workload::{self, pause, set_limit};
use crate::world::{Member, NAMESPACES, Partition, World};
use crate::{deploys, isolation, snapshots, upkeep, worker};

/// How long a healed partition may go with no attempt starting and no run ending.
const MOST_IDLE: i64 = 45 * SECOND;
/// How long after the last run has ended the workers may hold or owe anything.
const MOST_CLEAN_UP: i64 = 15 * SECOND;
/// A fault's late effects, such as a barrier that lands late, are over this long after the healing.
const LAST_EFFECT: i64 = 7 * SECOND;
/// How long a run may be "dispatching" after that, while nothing else starts.
const MOST_DISPATCHING: i64 = 2 * SECOND;

/// How long the runs that wait for needs are left after that, for the checks to see them.
const NEEDS_KEPT: i64 = 4 * SECOND;

/// How far a partition is from the end of the simulation.
#[derive(Default)]
pub struct Progress {
    /// All its work has ended, and nothing is left over.
    pub is_done: bool,
    /// When the outage that follows the faults ends, if there is one.
    outage_ends: i64,
    /// Since when each run has had no better reason to wait than that it is on its way.
    dispatching: BTreeMap<RunId, i64>,
}

type Reasons = Vec<(RunId, v1::Explanation)>;

/// Calls every view, and gives each unfinished run's explanation.
pub fn call_views(leader: &Leader, namespace: &str, now: Now) -> Reasons {
    let state = leader.state();
    leader.workers(namespace, now);
    leader.queues(namespace, now);
    leader.limits(namespace);
    leader.locks(namespace);
    leader.findings(namespace, now);
    leader.alerts(namespace);
    leader.alert_routes(namespace);
    state.calendars(namespace);
    state.workload(namespace, 10);
    state.running_attempts(namespace);
    list_approvals(
        state,
        &v1::ListApprovalsRequest { namespace: namespace.into(), ..<_>::default() },
    );
    let request = v1::ListJobsRequest { namespace: namespace.into(), ..<_>::default() };
    for job in state.list_jobs(&request, now.wall).jobs {
        let why = leader.why(namespace, &job.name, now).unwrap_or_default();
        check!(!why.sentence.is_empty(), "explained", "job {} has no explanation", job.name);
        leader.keys(namespace, &job.name);
    }
    graph(state, &v1::GetGraphRequest { namespace: namespace.into(), ..<_>::default() });
    let runs = state.find_runs(namespace, &<_>::default(), RunId::MAX, 10_000, now.wall);
    let explain = |id: RunId| {
        let request = v1::ListTasksRequest {
            namespace: namespace.into(),
            id: id.to_string(),
            ..<_>::default()
        };
        let steps = v1::ListStepsRequest {
            namespace: namespace.into(),
            id: id.to_string(),
            ..<_>::default()
        };
        let is_shown = leader.run(namespace, id, now).is_some()
            && leader.tasks(&request, now).is_some()
            && list_steps(state, &steps).is_some();
        let why = leader.why(namespace, &request.id, now).unwrap_or_default();
        check!(
            is_shown && !why.cause.is_empty() && !why.sentence.is_empty(),
            "explained",
            "{id} has no explanation"
        );
        (id, why)
    };
    runs.into_iter().map(explain).collect()
}

pub fn is_over(world: &World) -> bool {
    world.scenario.outage_of.is_none() && are_all_done(world)
}

fn are_all_done(world: &World) -> bool {
    world.partitions.iter().all(|partition| partition.progress.is_done)
}

pub fn check_regularly(world: &mut World) {
    let (least, most) = if world.is_faulty() { (0, 2_000) } else { (300, 900) };
    let pause = world.rng.millis(least, most);
    world.after(pause, check_regularly);
    world.cuts.retain(|cut| cut.until > world.now - crate::standby::AFTERMATH);
    for partition in 0..world.partitions.len() {
        let reasons = check_masters(world, partition);
        if reasons.iter().any(|(_, why)| why.sentence.contains("taking up the backlog")) {
            world.count("backlogs seen half taken up");
        }
        if world.now >= healed_at(world, partition) && !world.partitions[partition].progress.is_done
        {
            let leader = settled_leader(world, partition);
            leader.into_iter().for_each(|leader| unblock_work(world, leader, &reasons));
            demand_progress(world, partition, leader, &reasons);
        }
    }
    if are_all_done(world) {
        isolation::check_run_ids(world);
        if is_steady(world)
            && let Some(down) = world.scenario.outage_of.take()
        {
            let outage_ends = isolation::begin_outage(world, down);
            for partition in &mut world.partitions {
                partition.progress = Progress { outage_ends, ..Progress::default() };
            }
        }
    }
}

/// Whether no fault has anything more in store, so that an outage would be all that is wrong.
fn is_steady(world: &World) -> bool {
    let is_sound = |partition| {
        let has_hole = world.replicas(partition).any(|(_, replica)| replica.node.hole().is_some());
        !has_hole && settled_leader(world, partition).is_some()
    };
    world.now > world.scenario.heals_at + LAST_EFFECT
        && world.masters.len() == world.scenario.masters
        && (0..world.partitions.len()).all(is_sound)
}

fn healed_at(world: &World, partition: usize) -> i64 {
    world.scenario.heals_at.max(world.partitions[partition].progress.outage_ends)
}

/// Checks each standby's state and each leader's views. Gives why the unfinished runs wait.
fn check_masters(world: &World, partition: usize) -> Reasons {
    let (oracle, mut reasons) = (&world.partitions[partition].oracle, Vec::new());
    for (member, replica) in world.replicas(partition) {
        let (node, offset) = (&replica.node, replica.node.position().offset);
        match node.leader() {
            Some(leader) => {
                let (namespace, now) = (NAMESPACES[partition], world.clocks(member.pid));
                reasons = call_views(leader, namespace, now);
                check_waits_hold_nothing(leader, namespace, now, &reasons);
            }
            None => check!(
                node.hole().is_some() || node.state() == oracle.state_at(offset),
                "standby-equals-replay",
                "master {member} at {offset} does not have the journal's state there"
            ),
        }
    }
    reasons
}

/// A run that waits has no lock. While all runs wait, no slot or permit is in use either.
fn check_waits_hold_nothing(leader: &Leader, namespace: &str, now: Now, runs: &Reasons) {
    let waits = |id: RunId| {
        leader.run(namespace, id, now).is_some_and(|it| it.state() == v1::RunState::Waiting)
    };
    for lock in leader.locks(namespace) {
        check!(!RunId::parse(&lock.run).is_some_and(waits), "wait-holds-nothing", "{lock:?}");
    }
    if runs.iter().all(|(id, _)| waits(*id)) {
        let (limits, queues) = (leader.limits(namespace), leader.queues(namespace, now));
        let is_free =
            limits.iter().all(|it| it.running == 0) && queues.iter().all(|it| it.running == 0);
        check!(is_free, "wait-holds-nothing", "{limits:?} and {queues:?}, with {runs:?}");
    }
}

/// The one master that believes it leads, if the journal agrees.
fn settled_leader(world: &World, partition: usize) -> Option<Member> {
    let replicas = world.replicas(partition);
    let mut leaders = replicas.filter_map(|(member, it)| Some((member, it.leadership.as_ref()?)));
    let (member, leadership) = leaders.next()?;
    let is_current = leadership.epoch == world.partitions[partition].oracle.epoch();
    (leaders.next().is_none() && is_current).then_some(member)
}

/// As an operator would: ends the schedules and cycles, lifts each pause and each limit of zero,
/// answers the waits and cancels the needs that have no timeout, and upgrades a worker that is too
/// old for its work.
fn unblock_work(world: &mut World, leader: Member, reasons: &Reasons) {
    let partition = leader.partition;
    let began = world.replica(leader).leadership.as_ref().expect("it leads").began;
    let steady_since = began.max(healed_at(world, partition));
    if world.now < steady_since + SECOND || world.clients.are_waiting(partition) {
        return;
    }
    let oracle = &world.partitions[partition].oracle;
    if steady_since < oracle.last_commit() - SECOND {
        let wall_then = world.clocks(leader.pid).wall - (world.now - oracle.last_commit());
        oracle.check_timers_keep_up(wall_then - SECOND);
    }
    let blockers = Blockers::of(oracle);
    let has_looked = world.now > oracle.needs.history_lags_until.max(steady_since + NEEDS_KEPT);
    let endless = waits::all(oracle).filter(|(_, step)| step.until_us == 0);
    for (run, step) in Vec::from_iter(endless.map(|(run, step)| (run, step.clone()))) {
        answers::answer(world, partition, run, &step);
    }
    let old = world.workers_of(partition).find(|(_, worker)| worker.format < formats::STEPS);
    if let Some(member) = old.map(|(member, _)| *member)
        && reasons.iter().any(|(_, why)| why.cause == "old_worker")
    {
        world.count("old workers upgraded");
        world.on(member.pid, 0, move |world| worker::drain(world, member));
    }
    let jobs = blockers.paused_jobs.iter().map(|it| Command::ResumeJob(pause(partition, it)));
    let queues = blockers.paused_queues.iter().map(|it| Command::ResumeQueue(pause(partition, it)));
    let limits = blockers.zero_limits.iter().map(|it| set_limit(partition, it, None));
    let keys = blockers.paused_keys.iter().map(|(job, key)| {
        set_key_limit(partition, job, v1::KeyLimit { key: key.clone(), ..<_>::default() })
    });
    jobs.chain(queues).chain(limits).chain(keys).for_each(|it| request(world, partition, it));
    if blockers.is_in_maintenance {
        request(world, partition, upkeep::maintenance(partition, false));
    }
    for run in blockers.needy_runs.into_iter().filter(|_| has_looked) {
        workload::cancel_run(world, partition, run);
    }
    for job in blockers.endless {
        workload::apply(world, partition, vec![standing_alone(job)], false);
    }
}

/// The job without its schedules, and without the other jobs that it names: one of those may have
/// been deleted, and an apply would then be refused.
fn standing_alone(mut job: v1::JobSpec) -> v1::JobSpec {
    (job.schedule, job.schedules, job.needs, job.needs_timeout) = <_>::default();
    (job.on_success, job.on_failure, job.on_finish, job.on_late) = <_>::default();
    (job.more_on_success, job.more_on_failure, job.more_on_finish) = <_>::default();
    job.trigger.take_if(|it| matches!(it.source, Some(v1::job_trigger::Source::Job(_))));
    job
}

fn demand_progress(world: &mut World, partition: usize, leader: Option<Member>, why: &Reasons) {
    let oracle = &world.partitions[partition].oracle;
    let idle = world.now - oracle.last_progress.max(healed_at(world, partition));
    let has_work = oracle.unfinished().next().is_some() || !Blockers::of(oracle).endless.is_empty();
    let Some(leader) = leader.filter(|_| !has_work) else {
        check!(
            idle < MOST_IDLE,
            "all-work-ends",
            "p{partition} is led by {leader:?}, with {why:?}"
        );
        return watch_dispatching(world, partition, why, idle);
    };
    world.etcd.expire(world.now);
    let left = leftovers(world, leader);
    check!(idle < MOST_IDLE + MOST_CLEAN_UP, "nothing-left", "p{partition}: {}", left.join(", "));
    if left.is_empty() {
        finish(world, leader);
    }
}

fn watch_dispatching(world: &mut World, partition: usize, reasons: &Reasons, idle: i64) {
    let (now, is_quiet) = (world.now, world.now > healed_at(world, partition) + LAST_EFFECT);
    let dispatching = &mut world.partitions[partition].progress.dispatching;
    let waiting = reasons.iter().filter(|(_, why)| is_quiet && why.cause == "dispatching");
    let since = |id: &RunId| *dispatching.get(id).unwrap_or(&now);
    for (id, why) in waiting.clone() {
        let waited = idle.min(now - since(id));
        check!(waited < MOST_DISPATCHING, "explained", "{id} has waited {waited} us: {why:?}");
    }
    *dispatching = waiting.map(|(id, _)| (*id, since(id))).collect();
}

/// Whatever is still held, owed or unread, now that every run has ended.
fn leftovers(world: &World, member @ Member { pid, partition }: Member) -> Vec<String> {
    let Some(leader) = world.node(member).leader() else { return vec!["a failover".into()] };
    let now = world.clocks(pid);
    let Partition { kafka, groups, oracle, .. } = &world.partitions[partition];
    let (committed, namespace, mut left) = (oracle.committed(), NAMESPACES[partition], Vec::new());
    let mut note =
        |is_left: bool, what: &dyn Debug| left.extend(is_left.then(|| format!("{what:?}")));
    note(leader.state() != committed, &"the leader's state is not the journal's");
    note(world.clients.are_waiting(partition), &"a request has had no reply");
    note(committed.submit_offset() != kafka.submit.len() as i64, &"`submit` is unread");
    note(committed.results_offset() != kafka.results.len() as i64, &"`results` is unread");
    note(committed.items_offset().is_some(), &"items are kept");
    note(*oracle.submissions.rejects() != kafka.rejects, &"a reject is unpublished");
    world.etcd.locks.keys().for_each(|key| note(key.0 == namespace, key));
    let workers = world.workers_of(partition).count();
    note(workers < world.scenario.workers, &"a worker has not come back");
    leader.locks(namespace).iter().for_each(|lock| note(true, lock));
    oracle.pods.leftovers().for_each(|pod| note(true, &pod));
    for limit in leader.limits(namespace) {
        note(limit.running > 0 || limit.waiting > 0, &limit);
    }
    for queue in leader.queues(namespace, now) {
        note(queue.backlog + queue.held + queue.running > 0, &queue);
    }
    let known = leader.workers(namespace, now);
    note(known.len() < workers, &"a worker has not joined");
    known.iter().for_each(|worker| note(worker.state() != v1::WorkerState::Ready, worker));
    for (member, worker) in world.workers_of(partition) {
        note(worker.load() != Load::default(), &(member, worker.load()));
    }
    deploys::outdated(world, partition).iter().for_each(|job| note(true, job));
    groups.iter().for_each(|group| note(group.lag() > 0, &("consumer lag", group.lag())));
    note(oracle.events.has_unread_records(), &"a user's topic is unread");
    note(oracle.alerts.has_undelivered(), &"a notice is undelivered");
    note(oracle.has_deadlines(), &"a deadline is still to come");
    for (_, job) in oracle.jobs.all_live() {
        for usage in leader.keys(namespace, &job.spec().name).unwrap_or_default().keys {
            let has_own =
                usage.limit.as_ref().is_some_and(|it| job.key_limits.contains_key(&it.key));
            note(!has_own || usage.running > 0 || usage.waiting > 0, &usage);
        }
    }
    if left.is_empty() && world.scenario.events > 0 {
        let entries = oracle.snapshot().into_iter().flat_map(|it| snapshots::entries(&it));
        let idle = entries.filter(|it| matches!(it, Entry::RateKey(_) | Entry::Deadline(_)));
        left.extend(idle.map(|entry| format!("{entry:?}")));
    }
    left
}

fn finish(world: &mut World, leader: Member) {
    let Partition { kafka, oracle, progress, .. } = &mut world.partitions[leader.partition];
    replies::check_submit_topic(oracle, &kafka.submit);
    if let Some(ended) = world.rng.any(oracle.finished()) {
        finished_tasks(ended, oracle.committed().identity(), &<_>::default());
        finished_steps(ended, &<_>::default());
    }
    oracle.committed().job_versions(NAMESPACES[leader.partition], "j0");
    progress.is_done = true;
}
