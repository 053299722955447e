//! The worker's rules for one attempt's steps.

use duely_ledger::{BranchId, CallId, StepAction, StepTracker};
use duely_proto::direct::{StepCode, StepRecord, step_report};
use duely_proto::v1::StepKind::{self, Child, Code, Sleep};
use duely_proto::v1::StepState::{self, Cancelled, Failed, Queued, Succeeded, Waiting};

fn record(name: &str, revision: u32, kind: StepKind, state: StepState) -> StepRecord {
    let (name, kind, state) = (name.into(), kind.into(), state.into());
    StepRecord { name, revision, kind, state, linger_us: 10, ..StepRecord::default() }
}

fn code(error: &str) -> step_report::Kind {
    step_report::Kind::Code(StepCode { error: error.into(), ..StepCode::default() })
}

/// The action's name, and the revision of a report.
fn poll(tracker: &mut StepTracker, call: CallId) -> String {
    match tracker.poll(call) {
        StepAction::Send(report) => format!("Send {}", report.revision),
        other => format!("{other:?}").split('(').next().unwrap().into(),
    }
}

/// Makes a whole call that needs no answer, and gives its action.
fn replay(tracker: &mut StepTracker, name: &str, kind: StepKind) -> String {
    let call = tracker.begin(name, kind).unwrap();
    let action = poll(tracker, call);
    tracker.end(call);
    action
}

fn uncaught(tracker: &StepTracker) -> Vec<String> {
    tracker.summary(false).unwrap().uncaught
}

#[test]
fn a_step_runs_until_it_is_on_record_and_only_a_higher_revision_answers_it() {
    let mut tracker = StepTracker::new(false);
    assert_eq!(tracker.summary(false), None);
    let call = tracker.begin("a", Code).unwrap();
    assert_eq!(poll(&mut tracker, call), "Run");
    assert_eq!(tracker.report(call, code("broke"), None).unwrap().revision, 0);
    assert_eq!(poll(&mut tracker, call), "Wait");
    assert_eq!(tracker.learn(record("a", 2, Code, Queued)), [call]);
    assert_eq!(tracker.learn(record("a", 1, Code, Waiting)), []);
    assert_eq!(poll(&mut tracker, call), "Run");
    assert_eq!(tracker.report(call, code(""), None).unwrap().revision, 2);
    tracker.learn(record("a", 2, Code, Queued));
    assert_eq!(poll(&mut tracker, call), "Wait");
    tracker.learn(record("a", 3, Code, Succeeded));
    assert_eq!(poll(&mut tracker, call), "Succeeded");
}

#[test]
fn a_name_is_numbered_from_its_second_use_and_keeps_its_kind() {
    let mut tracker = StepTracker::new(false);
    tracker.learn(record("a#2", 1, Sleep, Succeeded));
    let first = tracker.begin("a", Code).unwrap();
    assert!(tracker.begin("a", Code).unwrap_err().contains("under way already"));
    assert!(tracker.begin("", Code).is_err() && tracker.begin("a#2", Code).is_err());
    assert!(tracker.has_begun("a") && !tracker.has_begun("a#2"));
    tracker.end(first);
    let second = tracker.begin("a", Code).unwrap();
    assert_eq!(tracker.step_name(second), "a#2");
    let StepAction::Invalid(error) = tracker.poll(second) else { panic!("the kind has changed") };
    assert!(error.contains("a#2") && error.contains("sleep") && error.contains("code"), "{error}");
}

#[test]
fn an_error_is_uncaught_until_its_own_branch_or_a_later_one_begins_a_step() {
    let mut tracker = StepTracker::new(false);
    for name in ["a", "b"] {
        tracker.learn(record(name, 1, Code, Failed));
    }
    assert_eq!(replay(&mut tracker, "a", Code), "Failed");
    assert_eq!(uncaught(&tracker), ["a"]);

    let [left, right] = [(); 2].map(|()| tracker.begin_branch(BranchId::default()));
    tracker.enter(left);
    replay(&mut tracker, "b", Code);
    tracker.end_branch(left);
    tracker.enter(right);
    replay(&mut tracker, "sibling", Code);
    tracker.end_branch(right);
    assert_eq!(uncaught(&tracker), ["b"]);

    tracker.enter(BranchId::default());
    replay(&mut tracker, "mend", Code);
    assert!(uncaught(&tracker).is_empty());
}

#[test]
fn a_handler_is_idle_only_while_every_call_and_branch_is_blocked() {
    let mut tracker = StepTracker::new(false);
    tracker.learn(record("nap", 1, Sleep, Waiting));
    tracker.learn(StepRecord { linger_us: 80, ..record("long", 1, Sleep, Waiting) });
    let nap = tracker.begin("nap", Sleep).unwrap();
    assert_eq!(tracker.linger(), None);
    tracker.poll(nap);
    assert_eq!(tracker.linger(), Some(10));

    let branch = tracker.begin_branch(BranchId::default());
    assert_eq!(tracker.linger(), None);
    tracker.enter(branch);
    let long = tracker.begin("long", Sleep).unwrap();
    tracker.poll(long);
    assert_eq!(tracker.linger(), Some(80));
    // Even before the call is polled again.
    tracker.learn(record("long", 2, Sleep, Succeeded));
    assert_eq!(tracker.linger(), None);
    tracker.end(long);
    assert_eq!(tracker.linger(), None);
    tracker.end_branch(branch);
    assert_eq!(tracker.linger(), Some(10));

    tracker.stop();
    assert_eq!(poll(&mut tracker, nap), "Stopped");
    tracker.end(nap);
    assert_eq!(tracker.summary(true).unwrap().awaited, ["nap"]);
    assert!(tracker.summary(false).unwrap().awaited.is_empty());
}

#[test]
fn after_a_stop_a_result_is_reported_and_an_error_is_not() {
    let mut tracker = StepTracker::new(false);
    let [good, bad] = ["good", "bad"].map(|name| tracker.begin(name, Code).unwrap());
    assert_eq!([good, bad].map(|call| poll(&mut tracker, call)), ["Run", "Run"]);
    tracker.stop();
    assert!(tracker.report(good, code(""), None).is_some());
    assert_eq!(tracker.report(bad, code("stopped"), None), None);
    assert_eq!(replay(&mut tracker, "later", Code), "Stopped");
}

#[test]
fn the_cancellation_comes_once_at_the_first_unfinished_step() {
    let mut tracker = StepTracker::new(true);
    tracker.learn(record("charge", 1, Code, Succeeded));
    tracker.learn(record("nap", 2, Sleep, Cancelled));
    assert_eq!(replay(&mut tracker, "charge", Code), "Succeeded");
    let nap = tracker.begin("nap", Sleep).unwrap();
    assert_eq!([poll(&mut tracker, nap), poll(&mut tracker, nap)], ["Send 2", "Wait"]);
    tracker.learn(record("nap", 3, Sleep, Cancelled));
    assert_eq!(poll(&mut tracker, nap), "Cancelled");
    assert_eq!(replay(&mut tracker, "refund", Code), "Run");
}

#[test]
fn each_branch_meets_the_cancellation_and_passes_it_to_its_parent() {
    let mut tracker = StepTracker::new(true);
    let [left, right] = [(); 2].map(|()| tracker.begin_branch(BranchId::default()));
    tracker.enter(left);
    let call = tracker.begin("pack", Code).unwrap();
    tracker.poll(call);
    tracker.learn(record("pack", 1, Code, Cancelled));
    assert_eq!(poll(&mut tracker, call), "Cancelled");
    tracker.end(call);
    tracker.end_branch(left);
    tracker.enter(right);
    assert_eq!(replay(&mut tracker, "ship", Code), "Send 0");
    tracker.end_branch(right);
    tracker.enter(BranchId::default());
    assert_eq!(replay(&mut tracker, "refund", Code), "Run");
}

#[test]
fn a_start_is_over_once_there_is_a_child_whatever_has_become_of_it() {
    let start = |cancelled, state, child: &str| {
        let mut tracker = StepTracker::new(cancelled);
        tracker.learn(StepRecord { child: child.into(), ..record("a", 1, Child, state) });
        let call = tracker.start_child("a").unwrap();
        let started = poll(&mut tracker, call);
        tracker.end(call);
        let call = tracker.await_child("a");
        [started, poll(&mut tracker, call)]
    };
    assert_eq!(start(false, Waiting, "r-2"), ["Succeeded", "Wait"]);
    assert_eq!(start(false, Failed, "r-2"), ["Succeeded", "Failed"]);
    assert_eq!(start(true, Cancelled, "r-2"), ["Succeeded", "Send 1"]);
    assert_eq!(start(false, Failed, "")[0], "Failed");
    assert_eq!(start(true, Cancelled, "")[0], "Send 1");
    assert_eq!(start(false, Queued, "r-2")[0], "Run");
}
