//! What follows the end of a run.

use duely_core::Command;
use duely_proto::time::SECOND;
use duely_proto::v1::{Namespace, RunState};
use duely_proto::wire::Ending;

use crate::rig::{Rig, apply_request, pause};

#[test]
fn jobs_that_follow_each_other_twice_stay_within_the_quota_and_end() {
    let mut rig = Rig::with(
        "[{name: a, run: {handler: noop}, on_success: {job: b}, on_finish: {job: b}},
          {name: b, run: {handler: noop}, on_success: {job: a}, on_finish: {job: a}}]",
    );
    rig.join(1, 1);
    rig.set_quotas(Namespace { max_pending_runs: 5, ..<_>::default() });
    rig.submit("a", &[]);
    let mut ran = 0;
    while let Some(grant) = rig.claim(1) {
        rig.end(&grant, Ending::Succeeded);
        ran += 1;
        assert!(rig.pending() <= 5 && ran < 1_000);
    }
    let finished = rig.finished();
    assert_eq!(finished.len(), 1 + 2 * ran);
    let skipped = finished.iter().find(|run| run.state() == RunState::Skipped).unwrap();
    assert!(skipped.reason.ends_with("quota of 5 pending runs") && !skipped.parent.is_empty());
}

#[test]
fn a_failures_alert_goes_out_past_the_quota_and_its_second_follow_up_does_not() {
    let mut rig = Rig::with(
        "[{name: j, run: {handler: noop}, on_failure: {job: alert}, on_finish: {job: tidy}},
          {name: alert, run: {handler: noop}, priority: 1}, {name: tidy, run: {handler: noop}}]",
    );
    rig.join(1, 1);
    (0..3).for_each(|_| _ = rig.submit("j", &[]));
    rig.set_quotas(Namespace { max_pending_runs: 1, ..<_>::default() });
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    assert_eq!(rig.claim(1).unwrap().job, "alert");
    let ended: Vec<_> = rig.finished().into_iter().map(|run| (run.state(), run.job)).collect();
    assert_eq!(ended, [(RunState::Failed, "j".into()), (RunState::Skipped, "tidy".into())]);
}

const EXPIRING: &str = "{name: j, queue: own, run: {handler: noop}, expires: 1s,
                         on_failure: {http: {url: 'http://alerts.test/'}}}";

#[test]
fn the_alert_of_a_run_that_found_no_worker_goes_to_a_queue_that_has_one() {
    let mut rig = Rig::with(EXPIRING);
    rig.join_queue(1, 1, "another");
    rig.join(2, 1);
    rig.submit("j", &[]);
    rig.wait(2 * SECOND);
    assert_eq!((rig.claim(1), rig.claim(2).unwrap().job), (None, "j:on_failure".into()));
}

#[test]
fn an_alert_stays_on_its_jobs_queue_unless_that_is_paused() {
    let mut rig = Rig::with(EXPIRING);
    rig.join_queue(1, 1, "own");
    rig.join(2, 1);
    rig.submit("j", &[]);
    rig.wait(2 * SECOND);
    assert_eq!((rig.claim(2), rig.claim(1).unwrap().job), (None, "j:on_failure".into()));
    rig.ask(Command::PauseQueue(pause("own", ""))).unwrap();
    rig.submit("j", &[]);
    rig.wait(2 * SECOND);
    assert_eq!(rig.claim(2).unwrap().job, "j:on_failure");
}

#[test]
fn a_follow_up_can_name_its_queue_once_every_master_knows_that_field() {
    let mut request = apply_request(EXPIRING);
    request.jobs[0].on_failure.as_mut().unwrap().queue = "alerts".into();
    let mut rig = Rig::new();
    rig.list_masters(&[("old", 0), ("new", 2)]);
    let refusal = rig.try_apply(request.clone()).unwrap_err().message;
    assert!(
        refusal.starts_with("on_failure.queue: ")
            && refusal.ends_with("old must be upgraded first")
    );
    let format_of = |record: &Vec<u8>| record[7];
    assert!(rig.journal.iter().all(|record| format_of(record) == 1));

    rig.list_masters(&[("new", 2)]);
    rig.try_apply(request.clone()).unwrap();
    assert_eq!(format_of(rig.journal.last().unwrap()), 2);
    rig.fail_over(SECOND);
    rig.try_apply(request).unwrap();
    rig.join(1, 1);
    rig.join_queue(2, 1, "alerts");
    rig.submit("j", &[]);
    rig.wait(2 * SECOND);
    assert_eq!((rig.claim(1), rig.claim(2).unwrap().job), (None, "j:on_failure".into()));
}
