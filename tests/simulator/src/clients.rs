//! Requests on their way to a leader, and whether the journal bears out the replies.

use std::collections::BTreeMap;

use duely_core::{
    Amendment, Command, Input, NamespaceChange, Refusal, RefusalKind, Reply, RequestId,
};
use duely_proto::v1::{JobSpec, Submission};

use crate::oracle::replies;
use crate::procedures::{self, HistoryRead};
use crate::world::{Member, Pid, World};
use crate::{isolation, master};

type Continuation = Box<dyn FnOnce(&mut World, Result<Reply, Refusal>)>;

/// What a reply is checked against, or leads to.
pub enum Expecting {
    Nothing,
    Jobs(Vec<JobSpec>),
    Runs(Vec<Submission>),
    /// The first try of an amendment, on a run that may be unfinished.
    Tried(Amendment),
    /// The sync that precedes a change to a finished run.
    Synced(Box<HistoryRead>),
    Reopened,
    FirstStep(NamespaceChange),
    Then(Continuation),
    /// It went to the wrong partition.
    Refusal,
}

#[derive(Default)]
pub struct Clients {
    last_request: u64,
    pending: BTreeMap<RequestId, (Member, Expecting)>,
    last_number: u64,
}

impl Clients {
    fn expectations(&self, partition: usize) -> impl Iterator<Item = &Expecting> {
        let own = self.pending.values().filter(move |(leader, _)| leader.partition == partition);
        own.map(|(_, expecting)| expecting)
    }

    pub fn are_waiting(&self, partition: usize) -> bool {
        self.expectations(partition).next().is_some()
    }

    /// Finished runs are changed by one request at a time.
    pub fn are_reopening(&self, partition: usize) -> bool {
        self.expectations(partition)
            .any(|it| matches!(it, Expecting::Synced(_) | Expecting::Reopened))
    }

    pub fn abandon_requests_to(&mut self, pid: Pid) {
        self.pending.retain(|_, (leader, _)| leader.pid != pid);
    }

    /// A number that no other submission, value or signal has, in any partition.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

pub fn request(world: &mut World, partition: usize, command: Command) {
    request_expecting(world, partition, command, Expecting::Nothing);
}

pub fn request_later(world: &mut World, partition: usize, delay: i64, command: Command) {
    world.after(delay, move |world| request(world, partition, command));
}

pub fn request_expecting(world: &mut World, partition: usize, command: Command, own: Expecting) {
    request_as(world, partition, None, command, own);
}

/// Sends a request about the partition's namespace or runs: to its leader, or by mistake to the
/// other partition's.
pub fn request_as(
    world: &mut World,
    partition: usize,
    person: Option<&'static str>,
    command: Command,
    own: Expecting,
) {
    let is_about_one_namespace = !matches!(
        command,
        Command::PutNamespace(_)
            | Command::DeleteNamespace(_)
            | Command::CreateToken { .. }
            | Command::RevokeToken(_)
            | Command::Access(_)
            | Command::CancelMany { .. }
            | Command::MarkMany { .. }
            | Command::RenewChunk(_)
    );
    let wrong = is_about_one_namespace
        .then(|| isolation::misroute(world, partition, "requests to the wrong partition"));
    let (partition, expecting) =
        wrong.flatten().map_or((partition, own), |it| (it, Expecting::Refusal));
    if let Some(leader) = world.any_leader(partition) {
        send_as(world, leader, person, command, expecting);
    }
}

pub fn send(world: &mut World, leader: Member, command: Command, expecting: Expecting) {
    send_as(world, leader, None, command, expecting);
}

fn send_as(
    world: &mut World,
    leader: Member,
    person: Option<&'static str>,
    command: Command,
    expecting: Expecting,
) {
    world.clients.last_request += 1;
    let (id, delay) = (RequestId(world.clients.last_request), world.latency());
    world.clients.pending.insert(id, (leader, expecting));
    world.on(leader.pid, delay, move |world| {
        trace!(world, "request {} to {leader}: {command:?}", id.0);
        let actor = person.map_or_else(|| actor_of(id), String::from);
        master::give(world, leader, Input::Request { id, actor, command });
    });
}

/// The leader takes these one straight after the other.
pub fn send_together(world: &mut World, leader: Member, commands: Vec<Command>) {
    let input = |command| {
        world.clients.last_request += 1;
        let id = RequestId(world.clients.last_request);
        world.clients.pending.insert(id, (leader, Expecting::Nothing));
        Input::Request { id, actor: actor_of(id), command }
    };
    let (inputs, delay) = (Vec::from_iter(commands.into_iter().map(input)), world.latency());
    world.on(leader.pid, delay, move |world| {
        master::give_all(world, leader, inputs);
    });
}

/// Each request that is no person's has its own, so that the journal's audit entries show what it did.
fn actor_of(id: RequestId) -> String {
    format!("sim-{}", id.0)
}

pub fn take_reply(world: &mut World, id: RequestId, result: Result<Reply, Refusal>) {
    let Some((leader, expecting)) = world.clients.pending.remove(&id) else {
        panic!("[one-reply] request {} was answered twice", id.0);
    };
    world.count(if result.is_ok() { "requests acknowledged" } else { "requests refused" });
    let (wall, oracle) = (world.clocks(leader.pid).wall, world.oracle(leader.partition));
    if result.is_ok() {
        replies::check_change_holds(oracle, &actor_of(id), leader.pid, wall);
    }
    match (expecting, result) {
        (Expecting::Refusal, Ok(reply)) => {
            panic!("[no-crossover] {leader} answers request {}, not its own, with {reply:?}", id.0);
        }
        (Expecting::Then(go_on), result) => go_on(world, result),
        (Expecting::Tried(amendment), result) => {
            let step = amendment.after_reply(result);
            procedures::take(world, leader.partition, amendment, step);
        }
        (Expecting::Synced(read), Ok(_)) => read.finish(world, leader.partition),
        (Expecting::FirstStep(change), Ok(reply)) => {
            procedures::go_on_with(world, leader.partition, change, &reply)
        }
        (Expecting::Runs(runs), Ok(Reply::Submitted(response))) => {
            let answered = runs.iter().zip(&response.runs);
            answered.for_each(|(run, answer)| replies::check_submitted(oracle, run, answer));
        }
        (Expecting::Runs(runs), Err(refusal)) if refusal.kind != RefusalKind::Unknown => {
            runs.iter().for_each(|run| oracle.submissions.refused(run));
        }
        (Expecting::Jobs(jobs), Ok(Reply::Applied(response))) => {
            let changes = response.changes.iter().filter(|change| change.kind == "job");
            let answered = jobs.iter().zip(changes);
            answered.for_each(|(job, change)| replies::check_applied(oracle, job, change.version));
        }
        (_, Ok(Reply::Backfilled(response))) => {
            response.runs.iter().for_each(|id| replies::check_backfilled(oracle, id));
        }
        (_, Ok(Reply::Cancelled(response))) => replies::check_cancelled(oracle, &response),
        _ => {}
    }
}
