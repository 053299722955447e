//! Emitting events, calling webhooks, rerunning days and giving keys their own limits.

use duely_core::{Command, Refusal, RefusalKind, Reply};
use duely_proto::time::{SECOND, timestamp};
use duely_proto::v1::job_trigger::Source;
use duely_proto::v1::{self, Emission, JobSpec, KeyLimit, Rate, Submission, submit_message};

use super::data::Data;
use super::{ACCOUNTS, NAMES, topic};
use crate::clients::{self, Expecting};
use crate::jobs::job_name;
use crate::oracle::{events, needs};
use crate::random::Random;
use crate::workload::{self, namespace};
use crate::world::World;

/// The day on which a simulation begins, and the next.
const DAYS: [&str; 2] = ["2030-01-01", "2030-01-02"];

pub fn act_regularly(world: &mut World, partition: usize) {
    if !world.is_faulty() {
        return;
    }
    let longest = 2 * world.scenario.client_pause * world.partitions.len() as i64;
    let pause = world.rng.millis(0, longest);
    world.after(pause, move |world| act_regularly(world, partition));
    act(world, partition);
}

pub fn act(world: &mut World, partition: usize) {
    match world.rng.below(12) {
        0..2 => rerun(world, partition),
        2 => limit_a_key(world, partition),
        _ => send_burst(world, partition),
    }
}

/// One of the jobs that `suits`, or now and then any name.
fn any_job(world: &mut World, partition: usize, suits: fn(&JobSpec) -> bool) -> JobSpec {
    let jobs = world.partitions[partition].oracle.jobs.all_live().map(|(_, job)| job.spec());
    let suitable = world.rng.any(jobs.filter(|job| suits(job))).filter(|_| world.rng.percent(90));
    let name = job_name(world.rng.below(world.scenario.jobs));
    suitable.map_or(JobSpec { name, ..JobSpec::default() }, |job| (**job).clone())
}

/// Events come close together, so that some fall within one debounce or batch.
fn send_burst(world: &mut World, partition: usize) {
    let takes_events = |job: &JobSpec| !matches!(job.trigger_source(), None | Some(Source::Job(_)));
    let (job, mut delay) = (any_job(world, partition, takes_events), 0);
    for _ in 0..world.rng.of(&[1, 1, 2, 3, 6]) {
        let (name, source) = (job.name.clone(), job.trigger_source().cloned());
        world.after(delay, move |world| send(world, partition, name, source));
        delay += world.rng.millis(0, 500);
    }
}

fn send(world: &mut World, partition: usize, job: String, source: Option<Source>) {
    if !world.is_faulty() {
        return;
    }
    let data = Data::any(world);
    let id = if world.rng.percent(40) { format!("id-{}", world.rng.below(3)) } else { "".into() };
    let name = match source {
        Some(Source::Kafka(_)) => return topic::write(world, partition, data),
        Some(Source::Event(name)) => Some(name),
        None if world.rng.percent(80) => Some(world.rng.of(&NAMES).into()),
        _ => None,
    };
    let (namespace, number) = (namespace(partition), data.number);
    world.oracle(partition).events.sent(data.clone());
    let command = match name.map(|name| Emission { name, data: data.text(), id: id.clone() }) {
        Some(event) if world.rng.percent(35) => {
            world.count("events on the submit topic");
            return workload::publish(world, partition, Some(submit_message::Kind::Emit(event)));
        }
        Some(event) => Command::Emit(v1::EmitRequest { namespace, event: Some(event) }),
        None => Command::Webhook { namespace, job, delivery: id.clone(), body: data.bytes },
    };
    let take_reply = move |world: &mut World, reply: Result<Reply, Refusal>| match reply {
        Ok(Reply::Emitted(told)) => {
            events::acknowledged(world.oracle(partition), number, &id, &told)
        }
        Err(refusal) if refusal.kind == RefusalKind::Unknown => {}
        _ => world.oracle(partition).events.refused(number),
    };
    clients::request_expecting(world, partition, command, Expecting::Then(Box::new(take_reply)));
}

fn rerun(world: &mut World, partition: usize) {
    let (day, dry_run) = (world.rng.of(&[0, 0, 1]), world.rng.percent(10));
    let needing = any_job(world, partition, |job| !job.needs.is_empty());
    let job = world.rng.any(&needing.needs).map_or(&needing.name, |need| &need.job).clone();
    let command = Command::Rerun(v1::RerunRequest {
        namespace: namespace(partition),
        job,
        day: DAYS[day].into(),
        dry_run,
        params: world.rng.percent(50).then(|| ("account".into(), "b".into())).into_iter().collect(),
    });
    let take_reply = move |world: &mut World, reply: Result<Reply, Refusal>| {
        if let Ok(Reply::Rerun(plan)) = reply {
            needs::check_plan(world.oracle(partition), day as i64, dry_run, &plan);
        }
    };
    clients::request_expecting(world, partition, command, Expecting::Then(Box::new(take_reply)));
}

pub fn set_key_limit(partition: usize, job: &str, limit: KeyLimit) -> Command {
    let (namespace, limit) = (namespace(partition), Some(limit));
    Command::SetKeyLimit(v1::SetKeyLimitRequest { namespace, job: job.into(), limit })
}

fn limit_a_key(world: &mut World, partition: usize) {
    let has_keys = |job: &JobSpec| !job.concurrency_key.is_empty() || !job.rate_key.is_empty();
    let (job, rng) = (any_job(world, partition, has_keys), &mut world.rng);
    let cleared = KeyLimit { key: rng.of(&ACCOUNTS[..2]).into(), ..KeyLimit::default() };
    let limit = KeyLimit {
        concurrency: (!job.concurrency_key.is_empty()).then(|| rng.of(&[0, 1, 3])),
        rate: (!job.rate_key.is_empty()).then(|| Rate { count: rng.of(&[4, 16]), per: None }),
        ..cleared.clone()
    };
    clients::request(world, partition, set_key_limit(partition, &job.name, limit));
    if world.rng.percent(60) {
        let (delay, undo) =
            (world.rng.millis(0, 2_500), set_key_limit(partition, &job.name, cleared));
        clients::request_later(world, partition, delay, undo);
    }
}

/// Gives some submissions tags, a priority, the parameters that keys, needs and conditions read, or
/// an instant that schedules have too.
pub fn vary(rng: &mut Random, run: &mut Submission, chance: u32) {
    if rng.percent(chance / 2) {
        run.tags.insert("team".into(), rng.of(&["red", "blue"]).into());
    }
    run.priority = rng.percent(chance / 3).then(|| rng.of(&[-3, 0, 9]));
    if rng.percent(chance / 2) {
        run.params.insert("account".into(), rng.of(&ACCOUNTS).into());
    }
    if rng.percent(chance) {
        run.params.insert("region".into(), rng.of(&["north", "south"]).into());
    }
    if let Some(v1::submission::When::At(at)) = &mut run.when
        && rng.percent(chance)
    {
        *at = timestamp(at.seconds * SECOND);
    }
}
