//! Renaming a job: by the command, in a file, and in code.

use duely_core::{Command, Refusal, RefusalKind, Reply};
use duely_proto::direct::Declaration;
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::{self, ApplyRequest, ChangeAction};
use duely_proto::wire::{Ending, to_worker};

use crate::rig::{MINUTE, Rig, after, apply_request, assert_has, jobs_of, keyed, pause, run_of};

const NOOP: &str = "run: {handler: noop}";

fn rename(rig: &mut Rig, name: &str, new_name: &str) -> Result<v1::RenameJobResponse, Refusal> {
    let request =
        v1::RenameJobRequest { name: name.into(), new_name: new_name.into(), ..<_>::default() };
    match rig.ask(Command::RenameJob(request))? {
        Reply::Renamed(answer) => Ok(answer),
        other => panic!("a rename gave {other:?}"),
    }
}

fn names(rig: &Rig) -> Vec<String> {
    rig.jobs().into_iter().map(|job| job.name).collect()
}

#[test]
fn a_job_keeps_what_it_has_and_a_later_job_of_the_old_name_has_none_of_it() {
    let mut rig = Rig::for_facts(&format!("{{name: a, {NOOP}}}"), 4);
    let (first, _) = rig.try_submit(vec![keyed("a", "k")]).unwrap()[0];
    let grant = rig.claim(1).unwrap();
    rig.apply(&format!("{{name: a, {NOOP}, priority: 1}}"));
    rig.ask(Command::PauseJob(pause("a", "audit"))).unwrap();
    let before = rig.job("a");
    rename(&mut rig, "a", "b").unwrap();
    rig.apply(&format!("{{name: a, {NOOP}}}"));
    rig.fail_over(SECOND);
    let job = rig.job("b");
    assert_eq!((job.revision, job.pause_note, job.pending), (before.revision, "audit".into(), 1));
    assert!(rig.job_versions("b").iter().all(|it| it.spec.as_ref().unwrap().name == "b"));
    assert_eq!(rig.try_submit(vec![keyed("b", "k")]).unwrap(), [(first, true)]);
    assert!(!rig.try_submit(vec![keyed("a", "k")]).unwrap()[0].1);
    rig.end(&grant, Ending::Failed);
    assert_eq!((rig.ended(first).job, &*rig.attempts(first)[0].job), ("b".into(), "b"));
}

#[test]
fn no_instant_is_repeated_lost_or_moved() {
    let dues = |renamed: bool| {
        let job = format!("{{name: a, {NOOP}, schedule: {{every: 10s, jitter: 9s}}}}");
        let mut rig = Rig::for_facts(&job, 4);
        rig.work(1, 25 * SECOND);
        if renamed {
            rig.list_masters(&[]);
            rename(&mut rig, "a", "b").unwrap();
            rig.apply(&job.replace("name: a", "name: b, priority: 1"));
        }
        rig.work(1, 35 * SECOND);
        Vec::from_iter(rig.finished().iter().map(|run| run.due.micros()))
    };
    assert!(dues(false).len() >= 5);
    assert_eq!(dues(true), dues(false));
}

#[test]
fn the_jobs_that_name_it_follow_in_their_older_versions_and_their_waiting_runs() {
    let jobs = format!(
        "jobs:
          - {{name: a, {NOOP}}}
          - {{name: before, {NOOP}, on_success: {{job: a}}}}
          - {{name: needy, {NOOP}, needs: [{{job: a}}]}}
          - {{name: triggered, {NOOP}, trigger: {{job: a}}}}"
    );
    let mut rig = Rig::for_facts(&jobs, 4);
    rig.submit("needy", &[]);
    rig.answer_from_history();
    rig.submit_run(after("before", SECOND));
    rig.apply(&format!("{{name: before, {NOOP}}}"));
    assert_eq!(rename(&mut rig, "a", "b").unwrap().affected_jobs, ["needy", "triggered"]);
    rig.wait(2 * SECOND);
    let mut ran = Vec::from_iter(rig.run_all(1).into_iter().map(|grant| grant.job));
    ran[2..].sort();
    assert_eq!(ran, ["before", "b", "needy", "triggered"]);
    let back = v1::RollbackJobRequest { name: "before".into(), ..<_>::default() };
    rig.ask(Command::RollbackJob(back)).unwrap();
    rig.fail_over(SECOND);
    assert_eq!(rig.job("b").named_by.len(), 3);
}

#[test]
fn a_run_that_failed_under_the_old_name_is_retried_under_the_new() {
    let mut rig = Rig::for_facts(&format!("{{name: a, {NOOP}}}"), 4);
    rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    rename(&mut rig, "a", "b").unwrap();
    rig.retry(run_of(&grant)).unwrap();
    assert_eq!(jobs_of(&rig.run_all(1)), ["b"]);
}

#[test]
fn a_rename_that_cannot_hold_is_refused() {
    let mut rig = Rig::with(&format!("jobs: [{{name: a, {NOOP}}}, {{name: b, {NOOP}}}]"));
    rig.list_masters(&[("old", 1)]);
    assert_has(&rename(&mut rig, "a", "c").unwrap_err().message, &["old must be upgraded"]);
    start(&mut rig, 1, &[r#""name": "code", "on_success": {"job": "b"}"#]);
    for (old, new, kind, words) in [
        ("x", "c", RefusalKind::NotFound, "no job \"x\""),
        ("a", "b", RefusalKind::Conflict, "exists already"),
        ("a", "no good", RefusalKind::Invalid, "new_name"),
        ("code", "c", RefusalKind::Conflict, "`renamed_from: code`"),
        ("b", "c", RefusalKind::Conflict, "application \"shop\" names"),
    ] {
        let refusal = rename(&mut rig, old, new).unwrap_err();
        assert_eq!(refusal.kind, kind);
        assert_has(&refusal.message, &[words]);
    }
    assert_eq!(names(&rig), ["a", "b", "code"]);
}

#[test]
fn a_file_renames_with_renamed_from_even_when_it_prunes() {
    let file =
        |yaml: &str| ApplyRequest { owner: "git".into(), prune: true, ..apply_request(yaml) };
    let mut rig = Rig::new();
    rig.list_masters(&[]);
    rig.try_apply(file(&format!("{{name: a, {NOOP}}}"))).unwrap();
    let run = rig.submit_run(after("a", MINUTE));
    let renamed = file(&format!("{{name: b, renamed_from: a, {NOOP}}}"));
    let told = rig.try_apply(ApplyRequest { dry_run: true, ..renamed.clone() }).unwrap();
    assert_has(&told[0].diff, &["-name: a\n+name: b"]);
    assert_eq!((told.len(), names(&rig)), (1, vec!["a".to_string()]));
    let theirs = ApplyRequest { owner: "other".into(), ..renamed.clone() };
    assert_eq!(rig.try_apply(theirs).unwrap_err().kind, RefusalKind::Conflict);
    assert_eq!(rig.try_apply(renamed.clone()).unwrap()[0].version, 2);
    assert_eq!(rig.try_apply(renamed).unwrap()[0].action(), ChangeAction::Unchanged);
    let by_old_name = rig.submit_run(after("a", MINUTE));
    rig.fail_over(SECOND);
    assert_eq!([rig.run(run).job, rig.run(by_old_name).job], ["b", "b"]);
}

/// Starts a worker whose jobs have these fields, each with a handler of its own name.
fn start(rig: &mut Rig, worker: u64, jobs: &[&str]) -> Vec<String> {
    let job = |fields: &&str| {
        let name = fields.split('"').nth(3).unwrap();
        format!(r#"{{{fields}, "run": {{"handler": "{name}"}}}}"#)
    };
    let jobs = jobs.iter().map(job).collect();
    let code = Declaration { owner: "shop".into(), jobs, take_over: false };
    match rig.join_direct(worker, code).remove(0) {
        to_worker::Kind::Welcome(welcome) => welcome.warnings,
        other => panic!("a hello got {other:?}"),
    }
}

const OLD: [&str; 2] = [r#""name": "a""#, r#""name": "z", "on_success": {"job": "a"}"#];
const NEW: [&str; 2] =
    [r#""name": "b", "renamed_from": "a""#, r#""name": "z", "on_success": {"job": "b"}"#];

#[test]
fn old_replicas_do_not_bring_the_old_name_back_until_the_deploy_is_rolled_back() {
    let mut rig = Rig::new();
    start(&mut rig, 1, &OLD);
    let run = rig.submit_run(after("a", 10 * MINUTE));
    start(&mut rig, 2, &NEW);
    assert_has(&start(&mut rig, 3, &OLD)[0], &["\"a\" has been renamed, and stays \"b\""]);
    rig.fail_over(SECOND);
    rig.wait(10 * SECOND);
    assert_eq!((names(&rig), rig.run(run).job), (vec!["b".into(), "z".into()], "b".into()));
    assert_eq!((rig.job("b").version, rig.job("z").version, rig.findings()), (2, 1, vec![]));
    // The run must not wait for a handler that only the old code has.
    let handlers = rig.job_versions("b").into_iter().map(|it| it.spec.unwrap().run);
    assert!(Vec::from_iter(handlers).windows(2).all(|pair| pair[0] == pair[1]));
    rig.leave(2);
    rig.wait(7 * SECOND);
    assert_eq!((names(&rig), rig.run(run).job), (vec!["a".into(), "z".into()], "a".into()));
    assert_eq!(rig.job("a").named_by, ["z"]);
    start(&mut rig, 4, &NEW);
    assert_eq!(rig.run(run).job, "b");
}

#[test]
fn code_can_give_the_old_name_to_another_job_at_once() {
    let mut rig = Rig::new();
    start(&mut rig, 1, &OLD[..1]);
    let run = rig.submit_run(after("a", MINUTE));
    start(&mut rig, 2, &[OLD[0], NEW[0]]);
    assert_eq!((rig.run(run).job, rig.job("a").pending), ("b".into(), 0));
}
