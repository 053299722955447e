//! The link, the lease, locks and the dispatch topic.

use std::time::Duration;

use duely_backend::{Entry, Lock};
use duely_harness::{PATIENCE, eventually};
use duely_proto::time::SECOND;
use duely_proto::wire::{self, Ending, Grant, to_worker};
use duely_service::now_us;
use prost::Message;

use crate::leader::Leader;
use crate::rig::{Rig, handler, is_dead, shell};

fn registration(rig: &Rig) -> Option<Entry> {
    let prefix = rig.backend.names.workers(0);
    rig.runtime.block_on(rig.backend.coordinator.list(&prefix)).unwrap().pop()
}

#[test]
fn the_link_follows_the_key_and_lists_what_still_runs() {
    let mut rig = Rig::with(|settings| settings.token = Some("t0ken\n".into()), |worker| worker);
    rig.start(shell("echo > started; sleep 300"));
    rig.wait_file("started");
    let (first, claim) = {
        let script = rig.leader.script();
        (script.hellos[0].clone(), script.granted[0].0)
    };
    rig.elect(Leader::default());
    eventually("a heartbeat", PATIENCE, || rig.leader.script().heartbeat.claims == [claim]);
    let script = rig.leader.script();
    assert!(script.hellos[0].worker == first.worker && script.hellos[0].stream > first.stream);
    assert_eq!(script.authorization.as_deref(), Some("Bearer t0ken"));
}

#[test]
fn times_are_on_the_leaders_clock_and_follow_its_steps() {
    let mut rig = Rig::new();
    let ahead = Leader::default();
    ahead.script().skew_us = 1000 * SECOND;
    rig.elect(ahead);
    let skew = || ((rig.run(handler("noop")).started_us - now_us()) as f64 / 1e8).round() * 100.0;
    assert_eq!(skew(), 1000.0);
    rig.leader.script().skew_us = -500 * SECOND;
    eventually("the step to be noticed", PATIENCE, || {
        (rig.leader.script().heartbeat.clock_offset_us - 500 * SECOND).abs() < SECOND
    });
    assert_eq!(skew(), -500.0);
}

#[test]
fn a_new_secret_is_announced() {
    let rig = Rig::new();
    rig.result(handler("noop"));
    std::fs::write(rig.path("secrets/NEW"), "1").unwrap();
    eventually("another hello", PATIENCE, || {
        rig.leader.script().hellos.last().unwrap().worker.as_ref().unwrap().secrets
            == ["NEW", "PIN"]
    });
}

#[test]
fn a_lost_lease_stops_lock_holders_only_and_the_worker_registers_again() {
    let rig = Rig::new();
    let plain = rig.start(shell("until [ -e go ]; do sleep 0.05; done"));
    let locked = rig.start(Grant { lock: "k".into(), ..shell("echo $$ > pid; sleep 300") });
    let (pid, old) = (rig.wait_file("pid"), registration(&rig).unwrap());
    rig.runtime.block_on(rig.backend.coordinator.revoke(old.lease)).unwrap();
    assert_eq!(rig.outcome(locked).ending(), Ending::Lost);
    assert!(is_dead(&pid));
    assert_eq!(eventually("a new key", PATIENCE, || registration(&rig)).key, old.key);
    std::fs::write(rig.path("go"), "").unwrap();
    assert_eq!(rig.outcome(plain).ending(), Ending::Succeeded);
}

#[test]
fn a_key_deleted_from_under_its_lease_is_put_back() {
    let rig = Rig::new();
    let old = eventually("a key", PATIENCE, || registration(&rig));
    assert!(rig.runtime.block_on(rig.backend.coordinator.delete_if(&old.key, &old.value)).unwrap());
    assert_eq!(eventually("a new key", PATIENCE, || registration(&rig)).key, old.key);
}

#[test]
fn a_lock_is_free_by_the_time_of_the_report_and_another_holder_keeps_the_job_out() {
    let rig = Rig::new();
    let locked = || Grant { lock: "k".into(), ..shell("echo ran >> ran") };
    rig.result(locked());
    let (etcd, name) = (&rig.backend.coordinator, rig.backend.names.lock("default", "k"));
    let taken = rig.runtime.block_on(async {
        etcd.try_lock(&name, "", etcd.grant(Duration::from_secs(3600)).await?).await
    });
    assert_eq!(taken, Ok(Lock::Held));
    let busy = rig.run(locked());
    assert!(
        busy.ending() == Ending::LockBusy && busy.error.starts_with("held outside"),
        "{busy:?}"
    );
    assert_eq!(rig.wait_file("ran"), "ran\n");
}

#[test]
fn a_backlog_longer_than_the_buffer_is_claimed_and_committed_past_corrupt_messages() {
    let rig = Rig::new();
    let (topic, writer) =
        (rig.backend.names.dispatch("default", "default"), rig.backend.topics.writer().unwrap());
    for number in 0..10_000 {
        let ticket = Some(wire::Ticket { epoch: 1, number });
        let event = wire::Dispatch { ticket, ..Default::default() }.encode_to_vec();
        let payload = if number % 1000 == 0 { &b"\xff\xff"[..] } else { &event };
        eventually("room to write", PATIENCE, || writer.send(&topic, 0, payload));
    }
    eventually("every offset to be committed", PATIENCE, || {
        let lag = rig.runtime.block_on(rig.backend.topics.group_lag(&topic)).unwrap();
        lag[0].committed == Some(10_000)
    });
    eventually("a claim for each", PATIENCE, || rig.leader.script().heartbeat.last_claim == 9_990);
}

#[test]
fn a_drain_order_interrupts_and_leaves_nothing() {
    let mut rig = Rig::with(|settings| settings.drain_timeout = Duration::ZERO, |worker| worker);
    let run = rig.start(shell("echo > started; sleep 300"));
    rig.wait_file("started");
    rig.leader.script().send(to_worker::Kind::Drain(wire::Drain {}));
    assert_eq!(rig.outcome(run).ending(), Ending::Interrupted);
    rig.exit().unwrap();
    assert!(registration(&rig).is_none());
    eventually("its files to go", PATIENCE, || rig.path("temp").read_dir().unwrap().count() == 0);
}

#[test]
fn an_idle_worker_that_is_stopped_says_goodbye() {
    let mut rig = Rig::new();
    eventually("a heartbeat", PATIENCE, || rig.leader.script().heartbeat.id > 0);
    rig.stop.cancel();
    rig.exit().unwrap();
    eventually("the goodbye", PATIENCE, || rig.leader.script().goodbye);
}
