//! History, as far as a leader asks it: for the finished runs that would meet a need.

use duely_core::{Input, Probe, Want};
use duely_proto::time::SECOND;
use duely_proto::v1::RunState;

use crate::master;
use crate::world::{Member, World};

/// How long a leader may take to ask again, and to have that answer on record.
const ASKED_AGAIN: i64 = 7 * SECOND;

/// While faults last, history may lag behind the journal or fail to be read.
pub fn find_upstream(world: &mut World, leader: Member, probe: Probe, want: Want) {
    let is_faulty = world.is_faulty();
    if is_faulty && world.rng.percent(3) {
        world.oracle(leader.partition).needs.history_lags_until = world.now + ASKED_AGAIN;
        return world.count("questions that history left unanswered");
    }
    let mut delay = || match is_faulty && world.rng.percent(15) {
        true => world.rng.millis(10, 600),
        false => world.rng.millis(0, 3),
    };
    let (to_read, to_answer) = (delay(), delay());
    world.on(leader.pid, to_read, move |world| {
        let finished = world.oracle(leader.partition).finished();
        let matching = finished.flat_map(|ended| &ended.run).filter(|run| want.is_about(run));
        // Of equals, this takes the last, which is the newest.
        let found = matching.max_by_key(|run| run.state() == RunState::Succeeded);
        let run = found.cloned().map(Box::new);
        master::give_later(world, leader, to_answer, Input::UpstreamFound { probe, run });
    });
}
