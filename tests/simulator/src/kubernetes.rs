//! Kubernetes: Jobs that run on whatever becomes of their workers, and take their time to go.

use std::collections::BTreeMap;

use duely_proto::time::SECOND;
use duely_proto::wire::{Ending, Outcome};

use crate::handlers::result;
use crate::oracle::{Secret, pods};
use crate::world::World;

/// A Job's partition and its name.
pub type JobName = (usize, String);
/// Tells a Job from an earlier one of its name.
pub type Uid = u64;

#[derive(Default)]
pub struct Kubernetes {
    jobs: BTreeMap<JobName, Job>,
    last_uid: Uid,
}

#[derive(Clone)]
pub struct Job {
    pub uid: Uid,
    pub stage: Stage,
    /// In microseconds; 0 for none.
    timeout: i64,
}

#[derive(Clone, PartialEq)]
pub enum Stage {
    /// Its pod cannot start until a worker has made its Secret.
    Pending,
    Running,
    Finished(Box<Outcome>),
    /// It is deleted, but its pod may still run.
    Going,
}

pub fn look(world: &World, name: &JobName) -> Option<Job> {
    world.kubernetes.jobs.get(name).cloned()
}

fn job_at<'a>(world: &'a mut World, name: &JobName, uid: Uid) -> Option<&'a mut Job> {
    world.kubernetes.jobs.get_mut(name).filter(|job| job.uid == uid)
}

/// A Job that is there already stays as it is.
pub fn create(world: &mut World, name: &JobName, by: Secret, timeout: i64) {
    match look(world, name).map(|job| job.stage) {
        Some(Stage::Pending) => {}
        Some(_) => pods::name_is_taken(world.oracle(name.0), by),
        None => {
            trace!(world, "Job {name:?} is created");
            world.kubernetes.last_uid += 1;
            let job = Job { uid: world.kubernetes.last_uid, stage: Stage::Pending, timeout };
            world.kubernetes.jobs.insert(name.clone(), job);
        }
    }
}

/// Makes the Job's Secret, so that its pod starts.
pub fn supply(world: &mut World, name: JobName, uid: Uid, by: Secret) {
    let Some(job) = job_at(world, &name, uid).filter(|job| job.stage == Stage::Pending) else {
        return;
    };
    job.stage = Stage::Running;
    let deadline = if job.timeout > 0 { job.timeout + SECOND } else { i64::MAX };
    trace!(world, "Job {name:?} starts");
    pods::started(world.oracle(name.0), uid, by);
    let is_long = world.is_faulty() && world.rng.percent(60);
    let takes = if is_long { world.rng.millis(500, 9_000) } else { world.rng.millis(0, 200) };
    let ending = |ending: Ending| Outcome { ending: ending.into(), ..Outcome::default() };
    let outcome = if takes > deadline {
        ending(Ending::TimedOut)
    } else if world.rng.percent(80) {
        Outcome { result: result(by), ..ending(Ending::Succeeded) }
    } else {
        let no_retry = world.rng.percent(20);
        Outcome { error: "it went wrong".into(), no_retry, ..ending(Ending::Failed) }
    };
    world.after(takes.min(deadline), move |world| {
        if let Some(job) = job_at(world, &name, uid).filter(|job| job.stage == Stage::Running) {
            job.stage = Stage::Finished(outcome.into());
            trace!(world, "Job {name:?} finishes");
            pods::finished(world.oracle(name.0), uid);
        }
    });
}

pub fn delete(world: &mut World, name: JobName) {
    let job = world.kubernetes.jobs.get_mut(&name).filter(|job| job.stage != Stage::Going);
    let Some(job) = job else { return };
    job.stage = Stage::Going;
    let (uid, longest) = (job.uid, world.rng.of(&[50, 600, 3_000]));
    trace!(world, "Job {name:?} is deleted");
    let takes = world.rng.millis(0, longest);
    world.after(takes, move |world| {
        trace!(world, "Job {name:?} is gone");
        world.kubernetes.jobs.remove(&name);
        pods::gone(world.oracle(name.0), uid);
    });
}

/// Someone deletes a Job behind Duely's back, most often one that runs.
pub fn delete_any(world: &mut World) {
    let spares_finished = world.rng.percent(80);
    let jobs = world.kubernetes.jobs.iter();
    let jobs =
        jobs.filter(|(_, job)| !(spares_finished && matches!(job.stage, Stage::Finished(_))));
    if let Some(name) = world.rng.any(jobs.map(|(name, _)| name.clone())) {
        delete(world, name);
    }
}
