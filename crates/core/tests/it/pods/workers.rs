//! Workers that cannot run pods, pods that cannot start, and what users are told of both.

use duely_proto::time::SECOND;
use duely_proto::v1::Progress;
use duely_proto::wire::{ClaimProgress, Ending, Grant, Heartbeat, from_worker};

use super::{end_pod, join, rig_with, started};
use crate::rig::{Rig, assert_has, jobs_of};

const FAULT: &str = "may not create jobs in namespace batch";

fn set_fault(rig: &mut Rig, worker: u64, fault: &str) {
    rig.relink(worker, |worker| worker.pods_fault = fault.into());
}

#[test]
fn without_a_worker_that_is_allowed_pods_why_says_which_flag_is_missing() {
    let mut rig = rig_with("");
    let run = rig.submit("p", &[]);
    for worker in 1..=2 {
        let why = rig.explain(run);
        assert_eq!(why.sentence, "No worker can run pods for queue default.");
        assert_has(&why.advice, &["--allow-pods"]);
        assert_eq!(rig.findings(), ["Error no_handler queue default"]);
        rig.join(worker, 1);
        assert_eq!(rig.claim(worker), None);
    }
}

#[test]
fn a_worker_with_a_fault_gets_other_work_and_pods_once_it_is_mended() {
    let mut rig = rig_with("lock: db");
    rig.apply("{name: h, lock: db, run: {handler: noop}}");
    join(&mut rig, 1, 2);
    set_fault(&mut rig, 1, FAULT);
    let (run, _) = (rig.submit("p", &[]), rig.submit("h", &[]));
    assert_eq!(jobs_of(&rig.run_all(1)), ["h"]);
    for _ in 0..2 {
        let sentence = format!("No worker can run pods for queue default. Worker w1 {FAULT}.");
        assert_eq!((rig.explain(run).sentence, rig.claim(1)), (sentence, None));
        assert_eq!(rig.findings(), ["Error no_handler queue default", "Warning no_pods worker w1"]);
        assert_eq!(rig.workers()[0].pods_fault, FAULT);
        rig.fail_over(SECOND);
    }
    set_fault(&mut rig, 1, "");
    assert_eq!((jobs_of(&rig.claim_all(1)), rig.findings()), (vec!["p"], vec![]));
}

#[test]
fn why_names_the_fault_of_the_one_worker_that_the_placement_allows() {
    let mut rig = rig_with("placement: {worker: w2}");
    (1..=2).for_each(|worker| join(&mut rig, worker, 1));
    set_fault(&mut rig, 2, FAULT);
    let run = rig.submit("p", &[]);
    assert_has(&rig.explain(run).sentence, &[&format!("Worker w2 {FAULT}.")]);
}

#[test]
fn a_broadcasts_copy_waits_out_its_workers_fault() {
    let mut rig = rig_with("mode: broadcast");
    (1..=2).for_each(|worker| join(&mut rig, worker, 1));
    let run = rig.submit("p", &[]);
    set_fault(&mut rig, 2, FAULT);
    rig.fail_over(SECOND);
    assert_eq!((rig.run_all(1).len(), rig.claim(2)), (1, None));
    assert_has(&rig.explain(run).sentence, &[FAULT]);
    set_fault(&mut rig, 2, "");
    assert_eq!((rig.run_all(2).len(), rig.state(run)), (1, "succeeded"));
}

#[test]
fn a_new_leader_does_not_go_by_the_fault_that_a_worker_joined_with() {
    let mut rig = rig_with("mode: broadcast");
    rig.join_as(1, 1, |worker| {
        worker.handlers.push("pod".into());
        worker.pods_fault = FAULT.into();
    });
    set_fault(&mut rig, 1, "");
    join(&mut rig, 2, 1);
    // It has yet to reach the new leader.
    rig.alive.remove(&1);
    rig.fail_over(0);
    let run = rig.submit("p", &[]);
    assert_eq!(rig.tasks(run).len(), 2);
}

fn say_trouble(rig: &mut Rig, grant: &Grant, message: &str) {
    let (claim, progress) = (grant.claim, Progress { fraction: 0.0, message: message.into() });
    let progress = vec![ClaimProgress { claim, progress: Some(progress) }];
    let beat = Heartbeat { claims: vec![claim], last_claim: claim, progress, ..<_>::default() };
    rig.say(1, from_worker::Kind::Heartbeat(beat));
}

#[test]
fn what_keeps_a_pod_from_starting_or_going_is_in_why_and_in_the_findings() {
    let (mut rig, run, grant) = started("");
    let trouble = "waiting for the pod of Job j to start: ImagePullBackOff";
    say_trouble(&mut rig, &grant, trouble);
    assert_eq!(rig.why(run), "pod");
    assert_has(&rig.explain(run).sentence, &["on worker w1", &format!("It is {trouble}.")]);
    assert_eq!(rig.findings(), [format!("Warning pod run {run}")]);
    say_trouble(&mut rig, &grant, "");
    assert_eq!((rig.why(run), rig.findings()), ("running".into(), vec![]));

    rig.cancel(run);
    say_trouble(&mut rig, &grant, "waiting to delete Job j: no route");
    assert_has(&rig.explain(run).sentence, &["waiting for its pod to go.", "no route"]);
    end_pod(&mut rig, &grant, Ending::Killed);
    assert_eq!(rig.findings(), [""; 0]);
}
