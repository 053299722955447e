//! A namespace's `max_attempt_age`.

use duely_core::Command;
use duely_proto::time::{SECOND, duration};
use duely_proto::v1::Namespace;
use duely_proto::wire::{Accepted, Ending, Outcome, report};

use crate::rig::{MINUTE, Rig, UNTIL_LOST, assert_has, runs_of};

fn namespace(age: i64) -> Namespace {
    Namespace { name: "default".into(), max_attempt_age: Some(duration(age)), ..<_>::default() }
}

#[test]
fn an_attempt_that_already_runs_is_stopped_and_keeps_its_lock_until_it_has() {
    let mut rig = Rig::with("{name: a, lock: db, timeout: 1h, run: {handler: noop}}");
    rig.join(1, 4);
    let [first, second] = [(); 2].map(|()| rig.submit("a", &[]));
    let grant = rig.claim(1).unwrap();
    rig.wait(30 * SECOND);
    rig.set_quotas(namespace(MINUTE));
    rig.wait(29 * SECOND);
    assert!(rig.kill_orders().is_empty());
    rig.wait(2 * SECOND);
    assert_eq!((rig.kill_orders(), rig.why(first)), (vec![grant.claim], "over_age".into()));

    // The order is on record, so it stands without the setting and the leader that gave it.
    rig.set_quotas(namespace(0));
    rig.fail_over(SECOND);
    assert_eq!((rig.kill_orders(), rig.claim(1)), (vec![grant.claim], None));
    rig.end(&grant, Ending::Killed);
    assert_eq!((rig.endings(first), rig.state(first)), (vec!["timed_out"], "failed"));
    assert_has(&rig.attempts(first)[0].error, &["max_attempt_age of 1m"]);
    assert_eq!(runs_of(&rig.claim_all(1)), [second]);
    rig.wait(2 * MINUTE);
    assert!(rig.kill_orders().is_empty());
}

#[test]
fn a_retry_has_an_age_of_its_own_and_a_success_that_came_first_stands() {
    let mut rig = Rig::with("{name: a, retry: {attempts: 2, backoff: 0s}, run: {handler: noop}}");
    rig.set_quotas(namespace(10 * SECOND));
    rig.join(1, 4);
    let run = rig.submit("a", &[]);
    for ending in [Ending::Killed, Ending::Succeeded] {
        let grant = rig.claim(1).unwrap();
        rig.wait(9 * SECOND);
        assert!(rig.kill_orders().is_empty());
        rig.wait(2 * SECOND);
        assert_eq!(rig.kill_orders(), [grant.claim]);
        rig.end(&grant, ending);
    }
    assert_eq!(rig.endings(run), ["timed_out", "succeeded"]);
}

#[test]
fn an_asynchronous_job_ends_though_no_worker_has_it() {
    let mut rig = Rig::with("{name: a, run: {http: {url: 'http://s/', async: true}}}");
    rig.set_quotas(namespace(10 * SECOND));
    rig.join(1, 4);
    let run = rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    rig.report(&grant, report::Kind::Accepted(Accepted { started_us: rig.wall() }));
    rig.leave(1);
    rig.fail_over(SECOND);
    rig.wait(8 * SECOND);
    assert_eq!(rig.state(run), "running");
    rig.wait(2 * SECOND);
    assert_eq!(rig.endings(run), ["timed_out"]);
    assert_has(&rig.attempts(run)[0].error, &["max_attempt_age"]);
}

#[test]
fn a_pod_keeps_its_age_when_it_is_adopted() {
    for is_over_age_when_adopted in [false, true] {
        let mut rig = Rig::new();
        rig.set_quotas(namespace(30 * SECOND));
        rig.apply("{name: p, lock: db, run: {pod: {image: i}}}");
        rig.join_as(1, 4, |worker| worker.handlers.push("pod".into()));
        let run = rig.submit("p", &[]);
        rig.claim(1).unwrap();
        rig.kill(1);
        rig.wait(UNTIL_LOST + 10 * SECOND);
        rig.fail_over(if is_over_age_when_adopted { MINUTE } else { SECOND });
        rig.join_as(2, 4, |worker| worker.handlers.push("pod".into()));
        let adopter = rig.claim(2).unwrap();
        assert_eq!((adopter.adopts, adopter.cancelled), (true, is_over_age_when_adopted));
        if !is_over_age_when_adopted {
            rig.wait(10 * SECOND);
            assert_eq!(rig.kill_orders(), [adopter.claim]);
        }
        assert_eq!(rig.lock_count(), 1);
        rig.end_with(&adopter, Ending::Killed, Outcome { pod_ended: true, ..<_>::default() });
        assert_eq!(rig.endings(run), ["lost", "timed_out"]);
        assert_eq!((rig.state(run), rig.lock_count()), ("failed", 0));
    }
}

#[test]
fn a_wrong_age_or_an_older_master_is_refused() {
    let mut rig = Rig::new();
    rig.list_masters(&[("old", 1)]);
    for (age, cause) in [(-SECOND, "from 1s"), (SECOND / 2, "from 1s"), (MINUTE, "old must be")] {
        let refusal = rig.ask(Command::PutNamespace(namespace(age))).unwrap_err();
        assert_has(&refusal.message, &["max_attempt_age", cause]);
    }
    assert_eq!(rig.format(), 1);
}
