//! Jobs that workers' code declares.

use duely_core::{Command, RefusalKind};
use duely_proto::direct::Declaration;
use duely_proto::time::SECOND;
use duely_proto::v1::ApplyRequest;
use duely_proto::wire::to_worker;

use crate::rig::{Rig, apply_request, pause};

const FILE: &str = "{name: a, run: {handler: noop}, description: file}";

fn declaring(fields: &str) -> Declaration {
    let job = format!(r#"{{"name": "a", "run": {{"handler": "noop"}}, {fields}}}"#);
    Declaration { owner: "shop".into(), jobs: vec![job], take_over: false }
}

fn version(name: &str) -> Declaration {
    declaring(&format!(r#""description": "{name}""#))
}

fn described(rig: &Rig) -> (String, u32) {
    let job = rig.job("a");
    (job.spec.unwrap().description, job.version)
}

/// The warnings of a welcome, or the errors of a refusal.
fn start(rig: &mut Rig, worker: u64, code: Declaration) -> Result<Vec<String>, Vec<String>> {
    match rig.join_direct(worker, code).remove(0) {
        to_worker::Kind::Welcome(welcome) => Ok(welcome.warnings),
        to_worker::Kind::Invalid(it) => Err(it.errors.iter().map(ToString::to_string).collect()),
        other => panic!("a hello got {other:?}"),
    }
}

#[test]
fn old_replicas_do_not_undo_a_deploy_and_a_rollback_holds_once_the_new_ones_are_gone() {
    let mut rig = Rig::new();
    start(&mut rig, 1, version("old")).unwrap();
    start(&mut rig, 2, version("new")).unwrap();
    assert!(start(&mut rig, 3, version("old")).unwrap()[0].contains("stays at version 2"));
    rig.fail_over(SECOND);
    rig.wait(10 * SECOND);
    assert_eq!(described(&rig), ("new".into(), 2));
    rig.leave(2);
    rig.wait(4 * SECOND);
    assert_eq!(described(&rig), ("new".into(), 2));
    rig.wait(3 * SECOND);
    assert_eq!(described(&rig), ("old".into(), 3));
}

#[test]
fn paused_counts_only_when_the_job_is_created() {
    let mut rig = Rig::new();
    start(&mut rig, 1, declaring(r#""paused": true"#)).unwrap();
    assert!(rig.job("a").paused);
    start(&mut rig, 2, declaring(r#""paused": false, "priority": 1"#)).unwrap();
    assert!(rig.job("a").paused);
    rig.ask(Command::ResumeJob(pause("a", ""))).unwrap();
    start(&mut rig, 3, declaring(r#""paused": true, "priority": 2"#)).unwrap();
    assert!(!rig.job("a").paused);
}

#[test]
fn code_changes_a_files_job_only_by_taking_it_over() {
    let mut rig = Rig::with(FILE);
    assert!(start(&mut rig, 1, version("code")).unwrap()[0].contains("belongs to a file"));
    rig.wait(SECOND);
    assert_eq!(rig.findings(), ["Warning declaration job a"]);
    start(&mut rig, 2, Declaration { take_over: true, ..version("code") }).unwrap();
    rig.wait(2 * SECOND);
    assert_eq!((described(&rig), rig.findings()), (("code".into(), 2), vec![]));
    assert!(rig.job("a").declared && rig.job("a").owner == "shop");
}

#[test]
fn a_file_changes_a_declared_job_only_by_force_and_never_prunes_it() {
    let mut rig = Rig::new();
    start(&mut rig, 1, version("code")).unwrap();
    assert_eq!(rig.try_apply(apply_request(FILE)).unwrap_err().kind, RefusalKind::Conflict);
    let prune = ApplyRequest { owner: "shop".into(), prune: true, ..<_>::default() };
    assert_eq!(rig.try_apply(prune).unwrap(), []);
    rig.try_apply(ApplyRequest { force: true, ..apply_request(FILE) }).unwrap();
    start(&mut rig, 2, version("code")).unwrap();
    rig.wait(10 * SECOND);
    assert_eq!((described(&rig), rig.job("a").declared), (("file".into(), 2), false));
}

#[test]
fn a_bad_declaration_names_its_job_and_field_and_applies_nothing() {
    let mut rig = Rig::new();
    let mut error = |worker, mut code: Declaration| {
        code.jobs.push(r#"{"name": "good", "run": {"handler": "noop"}}"#.into());
        start(&mut rig, worker, code).unwrap_err().remove(0)
    };
    let shell = vec![r#"{"name": "a", "run": {"shell": "true"}}"#.into()];
    for (worker, (code, begins)) in (1..).zip([
        (declaring(r#""retry": {"attempts": "many"}"#), r#"job "a": retry.attempts: "#),
        (declaring(r#""on_failure": {"job": "nobody"}"#), r#"job "a": on_failure"#),
        (Declaration { jobs: shell, ..version("") }, r#"job "a": run: "#),
        (Declaration { owner: String::new(), ..version("") }, "owner: "),
    ]) {
        let error = error(worker, code);
        assert!(error.starts_with(begins), "{error}");
    }
    assert_eq!((rig.jobs(), rig.workers()), (vec![], vec![]));
}

#[test]
fn another_applications_job_is_refused() {
    let mut rig = Rig::new();
    start(&mut rig, 1, version("one")).unwrap();
    let other = Declaration { owner: "bank".into(), ..version("one") };
    assert!(start(&mut rig, 2, other).unwrap_err()[0].contains(r#"application "shop" declares"#));
}
