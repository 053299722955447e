//! Campaigning for a partition's leader key, and spreading two leaders over the masters.

use duely_core::{Input, Probe};
use duely_proto::time::{MILLI, SECOND};

use crate::etcd::{self, Etcd};
use crate::master::{self, Replica};
use crate::standby::{self, Watch};
use crate::world::{JOURNAL_BROKERS, Member, Pid, World};

const POLL: i64 = 500 * MILLI;
/// How long a master leaves the key to others, after resigning or when it leads more than they do.
const COURTESY: i64 = 500 * MILLI;
const BALANCE_EVERY: i64 = SECOND;

#[derive(Default)]
pub struct Election {
    pub holds_key: bool,
    pub watch: Option<Watch>,
    /// When the position on the journal last changed, on the master's monotonic clock.
    pub journal_moved: i64,
    resign: bool,
    confirm: Option<Probe>,
    not_before: i64,
    /// The key is free, and has been left to a less loaded master once.
    gave_way: bool,
    /// A call to etcd is under way.
    calling: bool,
    /// Tells the timer of the latest pass from earlier ones.
    passes: u64,
}

/// What a pass found or made of the key.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Created,
    Own,
    Anothers,
    Free,
    LeftToAnother,
}

pub fn confirm(world: &mut World, member: Member, probe: Probe) {
    world.replica(member).election.confirm = Some(probe);
    campaign(world, member);
}

pub fn resign(world: &mut World, member: Member) {
    world.replica(member).election.resign = true;
    campaign(world, member);
}

/// One pass: keep the master's lease, resign if told to, and take the key if it is free.
pub fn campaign(world: &mut World, member: Member) {
    let (now, Member { pid, partition }) = (world.now, member);
    let reaches_journal = world.blocked(JOURNAL_BROKERS[partition], pid) == 0;
    let Replica { election, leadership, node, has_stopped, .. } = world.replica(member);
    if std::mem::replace(&mut election.calling, true) {
        return;
    }
    let (confirm, resign) = (election.confirm.take(), std::mem::take(&mut election.resign));
    let can_lead = leadership.is_some() || (reaches_journal && node.hole().is_none());
    let stands = can_lead && !resign && !*has_stopped && now >= election.not_before;
    let may_give_way = leadership.is_none() && !election.gave_way;
    let pass = move |etcd: &mut Etcd, now| {
        let lease = etcd.keep_master_alive(now, pid);
        etcd.leaders[partition].take_if(|(holder, _)| resign && *holder == pid);
        let key = match etcd.leaders[partition] {
            Some((holder, _)) if holder == pid => Key::Own,
            Some(_) => Key::Anothers,
            None if !stands => Key::Free,
            None if may_give_way && etcd.lead_over_least_loaded(pid) > 0 => Key::LeftToAnother,
            None => {
                etcd.leaders[partition] = Some((pid, lease));
                etcd.rewrites[partition] += 1;
                Key::Created
            }
        };
        (key, etcd.anothers_key(partition, pid))
    };
    etcd::ask(world, pid, pass, move |world, found| {
        found.into_iter().for_each(|(_, anothers)| standby::saw_key(world, member, anothers));
        let key = found.map(|(key, _)| key);
        let (now, election) = (world.now, &mut world.replica(member).election);
        let mut inputs = Vec::new();
        if let Some(key) = key {
            let held = matches!(key, Key::Created | Key::Own);
            if resign || key == Key::LeftToAnother {
                election.not_before = now + COURTESY;
            }
            if key != Key::Free {
                election.gave_way = key == Key::LeftToAnother;
            }
            inputs.extend(confirm.map(|probe| Input::KeyConfirmed { probe, held }));
            // The reply to the pass that created the key may have been lost.
            if (!std::mem::replace(&mut election.holds_key, held) && held) || key == Key::Created {
                inputs.push(Input::Elected);
            }
        } else {
            election.resign |= resign;
        }
        (election.calling, election.passes) = (false, election.passes + 1);
        let has_orders = election.resign || election.confirm.is_some();
        let (passes, pause) = (election.passes, if has_orders { MILLI } else { POLL });
        world.on(pid, pause, move |world| {
            if world.replica(member).election.passes == passes {
                campaign(world, member);
            }
        });
        inputs.into_iter().for_each(|input| master::give_later(world, member, 0, input));
    });
}

pub fn start_balancing(world: &mut World, pid: Pid) {
    if world.partitions.len() > 1 {
        balance_after(world, pid, BALANCE_EVERY, false);
    }
}

/// A master that leads both partitions while another leads none hands the second over. If that
/// keeps coming back, it tries less and less often.
fn balance_after(world: &mut World, pid: Pid, pause: i64, handed_over: bool) {
    let has_surplus = move |etcd: &mut Etcd, _| etcd.lead_over_least_loaded(pid) >= 2;
    let decide = move |world: &mut World, has_surplus: Option<bool>| {
        let hands_over = has_surplus == Some(true);
        let pause = if hands_over && handed_over { 4 * pause } else { BALANCE_EVERY };
        balance_after(world, pid, pause, hands_over);
        if hands_over {
            world.count("handovers to spread the leaders");
            master::give(world, Member { pid, partition: 1 }, Input::Yield);
        }
    };
    world.on(pid, pause, move |world| etcd::ask(world, pid, has_surplus, decide));
}
