//! Applying, pausing and deleting: each does what was agreed, and no more.

use duely_core::{Command, RefusalKind, Reply};
use duely_proto::time::{MILLI, Micros, SECOND};
use duely_proto::v1::{self, ChangeAction};

use crate::rig::{HOUR, Rig, after, apply_request, assert_has, delete, pause, submission};

const JOB: &str = "{name: j, run: {handler: noop}}";

fn expecting(yaml: &str, key: &str, revision: &str) -> v1::ApplyRequest {
    let expected_revisions = [(key.into(), revision.into())].into();
    v1::ApplyRequest { expected_revisions, ..apply_request(yaml) }
}

#[test]
fn a_job_that_was_deleted_and_made_again_conflicts_with_a_draft_of_the_old_one() {
    let mut rig = Rig::with(JOB);
    let opened = rig.job("j").revision;
    rig.ask(delete("j")).unwrap();
    rig.apply(JOB);
    let refusal = rig.try_apply(expecting(JOB, "job/j", &opened)).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::Conflict);
    assert_eq!(refusal.message, r#"job "j" was deleted and made again"#);
    rig.try_apply(expecting(JOB, "job/j", &rig.job("j").revision)).unwrap();
}

#[test]
fn a_change_to_a_calendar_has_a_diff_names_its_jobs_and_can_conflict() {
    let calendar = |day: &str| format!("calendars: [{{name: c, exclude_weekdays: [{day}]}}]\n");
    let user = "jobs: [{name: j, run: {handler: noop}, schedule: {every: 1d, calendar: c}}]";
    let mut rig = Rig::with(&(calendar("sat") + user));
    let dry_run = v1::ApplyRequest { dry_run: true, ..apply_request(&calendar("sun")) };
    let change = rig.try_apply(dry_run).unwrap().remove(0);
    assert_eq!((change.affected_count, change.affected_jobs), (1, vec!["j".into()]));
    assert!(change.diff.contains("sat") && change.diff.contains("sun"), "{}", change.diff);
    rig.try_apply(expecting(&calendar("sun"), "calendar/c", "")).unwrap_err();
    rig.try_apply(expecting(&calendar("sun"), "calendar/c", &change.old_revision)).unwrap();
    rig.try_apply(expecting(&calendar("mon"), "calendar/c", &change.old_revision)).unwrap_err();
}

#[test]
fn paused_in_a_file_pauses_and_resumes_without_a_new_version_and_is_kept_when_absent() {
    let mut rig = Rig::new();
    let mut apply = |paused| {
        let mut request = apply_request(JOB);
        request.jobs[0].paused = paused;
        let action = rig.try_apply(request).unwrap()[0].action();
        let job = rig.job("j");
        assert_eq!((job.version, job.spec.unwrap().paused), (1, None));
        (action, job.paused)
    };
    assert_eq!(apply(Some(true)), (ChangeAction::Created, true));
    assert_eq!(apply(None), (ChangeAction::Unchanged, true));
    assert_eq!(apply(Some(true)), (ChangeAction::Unchanged, true));
    assert_eq!(apply(Some(false)), (ChangeAction::Updated, false));
    assert_eq!(rig.format(), 1);
}

#[test]
fn a_second_pause_keeps_the_first_note_or_says_that_it_replaces_it() {
    let mut rig = Rig::with(JOB);
    for note in ["until the audit", ""] {
        assert_eq!(rig.warnings(Command::PauseJob(pause("j", note))), [""; 0]);
        assert_eq!(rig.warnings(Command::PauseQueue(pause("default", note))), [""; 0]);
    }
    assert_eq!(rig.job("j").pause_note, "until the audit");
    assert!(
        rig.warnings(Command::PauseQueue(pause("default", "new")))[0].contains("until the audit")
    );
}

#[test]
fn deleting_a_follow_up_names_the_jobs_that_need_it() {
    let mut rig =
        Rig::with(&format!("[{JOB}, {{name: k, run: {{handler: noop}}, on_failure: {{job: j}}}}]"));
    assert_eq!(rig.job("j").named_by, ["k"]);
    assert!(rig.warnings(delete("j"))[0].contains("the follow-up of 1 job (k)"));
    assert_eq!(rig.warnings(delete("k")), [""; 0]);
}

#[test]
fn a_rollback_says_which_version_it_drops() {
    let mut rig = Rig::new();
    for priority in 0..50 {
        rig.apply(&format!("{{name: j, run: {{handler: noop}}, priority: {priority}}}"));
    }
    let request = v1::RollbackJobRequest { name: "j".into(), ..<_>::default() };
    let Ok(Reply::Applied(answer)) = rig.ask(Command::RollbackJob(request)) else { panic!() };
    assert_eq!(answer.warnings, ["a job keeps 50 versions, so 1 is dropped"]);
}

#[test]
fn a_deleted_namespace_leaves_its_tokens() {
    let mut rig = Rig::new();
    rig.ask(Command::PutNamespace(v1::Namespace { name: "n".into(), ..<_>::default() })).unwrap();
    for (byte, names) in [(1, &["n"][..]), (2, &["n", "default"]), (3, &[])] {
        let (name, role) = (format!("t{byte}"), v1::Role::Operator.into());
        let namespaces = names.iter().map(|name| name.to_string()).collect();
        let token = v1::Token { name, role, namespaces, ..<_>::default() };
        rig.ask(Command::CreateToken { token, hash: [byte; 32] }).unwrap();
    }
    let delete = Command::DeleteNamespace(v1::NamespaceRequest { namespace: "n".into() });
    assert_eq!(rig.warnings(delete).len(), 2);
    let tokens = rig.tokens().into_iter();
    let left: Vec<_> = tokens.map(|token| (token.name, token.namespaces)).collect();
    assert_eq!(left, [("t2".into(), vec!["default".to_owned()]), ("t3".into(), Vec::new())]);
}

#[test]
fn deleting_a_job_cancels_the_runs_that_wait_and_lets_a_running_one_finish() {
    let mut rig = Rig::with(JOB).and_workers(1, 1);
    let (running, waiting) = (rig.submit("j", &[]), rig.submit_run(after("j", HOUR)));
    let grant = rig.claim(1).unwrap();
    rig.ask(delete("j")).unwrap();
    assert_eq!((rig.kill_orders(), rig.state(waiting)), (Vec::new(), "cancelled"));
    assert_has(&rig.ended(waiting).reason, &["deleted"]);
    let refusal = rig.ask(submission("j", &[])).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::NotFound);
    assert_has(&refusal.message, &[r#""j""#]);
    rig.fail_over(SECOND);
    rig.succeed(&grant, "");
    assert_eq!(rig.state(running), "succeeded");
}

#[test]
fn applying_an_unchanged_job_at_any_moment_moves_no_instant() {
    let job = "{name: j, schedule: {every: 50ms}, overlap: allow, run: {handler: noop}}";
    let mut rig = Rig::with(job).and_workers(1, 8);
    while rig.pending() < 40 {
        rig.wait(7 * MILLI);
        assert_eq!(rig.apply(job)[0].action(), ChangeAction::Unchanged);
    }
    let runs = rig.runs("j");
    assert!(runs.windows(2).all(|pair| pair[1].due.micros() - pair[0].due.micros() == 50 * MILLI));
    assert_eq!((runs.len(), rig.job("j").version), (40, 1));
}

#[test]
fn prune_touches_only_its_owners_jobs() {
    let owned = |owner: &str, names: &[&str]| {
        let job = |name| apply_request(&format!("{{name: {name}, run: {{handler: noop}}}}")).jobs;
        let jobs = names.iter().flat_map(job).collect();
        v1::ApplyRequest { owner: owner.into(), jobs, ..<_>::default() }
    };
    let prune = |names| v1::ApplyRequest { prune: true, ..owned("billing", names) };
    let names = |rig: &Rig| Vec::from_iter(rig.jobs().into_iter().map(|job| job.name)).join(" ");
    let mut rig = Rig::new();
    for request in [owned("billing", &["a", "b"]), owned("search", &["c"]), owned("", &["d"])] {
        rig.try_apply(request).unwrap();
    }
    assert_has(&rig.try_apply(prune(&["c"])).unwrap_err().message, &["search"]);
    let changes = rig.try_apply(v1::ApplyRequest { dry_run: true, ..prune(&["a"]) }).unwrap();
    assert_eq!((changes[1].action(), names(&rig)), (ChangeAction::Deleted, "a b c d".into()));
    rig.try_apply(prune(&["a"])).unwrap();
    assert_eq!(names(&rig), "a c d");
    rig.try_apply(v1::ApplyRequest { force: true, ..owned("billing", &["c"]) }).unwrap();
    rig.try_apply(prune(&[])).unwrap();
    assert_eq!(names(&rig), "d");
}

#[test]
fn every_change_is_a_version_and_concurrent_edits_conflict() {
    let mut rig = Rig::new();
    let mut edit = |actor, version| {
        let request = apply_request(&format!("{{name: j, run: {{shell: echo {actor}}}}}"));
        let expected_versions = [("j".into(), version)].into();
        rig.actor = actor;
        rig.try_apply(v1::ApplyRequest { expected_versions, ..request })
    };
    edit("ann", 0).unwrap();
    edit("bob", 1).unwrap();
    assert_has(&edit("cy", 1).unwrap_err().message, &["version 2", "bob changed it"]);
    let roll_back = |version| {
        Command::RollbackJob(v1::RollbackJobRequest { name: "j".into(), version, ..<_>::default() })
    };
    assert_has(&rig.ask(roll_back(9)).unwrap_err().message, &["1 to 2, not 9"]);
    rig.ask(roll_back(0)).unwrap();
    let versions = rig.job_versions("j");
    assert_eq!(Vec::from_iter(versions.iter().map(|it| &it.author)), ["cy", "bob", "ann"]);
    assert_has(&versions[0].diff, &["-  shell: echo bob", "+  shell: echo ann"]);
    let run = rig.submit("j", &[]);
    assert_eq!(rig.run(run).version, 3);
}
