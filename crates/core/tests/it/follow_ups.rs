//! What follows the end of a run.

use duely_core::Command;
use duely_proto::time::SECOND;
use duely_proto::v1::{Namespace, RunState, Trigger};
use duely_proto::wire::Ending;

use crate::rig::{Rig, apply_request, assert_has, delete, jobs_of, pause, run_of, sorted};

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

const FOLLOWED: &str = "
- {name: j, run: {handler: noop}, params: {a: '1'}, expires: 1s,
   on_success: {job: success}, on_failure: {job: failure}, on_finish: {job: finish}}
- {name: success, run: {handler: noop}}
- {name: failure, run: {handler: noop}}
- {name: finish, run: {handler: noop}}";

#[test]
fn each_way_of_ending_has_its_follow_ups() {
    let mut rig = Rig::with(FOLLOWED).and_workers(1, 4);
    for (ending, first) in [(Ending::Succeeded, "success"), (Ending::Failed, "failure")] {
        rig.submit("j", &[]);
        let grant = rig.claim(1).unwrap();
        rig.end(&grant, ending);
        assert_eq!(sorted(jobs_of(&rig.run_all(1))), sorted([first, "finish"]));
    }
    rig.submit("j", &[]);
    rig.wait(2 * SECOND);
    assert_eq!(sorted(jobs_of(&rig.run_all(1))), ["failure", "finish"], "after it was missed");
    let cancelled = rig.submit("j", &[]);
    rig.cancel(cancelled);
    assert_eq!(jobs_of(&rig.run_all(1)), ["finish"]);
    rig.submit("j", &[]);
    rig.ask(delete("j")).unwrap();
    assert_eq!(rig.claim(1), None, "deleting the job has no follow-up");
}

#[test]
fn a_follow_up_gets_the_outcome_once_though_the_leader_dies_before_it_commits_the_end() {
    let mut rig = Rig::with(FOLLOWED).and_workers(1, 4);
    let run = rig.submit("j", &[("b", "2")]);
    let grant = rig.claim(1).unwrap();
    rig.stalled = Some(Vec::new());
    rig.succeed(&grant, "4.20");
    rig.wait(SECOND);
    rig.stalled = None;
    rig.take_over();
    for _ in 0..2 {
        rig.succeed(&grant, "4.20");
        rig.fail_over(SECOND);
    }
    let grants = rig.run_all(1);
    assert_eq!(sorted(jobs_of(&grants)), ["finish", "success"]);
    let parts = [r#""run":"r-1""#, r#""state":"succeeded""#, r#""result":4.20}"#];
    assert_has(&grants[0].input, &parts);
    assert_eq!(grants[0].params, grant.params);
    let follow_up = rig.ended(run_of(&grants[0]));
    assert_eq!((follow_up.trigger(), follow_up.parent), (Trigger::FollowUp, run.to_string()));
}

#[test]
fn an_http_follow_up_is_retried_and_outlives_its_job() {
    let mut rig = Rig::with(
        "{name: j, run: {handler: noop}, on_finish: {http: {url: 'http://hooks.test/'}}}",
    )
    .and_workers(1, 1);
    rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    let refused = rig.claim(1).unwrap();
    rig.end(&refused, Ending::Failed);
    rig.ask(delete("j")).unwrap();
    rig.fail_over(5 * SECOND);
    let again = rig.claim(1).unwrap();
    assert_eq!((&*again.job, again.number, again.follow_up), ("j:on_finish", 2, true));
    assert_has(&again.input, &[r#""run":"r-1""#, r#""state":"failed""#]);
}

#[test]
fn a_follow_up_that_cannot_be_created_goes_on_record_as_failed() {
    let mut rig = Rig::with(FOLLOWED).and_workers(1, 1);
    rig.ask(delete("success")).unwrap();
    rig.apply("{name: finish, run: {handler: noop}, required_params: [order]}");
    rig.submit("j", &[]);
    assert_eq!(jobs_of(&rig.run_all(1)), ["j"]);
    for (job, cause) in [("success", "no job"), ("finish", "order")] {
        let record = rig.runs(job).remove(0);
        assert_eq!((record.state(), &*record.parent), (RunState::Failed, "r-1"));
        assert_has(&record.reason, &["it could not be created", cause]);
    }
}

#[test]
fn a_chain_of_follow_ups_ends_after_32() {
    let mut rig = Rig::with(
        "[{name: a, run: {handler: noop}, on_success: {job: b}},
          {name: b, run: {handler: noop}, on_success: {job: a}}]",
    )
    .and_workers(1, 1);
    rig.submit("a", &[]);
    assert_eq!(rig.run_all(1).len(), 1 + 32);
    assert_has(&rig.finished()[33].reason, &["32 follow-ups in a row"]);
}
