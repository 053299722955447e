//! `pause_after_failures`.

use duely_core::{Command, RefusalKind};
use duely_proto::RunId;
use duely_proto::time::SECOND;
use duely_proto::v1::{RunState, Submission};
use duely_proto::wire::{Ending, Outcome};

use crate::rig::{Rig, apply_request, assert_has, pause, run_of};

const JOB: &str = "{name: a, run: {handler: noop}, pause_after_failures: 3}";

fn run(rig: &mut Rig, ending: Ending) -> RunId {
    rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    rig.end_with(&grant, ending, Outcome { error: "no route".into(), ..<_>::default() });
    run_of(&grant)
}

#[test]
fn only_failures_in_a_row_count_and_the_count_outlasts_a_failover() {
    let mut rig = Rig::for_facts(JOB, 4);
    for ending in [Ending::Failed, Ending::Failed, Ending::Succeeded, Ending::Failed] {
        run(&mut rig, ending);
    }
    let cancelled = rig.submit("a", &[]);
    rig.cancel(cancelled);
    run(&mut rig, Ending::Failed);
    rig.fail_over(SECOND);
    assert_eq!((rig.job("a").paused, rig.job("a").failures_in_a_row), (false, 2));
    let last = run(&mut rig, Ending::Failed);
    rig.fail_over(SECOND);
    let job = rig.job("a");
    assert!(job.paused && job.self_paused);
    assert_has(&job.pause_note, &["3 runs failed in a row", &last.to_string(), "no route"]);
    assert_eq!(rig.why("a"), "self_paused");
    assert_eq!(rig.findings(), ["Warning self_paused job a"]);
}

#[test]
fn a_run_that_is_retried_or_marked_after_its_end_is_not_counted_again() {
    let mut rig = Rig::for_facts(JOB, 4);
    let (succeeded, failed) = (run(&mut rig, Ending::Succeeded), run(&mut rig, Ending::Failed));
    for _ in 0..3 {
        rig.retry(failed).unwrap();
        rig.fail_over(SECOND);
        let grant = rig.claim(1).unwrap();
        rig.end(&grant, Ending::Failed);
    }
    rig.mark(succeeded, "", RunState::Failed).unwrap();
    assert_eq!((rig.job("a").paused, rig.job("a").failures_in_a_row), (false, 1));
}

#[test]
fn it_stays_paused_through_an_apply_and_a_resume_starts_the_count_anew() {
    let mut rig = Rig::for_facts(JOB, 4);
    (0..3).for_each(|_| _ = run(&mut rig, Ending::Failed));
    rig.apply(&JOB.replace("name: a", "name: a, priority: 1"));
    let held = rig.submit("a", &[]);
    assert!(rig.claim(1).is_none() && rig.job("a").self_paused);
    rig.ask(Command::ResumeJob(pause("a", ""))).unwrap();
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    let job = rig.job("a");
    assert_eq!((run_of(&grant), job.paused, job.self_paused), (held, false, false));
    assert_eq!((job.failures_in_a_row, rig.findings()), (1, vec![]));
}

#[test]
fn its_schedule_stops() {
    let mut rig = Rig::for_facts(&JOB.replace("3}", "1, schedule: {every: 1s}}"), 4);
    rig.wait(SECOND);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    rig.wait(5 * SECOND);
    assert_eq!(rig.runs("a").len(), 1);
}

#[test]
fn it_is_refused_while_an_older_master_lives() {
    let mut rig = Rig::new();
    rig.list_masters(&[("old", 1)]);
    assert_eq!(rig.try_apply(apply_request(JOB)).unwrap_err().kind, RefusalKind::Precondition);
}

#[test]
fn a_success_in_the_same_batch_does_not_undo_the_failure_before_it() {
    let step = "{name: s, if: input.go, run: {handler: noop}}";
    let mut rig =
        Rig::for_facts(&format!("{{name: a, steps: [{step}], pause_after_failures: 1}}"), 4);
    let with = |input: &str| Submission { job: "a".into(), input: input.into(), ..<_>::default() };
    let runs = rig.try_submit(vec![with("{}"), with(r#"{"go": false}"#)]).unwrap();
    assert_eq!([rig.state(runs[0].0), rig.state(runs[1].0)], ["failed", "succeeded"]);
    assert!(rig.job("a").self_paused);
}
