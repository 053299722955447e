//! Applies that go the way of a large one: planned against a clone, and staged a job at a time.

use duely_core::{ApplyStep, CheckedApply, Command, Reply};
use duely_proto::v1::{ApplyResponse, JobSpec};

use crate::clients::{self, Expecting};
use crate::oracle::replies;
use crate::world::{Member, NAMESPACES, World};

pub fn apply(world: &mut World, partition: usize, checked: CheckedApply, jobs: Vec<JobSpec>) {
    let Some(member) = world.any_leader(partition) else { return };
    let id = world.clients.next_number();
    let Some(leader) = world.node(member).leader() else { return };
    let basis = leader.apply_basis(NAMESPACES[partition]).in_slices_of(1);
    if let Ok((steps, answer)) = basis.plan(id, checked) {
        go_on(world, member, steps.into_iter(), (jobs, answer));
    }
}

fn go_on(
    world: &mut World,
    leader: Member,
    mut steps: std::vec::IntoIter<ApplyStep>,
    (jobs, answer): (Vec<JobSpec>, ApplyResponse),
) {
    let Some(step) = steps.next() else {
        let changes = answer.changes.iter().filter(|change| change.kind == "job");
        let oracle = world.oracle(leader.partition);
        let answered = jobs.iter().zip(changes);
        return answered.for_each(|(job, it)| replies::check_applied(oracle, job, it.version));
    };
    let then = move |world: &mut World, reply| match reply {
        Ok(Reply::Done) => go_on(world, leader, steps, (jobs, answer)),
        Ok(_) => world.count("planned applies outdated"),
        Err(_) => {}
    };
    clients::send(
        world,
        leader,
        Command::ApplyStep(Box::new(step)),
        Expecting::Then(Box::new(then)),
    );
}
