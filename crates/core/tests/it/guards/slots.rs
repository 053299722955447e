//! A worker's caps for its handlers, and its slots as they change.

use duely_core::{Command, Refusal, Reply};
use duely_proto::time::SECOND;
use duely_proto::v1::SetWorkerSlotsRequest;
use duely_proto::wire::{Ending, to_worker};

use crate::rig::{Rig, assert_has, jobs_of};

const JOBS: &str =
    "[{name: call, priority: 5, run: {http: {url: 'http://s/'}}}, {name: a, run: {handler: noop}}]";

fn set_slots(rig: &mut Rig, slots: u32) -> Result<Reply, Refusal> {
    let request = SetWorkerSlotsRequest { name: "w1".into(), slots, ..<_>::default() };
    rig.ask(Command::SetWorkerSlots(request))
}

fn told_slots(rig: &mut Rig) -> Vec<u32> {
    let slots = |message| match message {
        to_worker::Kind::Slots(slots) => Some(slots),
        _ => None,
    };
    rig.sent().into_iter().filter_map(slots).collect()
}

#[test]
fn a_capped_handler_leaves_the_other_slots_to_others_under_any_leader() {
    let mut rig = Rig::with(JOBS);
    rig.hello_extras.handler_slots.insert("http".into(), 2);
    rig.join(1, 8);
    let calls = rig.submit_many("call", 5);
    rig.submit_many("a", 2);
    let grants = rig.claim_all(1);
    assert_eq!(jobs_of(&grants), ["call", "call", "a", "a"]);
    rig.fail_over(SECOND);
    assert_eq!(rig.claim(1), None);
    let why = rig.explain(calls[2]);
    assert_eq!(why.cause, "handler_slots");
    assert_has(&why.sentence, &["cap for http", "w1 runs 2 at a time"]);
    let cap = rig.workers().remove(0).handler_slots.remove(0);
    assert_eq!((&*cap.handler, cap.running, cap.slots), ("http", 2, 2));

    // It is offered nothing that it would then be refused.
    rig.wait(SECOND);
    assert!(!rig.sent().iter().any(|message| matches!(message, to_worker::Kind::Offer(_))));
    rig.end(&grants[0], Ending::Succeeded);
    assert_eq!(jobs_of(&rig.claim_all(1)), ["call"]);
    assert_eq!(rig.format(), 1);
}

#[test]
fn a_worker_is_told_its_slots_on_every_link() {
    let mut rig = Rig::with(JOBS);
    rig.hello_extras.resizable = true;
    rig.join(1, 2);
    rig.list_masters(&[("old", 1)]);
    assert_has(&set_slots(&mut rig, 9).unwrap_err().message, &["old must be upgraded"]);
    rig.list_masters(&[]);
    rig.sent();
    set_slots(&mut rig, 9).unwrap();
    assert_eq!((told_slots(&mut rig), rig.format()), (vec![9], 2));
    // Its hello still says 2, as if it had not heard.
    rig.fail_over(SECOND);
    assert_eq!(told_slots(&mut rig), [9]);
    assert_eq!((rig.workers()[0].slots, rig.queues()[0].slots), (9, 9));
    assert_has(&set_slots(&mut rig, 0).unwrap_err().message, &["slots: it must be from 1"]);
}

#[test]
fn the_leader_holds_a_released_worker_down_but_cannot_raise_it() {
    let mut rig = Rig::with(JOBS).and_workers(1, 4);
    rig.list_masters(&[]);
    rig.submit_many("a", 10);
    let grants = rig.claim_up_to(1, 3);
    assert_has(&set_slots(&mut rig, 5).unwrap_err().message, &["too old to go above the 4"]);
    set_slots(&mut rig, 2).unwrap();
    rig.fail_over(SECOND);
    assert!(rig.kill_orders().is_empty());
    rig.end(&grants[0], Ending::Succeeded);
    assert_eq!(rig.claim(1), None);
    rig.end(&grants[1], Ending::Succeeded);
    assert_eq!(rig.claim_all(1).len(), 1);
    set_slots(&mut rig, 4).unwrap();
    assert_eq!(rig.claim_up_to(1, 2).len(), 2);
}

#[test]
fn a_direct_workers_standing_claims_do_not_outlast_a_lower_number() {
    for resizable in [false, true] {
        let mut rig = Rig::with(JOBS);
        rig.hello_extras.resizable = resizable;
        rig.join_direct(1, <_>::default());
        rig.stand(1, 4);
        set_slots(&mut rig, 1).unwrap();
        assert_eq!(rig.answers(), (0, if resizable { 4 } else { 0 }));
        rig.stand(1, usize::from(resizable));
        rig.submit_many("a", 3);
        rig.wait(SECOND);
        assert_eq!(rig.grants().len(), 1);
    }
}
