//! What `why`, the findings and the warnings say.

use duely_core::{Command, Input, LinkId};
use duely_proto::time::SECOND;
use duely_proto::v1::{self, RunState};
use duely_proto::wire::Ending;

use crate::rig::{Rig, pause, set_limit};

#[test]
fn what_holds_work_on_purpose_is_named_and_is_no_fault() {
    let mut rig = Rig::with(
        "[{name: q, queue: other, run: {handler: noop}}, {name: p, run: {handler: noop}},
          {name: l, limit: db, run: {handler: noop}}, {name: c, concurrency: 1, run: {handler: noop}},
          {name: s, stateful: true, run: {handler: noop}}]",
    );
    rig.join(1, 8);
    rig.ask(Command::PauseQueue(pause("other", ""))).unwrap();
    rig.ask(Command::PauseJob(pause("p", ""))).unwrap();
    rig.ask(set_limit("db", 1)).unwrap();
    assert_eq!(rig.findings(), [""; 0]);
    for job in ["q", "p", "l", "l", "c", "c", "s", "s"] {
        rig.submit(job, &[]);
    }
    rig.claim_all(1);
    rig.wait(2 * SECOND);
    assert_eq!(
        rig.findings(),
        [
            "Ok queue_paused queue other",
            "Ok paused job p",
            "Ok concurrency job c",
            "Ok limit limit db",
            "Ok overlap run r-8"
        ]
    );
}

#[test]
fn a_slot_that_has_just_come_free_is_no_room_for_a_task_far_behind() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}}");
    rig.join(1, 2);
    let runs: Vec<_> = (0..10).map(|_| rig.submit("j", &[])).collect();
    let grant = rig.claim(1).unwrap();
    rig.claim(1).unwrap();
    rig.end(&grant, Ending::Succeeded);
    let last = rig.explain(runs[9]);
    assert_eq!((rig.why(runs[2]), last.cause.as_str()), ("dispatching".into(), "slots_full"));
    assert!(last.sentence.ends_with("and 7 are ahead of it."), "{last:?}");
}

#[test]
fn a_worker_whose_token_was_revoked_is_not_blamed_on_the_network() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}}");
    rig.join(1, 2);
    let (running, waiting) = (rig.submit("j", &[]), rig.submit("j", &[]));
    rig.claim(1).unwrap();
    rig.send(Input::LinkRefused { link: LinkId(1), reason: "its token t was revoked".into() });
    rig.send(Input::LinkClosed(LinkId(1)));
    for run in [running, waiting] {
        assert_eq!(rig.explain(run).sentence, "Worker w1 is shut out: its token t was revoked.");
    }
    assert_eq!(rig.findings(), ["Warning worker_refused worker w1"]);
}

#[test]
fn a_name_that_nothing_uses_gets_a_warning() {
    let mut rig = Rig::with(
        "{name: j, run: {handler: noop}, limit: 'cust/{customer}', required_params: [customer]}",
    );
    for (name, warnings) in [("cust/42", 0), ("cust/*", 1), ("cust/{customer}", 1), ("cst/42", 1)] {
        assert_eq!(rig.warnings(set_limit(name, 2)).len(), warnings, "{name}");
    }
    for (name, warnings) in [("default", 0), ("defualt", 1)] {
        assert_eq!(rig.warnings(Command::PauseQueue(pause(name, ""))).len(), warnings, "{name}");
    }
    assert!(rig.queues().iter().all(|queue| queue.paused));
}

#[test]
fn cancelled_shards_are_counted_as_cancelled() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: 4}");
    rig.join(1, 4);
    let run = rig.submit("j", &[]);
    let grants = rig.claim_all(1);
    rig.end(&grants[0], Ending::Succeeded);
    rig.cancel(run);
    grants[1..].iter().for_each(|grant| rig.end(grant, Ending::Killed));
    let ended = rig.ended(run);
    let v1::Stage { succeeded, cancelled, .. } = ended.stages[0];
    assert_eq!((ended.state(), succeeded, cancelled), (RunState::Cancelled, 1, 3));
}
