//! One-off runs: their parameters, times and keys.

use duely_core::{Effect, Input};
use duely_proto::time::{SECOND, timestamp};
use duely_proto::v1::submission::When;
use duely_proto::v1::submit_message::Kind;
use duely_proto::v1::{CancelOutcome, RunKey, Submission};

use crate::rig::{DAY, HOUR, MINUTE, Rig, after, assert_has, keyed, runs_of, submission};

fn working() -> Rig {
    Rig::with("[{name: j, run: {handler: noop}}, {name: other, run: {handler: noop}}]")
        .and_workers(1, 8)
}

#[test]
fn a_run_takes_its_parameters_over_the_jobs_and_must_give_the_required_ones() {
    let mut rig = working();
    rig.apply(
        "{name: j, run: {handler: noop}, params: {a: default, b: kept}, required_params: [order]}",
    );
    assert_has(&rig.ask(submission("j", &[])).unwrap_err().message, &["order"]);
    rig.submit("j", &[("order", "1"), ("a", "x=y")]);
    let params = rig.claim(1).unwrap().params;
    assert_eq!(format!("{params:?}"), r#"{"a": "x=y", "b": "kept", "order": "1"}"#);
}

#[test]
fn a_run_waits_for_its_time_through_a_failover() {
    let mut rig = working();
    let at = rig.wall() + HOUR;
    let run = rig.submit_run(Submission { when: Some(When::At(timestamp(at))), ..keyed("j", "") });
    rig.fail_over(HOUR - SECOND);
    assert_eq!((rig.claim(1), rig.state(run)), (None, "scheduled"));
    rig.wait(at - rig.wall());
    let grant = rig.claim(1).unwrap();
    assert_eq!((grant.due_us, grant.granted_us), (at, at));
}

#[test]
fn a_key_names_one_run_of_one_job_until_a_day_after_its_end() {
    let mut rig = working();
    let answers = rig.try_submit(["j", "j", "other"].map(|job| keyed(job, "k")).into()).unwrap();
    let (first, other) = (answers[0].0, answers[2].0);
    assert_eq!(answers, [(first, false), (first, true), (other, false)]);
    assert_eq!(runs_of(&rig.run_all(1)), [first, other]);
    rig.fail_over(DAY - MINUTE);
    assert_eq!(rig.try_submit(vec![keyed("j", "k")]), Ok(vec![(first, true)]));
    rig.wait(2 * MINUTE);
    assert!(rig.submit_run(keyed("j", "k")) > other);
}

#[test]
fn one_bad_run_refuses_its_whole_request() {
    let mut rig = working();
    let long = |size| "x".repeat(size);
    let params = [("a".into(), long(32 * 1024))].into();
    for (bad, parts) in [
        (Submission { input: long(8 * 1024 * 1024 + 1), ..keyed("j", "") }, ["input", "limit"]),
        (Submission { params, ..keyed("j", "") }, ["params", "limit"]),
        (keyed("j", &long(257)), ["key", "limit"]),
        (keyed("nothing", ""), ["job", "nothing"]),
        (after("j", -SECOND), ["delay", "negative"]),
        (after("j", 40_000 * DAY), ["delay", "100 years"]),
    ] {
        let refusal = rig.try_submit(vec![keyed("j", "good"), bad]).unwrap_err();
        assert_has(&refusal.message, &["runs[1]", parts[0], parts[1]]);
    }
    assert_has(&rig.try_submit(vec![keyed("j", ""); 10_001]).unwrap_err().message, &["10000"]);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn cancel_by_key_says_what_it_found_and_holds_if_it_comes_first() {
    let mut rig = working();
    let waiting = rig.submit_run(Submission { key: "waiting".into(), ..after("j", HOUR) });
    for _ in 0..2 {
        let answer = rig.cancel_key("j", "waiting");
        assert_eq!((answer.outcome(), answer.id), (CancelOutcome::Cancelled, waiting.to_string()));
    }
    assert_eq!(rig.cancel_key("j", "overtaken").outcome(), CancelOutcome::Unknown);
    rig.fail_over(SECOND);
    let overtaken = rig.submit_run(keyed("j", "overtaken"));
    assert_eq!([rig.state(waiting), rig.state(overtaken)], ["cancelled"; 2]);

    let done = rig.submit_run(keyed("j", "done"));
    assert_eq!(runs_of(&rig.run_all(1)), [done]);
    assert_eq!(rig.cancel_key("j", "done").outcome(), CancelOutcome::AlreadyStarted);
}

#[test]
fn a_bad_message_on_the_submit_topic_is_rejected_until_that_is_sent_and_stops_nothing() {
    let mut rig = working();
    rig.produce("", "nothing");
    rig.produce("nowhere", "j");
    rig.produce_message("", Kind::Cancel(RunKey { job: "j".into(), key: "paid".into() }));
    for key in ["paid", "twice", "twice"] {
        rig.produce_message("", Kind::Submit(keyed("j", key)));
    }
    let rejected = |rig: &mut Rig| {
        rig.wait(SECOND);
        let offset = |effect| if let Effect::Reject(it) = effect { Some(it.offset) } else { None };
        Vec::from_iter(rig.effects.drain(..).filter_map(offset))
    };
    assert_eq!(rejected(&mut rig), [0, 1]);
    rig.send(Input::RejectSent { offset: 0 });
    rig.fail_over(SECOND);
    assert_eq!((rejected(&mut rig), rig.input_offsets().1), (vec![1], 6));
    assert_eq!(rig.run_all(1).len(), 1);
    assert_eq!(rig.transcript(), ["12:00:00 cancelled", "12:00:00 succeeded"]);
}
