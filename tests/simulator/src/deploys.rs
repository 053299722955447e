//! The jobs that direct workers declare, while their code is rolled out and rolled back.

use duely_core::Command;
use duely_proto::direct::Declaration;
use duely_proto::wire::WorkerInfo;

use crate::jobs::QUEUES;
use crate::world::{NAMESPACES, World};
use crate::{clients, worker, workload};

/// One that has a schedule, which each version changes, and one that has none.
const JOBS: [&str; 2] = ["ticks", "plain"];

/// What a worker that starts now declares. Its version is also each job's description.
pub fn declaration(world: &mut World, info: &mut WorkerInfo) -> Option<Declaration> {
    if !world.scenario.declares_jobs || info.queue != QUEUES[0] {
        return None;
    }
    let number: u32 = world.rng.between(1, 3);
    info.version = format!("v{number}");
    let job = |name: &str, more: String| {
        let run = r#""run": {"handler": "work"}, "lost_after": "2s""#;
        format!(r#"{{"name": "{name}", "description": "v{number}", {run}{more}}}"#)
    };
    let schedule = format!(r#", "schedule": {{"every": "{}ms"}}"#, 500 + 300 * number);
    let jobs = vec![job(JOBS[0], schedule), job(JOBS[1], String::new())];
    Some(Declaration { owner: "shop".into(), jobs, take_over: false })
}

/// Replaces a worker that declares jobs, as a deploy does. Or else pauses a declared job, which no
/// worker's start may resume.
pub fn operate(world: &mut World, partition: usize) {
    let declaring = world.workers_of(partition).filter(|(_, it)| !it.info.version.is_empty());
    let declaring: Vec<_> = declaring.map(|(member, _)| *member).collect();
    if let Some(member) = world.rng.any(declaring).filter(|_| world.rng.percent(80)) {
        return world.on(member.pid, 0, move |world| worker::drain(world, member));
    }
    let job = workload::pause(partition, world.rng.of(&JOBS));
    clients::request(world, partition, Command::PauseJob(job));
}

/// The version of a declared job that no live worker has, though some declare the job.
pub fn outdated(world: &World, partition: usize) -> Option<String> {
    let versions = || {
        let workers = world.workers_of(partition).map(|(_, worker)| &worker.info);
        workers.filter(|info| info.namespace == NAMESPACES[partition] && !info.version.is_empty())
    };
    let current = &world.partitions[partition].oracle.jobs.spec_of(JOBS[1])?.description;
    let is_outdated = versions().next().is_some() && versions().all(|it| it.version != *current);
    is_outdated.then(|| format!("a declared job stays at {current}"))
}
