//! What follows from an attempt's end: retries, backoff, checkpoints and state.

use std::collections::BTreeSet;

use duely_core::{Command, RefusalKind};
use duely_proto::AttemptToken;
use duely_proto::time::{MILLI, Micros, SECOND};
use duely_proto::v1::{CompleteAttemptRequest, HeartbeatAttemptRequest};
use duely_proto::wire::{Accepted, Ending, Grant, Outcome, report};

use crate::rig::{HOUR, MINUTE, Rig, UNTIL_LOST, assert_has, run_of};

fn job(rest: &str) -> Rig {
    Rig::with(&format!("{{name: j, run: {{handler: noop}}, {rest}}}")).and_workers(2, 8)
}

/// The next grant to either worker. Worker 1 asks first.
fn next_grant(rig: &mut Rig) -> Grant {
    let ask = |_| {
        rig.wait(5 * MILLI);
        rig.claim(1).or_else(|| rig.claim(2))
    };
    (0..1000).find_map(ask).expect("a grant within 5 s")
}

#[test]
fn retries_back_off_up_to_a_cap_and_prefer_another_worker() {
    let mut rig = job("retry: {attempts: 6, backoff: 100ms, max_backoff: 400ms}");
    let run = rig.submit("j", &[]);
    for _ in 0..6 {
        let grant = next_grant(&mut rig);
        rig.end(&grant, Ending::Failed);
    }
    let attempts = rig.attempts(run);
    assert_eq!((rig.state(run), attempts.len(), rig.ended(run).attempt_count), ("failed", 6, 6));
    let backoffs = [100..=125, 200..=250, 320..=400, 320..=400, 320..=400];
    for (pair, backoff) in attempts.windows(2).zip(backoffs) {
        assert_ne!(pair[0].worker, pair[1].worker);
        let waited = (pair[1].started.micros() - pair[0].ended.micros()) / MILLI;
        assert!(backoff.contains(&waited), "{waited} ms for a backoff of {backoff:?}");
    }
}

#[test]
fn backoff_is_jittered() {
    let mut rig = job("retry: {attempts: 2, backoff: 1h, max_backoff: 2h}");
    let runs = rig.submit_many("j", 8);
    rig.claim_all(1).iter().for_each(|grant| rig.end(grant, Ending::Failed));
    let waits = runs.iter().map(|run| {
        let why = rig.explain(run);
        assert_eq!(why.cause, "backoff");
        why.sentence
    });
    assert!(waits.collect::<BTreeSet<_>>().len() > 1);
}

#[test]
fn a_handler_can_put_its_retry_off_or_forbid_it() {
    let mut rig = job("retry: {attempts: 5, backoff: 10ms}");
    let run = rig.submit("j", &[]);
    let first = rig.claim(1).unwrap();
    rig.end_with(&first, Ending::Failed, Outcome { retry_after_us: HOUR, ..<_>::default() });
    rig.fail_over(HOUR - SECOND);
    assert_eq!(rig.claim(2), None);
    let second = next_grant(&mut rig);
    rig.end_with(&second, Ending::Failed, Outcome { no_retry: true, ..<_>::default() });
    assert_eq!((rig.state(run), rig.endings(run)), ("failed", vec!["failed"; 2]));
}

#[test]
fn only_failures_timeouts_and_stalls_spend_a_retry() {
    use Ending::{Failed, HandedBack, Interrupted, Lost, Stalled, TimedOut};
    let mut rig = job("retry: {attempts: 3, backoff: 10ms}");
    let run = rig.submit("j", &[]);
    for ending in [TimedOut, HandedBack, Interrupted, Stalled, Lost, Failed] {
        let grant = next_grant(&mut rig);
        rig.end(&grant, ending);
    }
    assert_eq!(rig.endings(run), ["timed_out", "interrupted", "stalled", "lost", "failed"]);
    assert_eq!(rig.state(run), "failed");
}

#[test]
fn a_job_that_must_never_run_twice_fails_when_it_is_interrupted() {
    let mut rig = job("retry: {lost: 0}");
    let run = rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Interrupted);
    assert_eq!((rig.state(run), rig.endings(run)), ("failed", vec!["interrupted"]));
}

#[test]
fn waiting_for_a_slot_spends_no_timeout() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, timeout: 2s}").and_workers(1, 1);
    let runs = rig.submit_many("j", 2);
    let first = rig.claim(1).unwrap();
    rig.wait(3 * SECOND);
    assert_eq!(rig.why(runs[1]), "slots_full");
    rig.succeed(&first, "");
    let second = rig.run_all(1).remove(0);
    assert_eq!((second.granted_us, second.timeout_us), (rig.wall(), 2 * SECOND));
    assert_eq!((rig.state(runs[1]), rig.ended(runs[1]).attempt_count), ("succeeded", 1));
}

#[test]
fn a_checkpoint_outlives_its_worker_and_its_leader() {
    let mut rig = job("retry: {lost: 1}");
    rig.submit("j", &[]);
    let first = rig.claim(1).unwrap();
    rig.report(&first, report::Kind::Checkpoint("half".into()));
    rig.kill(1);
    rig.fail_over(SECOND);
    rig.wait(UNTIL_LOST);
    assert_eq!(rig.claim(2).unwrap().checkpoint, "half");
}

#[test]
fn state_commits_only_with_success_and_its_runs_never_overlap() {
    let mut rig = job("stateful: true");
    rig.submit_many("j", 4);
    let mut seen = Vec::new();
    for (number, fails) in (1..).zip([false, true, false, false]) {
        let [grant] = &rig.claim_all(1)[..] else { panic!("one run at a time") };
        seen.push(grant.state.clone().unwrap());
        let outcome = Outcome { state: Some(format!("{number}")), ..<_>::default() };
        rig.end_with(grant, if fails { Ending::Failed } else { Ending::Succeeded }, outcome);
        rig.fail_over(SECOND);
    }
    assert_eq!(seen, ["", "1", "1", "3"]);
    assert_eq!(rig.job("j").state, "4");
}

#[test]
fn a_result_that_is_not_json_fails_without_a_retry() {
    let mut rig = job("retry: {attempts: 3}");
    let run = rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    rig.succeed(&grant, "not json");
    assert_eq!(rig.state(run), "failed");
    assert_has(&rig.ended(run).reason, &["result: it is not JSON"]);
}

#[test]
fn a_service_keeps_its_attempt_without_a_worker_for_as_long_as_it_sends_heartbeats() {
    let mut rig = Rig::with("{name: j, run: {http: {url: 'http://render.test/', async: true}}}");
    let hand_over = |rig: &mut Rig, worker| {
        rig.join(worker, 1);
        let grant = rig.claim(worker).unwrap();
        rig.report(&grant, report::Kind::Accepted(Accepted { started_us: rig.wall() }));
        rig.leave(worker);
        (AttemptToken::encode(grant.attempt.as_ref().unwrap()), grant)
    };
    let run = rig.submit("j", &[]);
    let (token, _) = hand_over(&mut rig, 1);
    let checkpoint = Some("frame-9".into());
    let beat = HeartbeatAttemptRequest { token, checkpoint, progress: None };
    rig.fail_over(SECOND);
    for _ in 0..2 {
        rig.wait(MINUTE - SECOND);
        rig.ask(Command::HeartbeatAttempt(beat.clone())).unwrap();
    }
    assert_eq!(rig.why(run), "callback");
    rig.wait(MINUTE + SECOND);
    assert_eq!(rig.ask(Command::HeartbeatAttempt(beat)).unwrap_err().kind, RefusalKind::NotFound);

    let (token, second) = hand_over(&mut rig, 2);
    assert_eq!((run_of(&second), &*second.checkpoint), (run, "frame-9"));
    let done = CompleteAttemptRequest { token, result: "7".into(), ..<_>::default() };
    rig.ask(Command::CompleteAttempt(done)).unwrap();
    assert_eq!((rig.endings(run), rig.ended(run).result), (vec!["lost", "succeeded"], "7".into()));
}
