//! Callers that wait for a run's end.

use duely_core::{Command, Effect, Input, RequestId};
use duely_proto::RunId;
use duely_proto::time::{SECOND, duration};
use duely_proto::v1::{self, AttemptState, RunState};
use duely_proto::wire::Ending;

use crate::rig::Rig;

const JOBS: &str = "[{name: a, run: {handler: noop}, retry: {attempts: 2, backoff: 1s}}]";

fn watch(rig: &mut Rig, namespace: &str, run: RunId) {
    rig.send(Input::Watch { id: RequestId(7), namespace: namespace.into(), run, wait: 5 * SECOND });
}

fn answers(rig: &mut Rig) -> Vec<Option<v1::Run>> {
    let answer = |effect| match effect {
        Effect::WatchEnded { run, .. } => Some(run.map(|run| *run)),
        _ => None,
    };
    rig.effects.drain(..).filter_map(answer).collect()
}

#[test]
fn a_submission_that_waits_gets_its_run_from_the_commit_of_its_end_and_no_sooner() {
    let mut rig = Rig::with(JOBS).and_workers(1, 1);
    let (runs, wait) = (vec![v1::Submission { job: "a".into(), ..<_>::default() }], 5 * SECOND);
    let wait = Some(duration(wait));
    rig.request(Command::Submit(v1::SubmitRequest { runs, wait, ..<_>::default() }));
    let first = rig.claim(1).unwrap();
    rig.end(&first, Ending::Failed);
    rig.wait(2 * SECOND);
    assert_eq!(answers(&mut rig), []);

    let second = rig.claim(1).unwrap();
    rig.stalled = Some(Vec::new());
    rig.succeed(&second, "42");
    assert_eq!(answers(&mut rig), []);
    let [record] = rig.stalled.take().unwrap().try_into().expect("one record, with no linger");
    rig.append(record);
    rig.send(Input::Roster(None));
    let [Some(run)] = &answers(&mut rig)[..] else { panic!("no whole run") };
    assert_eq!((run.state(), &*run.result), (RunState::Succeeded, "42"));
    let states = Vec::from_iter(run.attempts.iter().map(v1::Attempt::state));
    assert_eq!(states, [AttemptState::Failed, AttemptState::Succeeded]);
}

#[test]
fn a_caller_that_has_missed_an_attempt_is_sent_to_history_when_the_run_ends() {
    let mut rig = Rig::with(JOBS).and_workers(1, 1);
    let run = rig.submit("a", &[]);
    let first = rig.claim(1).unwrap();
    rig.end(&first, Ending::Failed);
    watch(&mut rig, "default", run);
    rig.wait(2 * SECOND);
    assert_eq!(answers(&mut rig), []);
    let second = rig.claim(1).unwrap();
    rig.succeed(&second, "42");
    assert_eq!(answers(&mut rig), [None]);
}

#[test]
fn a_watch_ends_with_nothing_for_another_namespace_for_a_finished_run_and_at_its_time() {
    let mut rig = Rig::with(JOBS).and_workers(1, 1);
    let run = rig.submit("a", &[]);
    watch(&mut rig, "other", run);
    assert_eq!(answers(&mut rig), [None]);

    watch(&mut rig, "default", run);
    rig.wait(4 * SECOND);
    assert_eq!(answers(&mut rig), []);
    rig.wait(2 * SECOND);
    assert_eq!(answers(&mut rig), [None]);

    rig.run_all(1);
    assert_eq!(answers(&mut rig), []);
    watch(&mut rig, "default", run);
    assert_eq!(answers(&mut rig), [None]);
}
