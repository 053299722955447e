//! An admin who keeps alert routes, and a leader's deliveries to receivers that come and go.

use duely_core::{AlertTry, Command, Reply};
use duely_proto::time::MILLI;
use duely_proto::v1::{AlertKind, AlertRoute, AlertService, NameRequest};

use crate::clients::{self, Expecting, request};
use crate::oracle::alerts::{EVERYTHING, received};
use crate::workload::list_masters;
use crate::world::{Member, NAMESPACES, World};

/// A second route, for failures alone, which comes and goes.
const FAILURES: &str = "failures";
const LOOK_EVERY: i64 = 200 * MILLI;

pub fn keep_routes(world: &mut World, partition: usize) {
    if !world.scenario.has_alerts() || !world.is_faulty() {
        return;
    }
    world.any_leader(partition).into_iter().for_each(|leader| list_masters(world, leader));
    let namespace = String::from(NAMESPACES[partition]);
    let set = |name: &str, kinds| {
        let (namespace, service) = (namespace.clone(), AlertService::Webhook.into());
        Command::SetAlertRoute(AlertRoute {
            namespace,
            name: name.into(),
            service,
            kinds,
            ..<_>::default()
        })
    };
    let command = match world.oracle(partition).alerts.has_route(EVERYTHING) {
        false => set(EVERYTHING, Vec::new()),
        true if world.rng.percent(70) => set(FAILURES, vec![AlertKind::RunFailed.into()]),
        true => Command::DeleteAlertRoute(NameRequest { namespace, name: FAILURES.into() }),
    };
    request(world, partition, command);
    let pause = world.rng.millis(200, 1_500);
    world.after(pause, move |world| keep_routes(world, partition));
}

pub fn start_delivering(world: &mut World, leader: Member, epoch: u64) {
    if world.scenario.has_alerts() {
        [EVERYTHING, FAILURES]
            .into_iter()
            .for_each(|route| look_later(world, leader, epoch, route));
    }
}

fn look_later(world: &mut World, leader: Member, epoch: u64, route: &'static str) {
    world.on(leader.pid, LOOK_EVERY, move |world| deliver(world, leader, epoch, route));
}

fn deliver(world: &mut World, member: Member, epoch: u64, route: &'static str) {
    let Some(leader) = world.node(member).leader().filter(|it| it.epoch() == epoch) else { return };
    if leader.routes_with_notices().iter().all(|(_, name)| name != route) {
        return look_later(world, member, epoch, route);
    }
    let namespace = NAMESPACES[member.partition];
    let send = move |world: &mut World, reply| {
        let Ok(Reply::AlertNotice(next)) = reply else {
            return look_later(world, member, epoch, route);
        };
        let (notice, is_taken) = (next.0, !world.is_faulty() || world.rng.percent(60));
        if is_taken {
            received(world.oracle(member.partition), &notice, epoch);
        }
        let (fault, is_last) = ((!is_taken).then(|| "it answered 503".into()), is_taken);
        let tried = AlertTry {
            namespace: namespace.into(),
            route: route.into(),
            notice: notice.id,
            fault,
            is_last,
        };
        let go_on = move |world: &mut World, _| deliver(world, member, epoch, route);
        let answered_in = world.rng.millis(1, 150);
        world.on(member.pid, answered_in, move |world| {
            clients::send(
                world,
                member,
                Command::AlertTried(tried),
                Expecting::Then(Box::new(go_on)),
            );
        });
    };
    let next = Command::NextAlertNotice { namespace: namespace.into(), route: route.into() };
    clients::send(world, member, next, Expecting::Then(Box::new(send)));
}
