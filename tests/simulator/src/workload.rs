//! What users and operators ask for. Each partition has its own workers, jobs and requests.

use duely_core::{Amendment, CheckedApply, Command, NamespaceChange, finished_steps};
use duely_proto::time::{MILLI, SECOND, duration, timestamp};
use duely_proto::v1::cancel_request::Target;
use duely_proto::v1::{self, JobSpec, RunState, Submission, submission, submit_message};
use duely_proto::wire::MasterInfo;
use duely_proto::{RunId, formats, limits, or_default};
use prost::Message;

use crate::clients::{self, Expecting, request, request_expecting, request_later};
use crate::jobs::{self, LIMITS, QUEUES, job_name};
use crate::workflows::answers::{self, PEOPLE};
use crate::world::{Member, NAMESPACES, START_TIME, World};
use crate::{bodies, deploys, events, isolation, kafka, large_applies, procedures, upkeep, worker};

const TASK_NAMES: [&str; 8] = ["", "", "main", "shard-1", "map-0", "split", "s0", "s1/copy-0"];

/// As a request names it, which leaves `default` out.
pub fn namespace(partition: usize) -> String {
    if partition == 0 { "" } else { NAMESPACES[partition] }.into()
}

pub fn pause(partition: usize, name: &str) -> v1::PauseRequest {
    v1::PauseRequest { namespace: namespace(partition), name: name.into(), ..<_>::default() }
}

pub fn set_limit(partition: usize, name: &str, value: Option<u32>) -> Command {
    let namespace = namespace(partition);
    Command::SetLimit(v1::SetLimitRequest { namespace, name: name.into(), value, adaptive: None })
}

/// Creates the partition's namespace if need be, and then starts its workers and its requests.
pub fn start(world: &mut World, partition: usize) {
    if !has_namespace(world, partition) {
        put_namespace(world, v1::Namespace { name: namespace(partition), ..<_>::default() });
        return world.after(100 * MILLI, move |world| start(world, partition));
    }
    (0..world.scenario.workers).for_each(|index| worker::start(world, partition, index));
    crate::alerts::keep_routes(world, partition);
    world.after(SECOND / 10, move |world| start_requests(world, partition));
}

fn start_requests(world: &mut World, partition: usize) {
    let features = world.scenario.features();
    if features.events > 0 && world.is_faulty() && !events::topic::is_allowed(world, partition) {
        events::topic::allow(world, partition);
        return world.after(100 * MILLI, move |world| start_requests(world, partition));
    }
    let job = |number| jobs::job(&mut world.rng, number, START_TIME, features);
    let mut jobs: Vec<JobSpec> = (0..world.scenario.jobs).map(job).collect();
    if world.rng.percent(15) {
        jobs::make_cycle(&mut jobs);
    }
    apply(world, partition, jobs, true);
    if world.rng.percent(25) {
        set_quotas(world, partition);
    }
    act(world, partition);
    if world.rng.percent(30) {
        crate::guards::act_regularly(world, partition);
    }
    if features.workflows > 0 {
        answers::signal_regularly(world, partition);
    }
    if features.events > 0 {
        events::requests::act_regularly(world, partition);
        events::topic::read_regularly(world, partition);
    }
}

fn has_namespace(world: &World, partition: usize) -> bool {
    let committed = world.partitions[partition].oracle.committed();
    committed.directory().namespace(NAMESPACES[partition]).is_some()
}

fn put_namespace(world: &mut World, namespace: v1::Namespace) {
    procedures::change_namespace(world, NamespaceChange::Put(namespace));
}

fn act(world: &mut World, partition: usize) {
    if !world.is_faulty() {
        return;
    }
    let pause = world.rng.millis(0, world.scenario.client_pause * world.partitions.len() as i64);
    world.after(pause, move |world| act(world, partition));
    match world.rng.below(if world.scenario.workflows > 0 { 120 } else { 100 }) {
        0..30 => submit_any(world, partition),
        30..42 => submit_through_kafka(world, partition),
        42..54 => {
            let number = world.rng.below(world.scenario.jobs);
            edit_job(world, partition, number);
        }
        54..68 => cancel(world, partition),
        68..76 => amend_finished(world, partition),
        76..86 if world.scenario.declares_jobs => deploys::operate(world, partition),
        76..94 => operate(world, partition),
        94..100 => administer(world, partition),
        100..108 => amend_finished(world, partition),
        108..117 => retry_from_a_step(world, partition),
        _ => bodies::renew_any(world, partition),
    }
}

pub fn apply(world: &mut World, partition: usize, jobs: Vec<JobSpec>, with_calendar: bool) {
    let calendars = with_calendar.then(|| jobs::calendar(&mut world.rng)).into_iter().collect();
    let namespace = namespace(partition);
    // Once the faults are over, a declared job is taken over in order to end its schedule.
    let force = !world.is_faulty();
    let file =
        v1::ApplyRequest { namespace, jobs: jobs.clone(), calendars, force, ..<_>::default() };
    let checked = CheckedApply::new(file).expect("the jobs are valid");
    if world.is_faulty() && !with_calendar && jobs.len() > 1 {
        return large_applies::apply(world, partition, checked, jobs);
    }
    request_expecting(world, partition, Command::Apply(checked), Expecting::Jobs(jobs));
}

fn any_job(world: &mut World) -> String {
    job_name(world.rng.below(world.scenario.jobs))
}

/// The oracle knows jobs by their names. So it takes no notice of this, and whatever a rename
/// disturbs breaks one of its other checks.
fn rename_and_back(world: &mut World, partition: usize, name: &str) {
    let Some(leader) = world.any_leader(partition) else { return };
    let away = format!("{name}-away");
    let rename = |name: &str, new_name: &str| {
        let (namespace, name, new_name) = (namespace(partition), name.into(), new_name.into());
        Command::RenameJob(v1::RenameJobRequest { namespace, name, new_name })
    };
    clients::send_together(world, leader, vec![rename(name, &away), rename(&away, name)]);
}

fn edit_job(world: &mut World, partition: usize, number: usize) {
    if world.scenario.features().events > 0 && world.rng.percent(25) {
        return rename_and_back(world, partition, &job_name(number));
    }
    let (now, features) = (START_TIME + world.now, world.scenario.features());
    let next = (features.events > 0 && world.rng.percent(50)).then_some(number + 1);
    let numbers = [number].into_iter().chain(next.filter(|next| *next < world.scenario.jobs));
    let stored = &world.partitions[partition].oracle.jobs;
    let edited = numbers.map(|number| match stored.spec_of(&job_name(number)) {
        Some(old) => jobs::edit(&mut world.rng, number, now, features, old),
        None => jobs::job(&mut world.rng, number, now, features),
    });
    let (edited, with_calendar) = (edited.collect(), world.rng.percent(30));
    apply(world, partition, edited, with_calendar);
}

/// A run of this job has just been decided ahead of its time. Requests at random times would seldom
/// hit the few milliseconds until it is due, so some are aimed at them.
pub fn race_a_run_decided_ahead(world: &mut World, partition: usize, job: &JobSpec) {
    let Some(number) = (0..world.scenario.jobs).find(|at| job_name(*at) == job.name) else {
        return;
    };
    if !world.is_faulty() || !world.rng.percent(75) {
        return;
    }
    let has_gates = !(job.lock.is_empty() && job.limit.is_empty() && job.concurrency == 0)
        || job.rate.is_some();
    match world.rng.below(if has_gates { 10 } else { 4 }) {
        // Often nothing, so that such a run also gets to start.
        6.. => {}
        4 | 5 => {
            world.count("submissions that race a run decided ahead");
            let run = Submission { job: job.name.clone(), when: None, ..any_submission(world, 0) };
            submit(world, partition, vec![run]);
        }
        0 => {
            world.count("edits that race a run decided ahead");
            edit_job(world, partition, number);
        }
        1 => {
            world.count("job pauses that race a run decided ahead");
            pause_job(world, partition, &job.name);
        }
        2 if world.rng.percent(40) => {
            world.count("maintenance that races a run decided ahead");
            upkeep::maintain_for_a_while(world, partition);
        }
        2 => {
            world.count("queue pauses that race a run decided ahead");
            pause_queue(world, partition, or_default(&job.queue));
        }
        _ => {
            world.count("deletes that race a run decided ahead");
            delete_job(world, partition, job.name.clone());
        }
    }
}

fn any_key(world: &mut World) -> v1::RunKey {
    v1::RunKey { job: any_job(world), key: format!("key-{}", world.rng.below(4)) }
}

/// Its input begins with a number that no other has.
fn any_submission(world: &mut World, padding: usize) -> Submission {
    let mut input = world.clients.next_number().to_string() + &" ".repeat(padding);
    if world.rng.percent(world.scenario.workflows / 6) {
        input += &format!(" {}", bodies::FALSE_REFERENCE);
    }
    let (v1::RunKey { job, key }, rng) = (any_key(world), &mut world.rng);
    let now = START_TIME + world.now;
    let when = match rng.below(6) {
        0 => Some(submission::When::Delay(duration(rng.millis(0, 2_500)))),
        1 => Some(submission::When::At(timestamp(now + rng.millis(-2_000, 2_000)))),
        _ => None,
    };
    let mut run = Submission {
        job,
        params: rng.percent(40).then(|| ("account".into(), "b".into())).into_iter().collect(),
        input,
        key: if rng.percent(30) { key } else { String::new() },
        when,
        ..Submission::default()
    };
    events::requests::vary(rng, &mut run, world.scenario.events);
    run
}

fn submit_any(world: &mut World, partition: usize) {
    let is_large = world.rng.percent(30) && std::mem::take(&mut world.scenario.has_large_request);
    let large = if world.scenario.workflows > 0 {
        (2, 2 * limits::INPUT)
    } else {
        (5, limits::INPUT - 100)
    };
    let (count, padding) = if is_large { large } else { (world.rng.of(&[1, 1, 1, 3]), 0) };
    let runs = (0..count).map(|_| any_submission(world, padding)).collect();
    submit(world, partition, runs);
}

pub fn submit(world: &mut World, partition: usize, runs: Vec<Submission>) {
    let wait = (runs.len() == 1 && world.rng.percent(30)).then(|| duration(10 * SECOND));
    let request = v1::SubmitRequest { namespace: namespace(partition), runs: runs.clone(), wait };
    let (person, _) = world.rng.of(&PEOPLE);
    runs.iter().for_each(|run| world.oracle(partition).submissions.made(run, Some(person)));
    clients::request_as(
        world,
        partition,
        Some(person),
        Command::Submit(request),
        Expecting::Runs(runs),
    );
}

fn submit_through_kafka(world: &mut World, partition: usize) {
    use submit_message::Kind;
    let kind = match world.rng.below(10) {
        0 => None,
        1 => Some(Kind::Cancel(any_key(world))),
        2 => Some(Kind::Submit(Submission { job: "nobody".into(), ..any_submission(world, 0) })),
        _ => Some(Kind::Submit(any_submission(world, 0))),
    };
    if let Some(Kind::Submit(run)) = &kind {
        world.oracle(partition).submissions.made(run, None);
    }
    publish(world, partition, kind);
}

pub fn publish(world: &mut World, partition: usize, kind: Option<submit_message::Kind>) {
    let message = v1::SubmitMessage { namespace: namespace(partition), kind }.encode_to_vec();
    let wrong = isolation::misroute(world, partition, "submissions on the wrong topic");
    let partition = wrong.unwrap_or(partition);
    world.partitions[partition].kafka.submit.push(message);
    kafka::fetch_inputs(world, partition);
}

pub fn any_unfinished(world: &mut World, partition: usize) -> RunId {
    let first = RunId::origin(partition as u32).0 + 1;
    RunId(world.rng.any(world.partitions[partition].oracle.unfinished()).unwrap_or(first))
}

fn cancel_request(partition: usize, target: Target) -> Amendment {
    Amendment::Cancel(v1::CancelRequest { namespace: namespace(partition), target: Some(target) })
}

pub fn cancel_run(world: &mut World, partition: usize, run: RunId) {
    procedures::amend(world, partition, cancel_request(partition, Target::Id(run.to_string())));
}

fn cancel(world: &mut World, partition: usize) {
    let run = any_unfinished(world, partition);
    let amendment = match world.rng.below(8) {
        0..3 => cancel_request(partition, Target::Id(run.to_string())),
        3..5 => cancel_request(partition, Target::Key(any_key(world))),
        5 => {
            let (namespace, runs) =
                (namespace(partition), vec![run, any_unfinished(world, partition)]);
            if world.rng.percent(30) {
                return upkeep::mark_many(world, partition, runs);
            }
            return request(
                world,
                partition,
                Command::CancelMany { namespace, runs, filter: String::new() },
            );
        }
        _ => mark(world, partition, run),
    };
    procedures::amend(world, partition, amendment);
}

fn mark(world: &mut World, partition: usize, run: RunId) -> Amendment {
    world.oracle(partition).may_be_marked(run.0);
    Amendment::Mark(v1::MarkRequest {
        namespace: namespace(partition),
        id: run.to_string(),
        state: world.rng.of(&[RunState::Succeeded, RunState::Failed]).into(),
        task: world.rng.of(&TASK_NAMES).into(),
    })
}

/// Retries, marks or cancels a finished run that did not succeed.
fn amend_finished(world: &mut World, partition: usize) {
    let finished = world.partitions[partition].oracle.finished();
    let failed =
        finished.filter(|it| it.run.as_ref().is_some_and(|run| run.state() != RunState::Succeeded));
    let Some(run) = world.rng.any(failed).map(|ended| RunId(ended.id)) else { return };
    let (namespace, id) = (namespace(partition), run.to_string());
    let amendment = match world.rng.below(10) {
        0..6 => Amendment::Retry(v1::RunRequest { namespace, id }),
        6..9 => mark(world, partition, run),
        _ => cancel_request(partition, Target::Id(id)),
    };
    procedures::amend(world, partition, amendment);
}

fn retry_from_a_step(world: &mut World, partition: usize) {
    let oracle = &mut world.partitions[partition].oracle;
    let steps_of = |ended| (ended, finished_steps(ended, &<_>::default()).steps);
    let finished = oracle.finished().map(steps_of).filter(|(_, steps)| !steps.is_empty());
    let Some((ended, steps)) = world.rng.any(finished) else { return };
    let (run, v1::RunStep { name: step, task_number, .. }) =
        (RunId(ended.id), world.rng.of(&steps));
    oracle.reopenings.name_step(run.0, &step, task_number);
    let request =
        v1::RetryFromRequest { namespace: namespace(partition), id: run.to_string(), step };
    procedures::amend(world, partition, Amendment::RetryFrom(request));
}

fn request_and_undo(world: &mut World, partition: usize, command: Command, undo: Command) {
    request(world, partition, command);
    let delay = world.rng.millis(0, 2_500);
    request_later(world, partition, delay, undo);
}

fn pause_job(world: &mut World, partition: usize, name: &str) {
    let job = pause(partition, name);
    request_and_undo(world, partition, Command::PauseJob(job.clone()), Command::ResumeJob(job));
}

fn pause_queue(world: &mut World, partition: usize, name: &str) {
    let it = pause(partition, name);
    request_and_undo(world, partition, Command::PauseQueue(it.clone()), Command::ResumeQueue(it));
}

fn delete_job(world: &mut World, partition: usize, name: String) {
    let job = v1::JobRequest { namespace: namespace(partition), name };
    request(world, partition, Command::DeleteJob(job));
}

pub fn operate(world: &mut World, partition: usize) {
    let (name, namespace) = (any_job(world), namespace(partition));
    let (queue, limit) = (world.rng.of(&QUEUES), world.rng.of(&LIMITS));
    let set = |value| set_limit(partition, limit, value);
    let command = match world.rng.below(14) {
        0..3 => return pause_job(world, partition, &name),
        3..5 if world.rng.percent(40) => return upkeep::maintain_for_a_while(world, partition),
        3..5 => return pause_queue(world, partition, queue),
        5..7 => return request_and_undo(world, partition, set(Some(0)), set(Some(1))),
        7..10 => set(world.rng.of(&[None, Some(1), Some(2)])),
        10 => return delete_job(world, partition, name),
        11 => Command::RollbackJob(v1::RollbackJobRequest { namespace, name, version: 0 }),
        _ => {
            let to = START_TIME + world.now - world.rng.millis(0, 5_000);
            let (from, to) = (Some(timestamp(to - 2 * SECOND)), Some(timestamp(to)));
            let parallel = world.rng.between(0, 2);
            let range = v1::BackfillRequest { from, to, parallel, ..<_>::default() };
            Command::Backfill(v1::BackfillRequest { namespace, name, ..range })
        }
    };
    request(world, partition, command);
}

pub fn list_masters(world: &mut World, leader: Member) {
    let master = |pid| MasterInfo { id: pid as u64, format: formats::NEWEST, ..<_>::default() };
    let listed = Command::MastersListed(world.master_pids().into_iter().map(master).collect());
    clients::send(world, leader, listed, Expecting::Nothing);
}

/// The quota on bytes is a field of format 2, so each leader is first given the live masters.
fn set_quotas(world: &mut World, partition: usize) {
    for told in 0..=partition {
        let Some(leader) = world.any_leader(told) else { return };
        list_masters(world, leader);
    }
    let quotas = v1::Namespace {
        name: NAMESPACES[partition].into(),
        max_pending_runs: world.rng.of(&[0, 4, 10]),
        max_pending_bytes: world.rng.of(&[None, None, Some(0), Some(600)]),
        max_submit_rate: world.rng.of(&[0, 1, 4]),
        ..<_>::default()
    };
    world.after(SECOND / 100, |world| put_namespace(world, quotas));
}

pub fn administer(world: &mut World, partition: usize) {
    let (other, name) = (String::from("other"), format!("t{}", world.rng.below(2)));
    let namespace = namespace(partition);
    match world.rng.below(8) {
        0 => {
            let name = format!("w{}", world.rng.below(world.scenario.workers));
            request(world, partition, Command::DrainWorker(v1::NameRequest { namespace, name }));
        }
        // Any earlier, it would take the place of the second partition's namespace.
        1 if has_namespace(world, world.partitions.len() - 1) => {
            put_namespace(world, v1::Namespace { name: other, ..<_>::default() });
        }
        2 => {
            let request = v1::NamespaceRequest { namespace: other };
            procedures::change_namespace(world, NamespaceChange::Delete(request));
        }
        3 => {
            let token = v1::Token { name, role: v1::Role::Viewer.into(), ..<_>::default() };
            let hash = world.rng.bytes();
            request(world, 0, Command::CreateToken { token, hash });
        }
        4 => {
            let Some(leader) = world.any_leader(0) else { return };
            list_masters(world, leader);
            world.after(SECOND / 100, |world| crate::secrets::live(world, name));
        }
        5 => set_quotas(world, partition),
        _ => {
            // A file that holds one calendar, under a name that changes, and prunes the last.
            let calendars = vec![v1::Calendar { name, ..jobs::calendar(&mut world.rng) }];
            let file = v1::ApplyRequest {
                namespace,
                calendars,
                prune: true,
                owner: other,
                ..<_>::default()
            };
            let checked = CheckedApply::new(file).expect("the calendar is valid");
            request(world, partition, Command::Apply(checked));
        }
    }
}
