//! Steps that wait, and the fields that a step has of its own.

use duely_proto::time::{SECOND, duration};
use duely_proto::v1::{Approval, JobSpec, StepKind};
use duely_spec::{diff, to_yaml, validate, validate_approval, validate_signal_name, warnings};

use crate::{jobs, refusal};

fn with_step(step: &str) -> String {
    format!("{{name: a, steps: [{{name: s, {step}}}]}}")
}

fn kinds(job: &JobSpec) -> Vec<StepKind> {
    job.steps.iter().map(|step| step.kind()).collect()
}

#[test]
fn a_wrong_step_is_refused_once_by_field_and_cause() {
    let long_name = format!("wait_for: {}", "é".repeat(65));
    for (step, expected) in [
        ("after: []", "run: a step needs one of run, sleep, wait_for, approval"),
        ("approval: ", "write `approval: {}`"),
        ("run: {shell: x}, sleep: 1s", "sleep: cannot go with `run`"),
        ("wait_for: a, approval: {}", "approval: cannot go with `wait_for`"),
        ("sleep: soon", "sleep: "),
        ("wait: 1s", "wait: unknown field; did you mean `sleep`?"),
        ("sleep: 1s, timeout: 2s", "timeout: a step with `sleep` ends by itself"),
        ("sleep: 1s, queue: q", "queue: a step with `sleep` runs nothing, so it takes no `queue`"),
        ("sleep: 1s, mode: sharded, shards: 2", "mode: a step with `sleep` runs nothing"),
        ("sleep: 1s, map: {batch: 2}", "map: a step with `sleep` runs nothing"),
        ("wait_for: a, retry: {attempts: 2}", "retry: a step with `wait_for` runs nothing"),
        ("wait_for: a, stall_timeout: 1s", "stall_timeout: a step with `wait_for` runs nothing"),
        ("approval: {}, placement: any", "placement: a step with `approval` runs nothing"),
        ("approval: {}, lock: l", "lock: a step with `approval` runs nothing"),
        ("approval: {}, limit: l", "limit: a step with `approval` runs nothing"),
        ("wait_for: ''", "wait_for: a signal's name is required"),
        (r#"wait_for: "a\tb""#, "wait_for: must not hold a control character"),
        (long_name.as_str(), "wait_for: the size is 130 bytes, and the limit is 128"),
        ("wait_for: a, timeout: 0s", "timeout: must be more than zero"),
        ("approval: true", "approval: expected `{}`, or a mapping"),
        ("approval: {count: 0}", "approval.count: `0` must be a whole number from 1"),
        ("approval: {count: 101}", "approval.count: must be at most 100"),
        ("approval: {role: viewer}", "approval.role: `viewer` cannot approve"),
        ("run: {shell: x}, stall_timeout: 0s", "stall_timeout: must be more than zero"),
        ("run: {shell: x}, lock: 'a{b'", "lock: a brace has no partner"),
        ("run: {shell: x}, limit: '{item}'", "limit: `{item}` needs `mode: map`"),
    ] {
        let found = refusal(with_step(step));
        let is_right = found.contains(" steps[0].") && found.contains(expected);
        assert!(is_right && found.lines().count() == 1, "{step}: {found}");
    }
}

#[test]
fn raw_protobuf_cannot_give_a_step_two_things_to_do() {
    let mut job = jobs(&with_step("run: {shell: x}")).remove(0);
    job.steps[0].sleep = Some(duration(SECOND));
    assert!(validate(&job).unwrap_err().to_string().starts_with("steps[0].sleep: cannot go with"));
}

#[test]
fn the_jobs_templates_are_checked_against_the_steps_that_take_them() {
    let pipeline = |job: &str, step: &str| {
        format!(
            "{{name: a, {job}, steps: [{{name: s, run: {{shell: x}}, {step}}}, {{name: t, sleep: 1s}}]}}"
        )
    };
    jobs(&pipeline("lock: '{item}'", "mode: map"));
    jobs(&pipeline("lock_timeout: 1s", "lock: '{item.id}', mode: map"));
    for (job, step, expected) in [
        ("lock: '{item}'", "mode: map, lock: own", " lock: `{item}` needs `mode: map`"),
        ("lock_timeout: 1s", "limit: l", " lock_timeout: needs `lock`"),
        ("schedule: {every: 1h}", "lock: '{p}'", "steps[0].lock: a schedule gives no parameters"),
        ("placement: {hash: k}", "mode: broadcast", "placement.hash: picks one worker"),
    ] {
        let found = refusal(pipeline(job, step));
        assert!(found.contains(expected), "{job}, {step}: {found}");
    }
    jobs("{name: a, placement: {hash: k}, steps: [{name: s, sleep: 1s}]}");
}

#[test]
fn a_wait_takes_no_default_run() {
    let file = |step: &str| {
        let defaults = "defaults: {run: {shell: x}, lock_timeout: 1m}";
        format!(
            "{defaults}\njobs: [{{name: a, steps: [{{name: s, lock: l}}, {{name: t, {step}}}]}}]"
        )
    };
    for (step, kind) in [
        ("sleep: 0s", StepKind::Sleep),
        ("wait_for: a b", StepKind::Signal),
        ("approval: {}", StepKind::Approval),
    ] {
        let job = jobs(&file(step)).remove(0);
        assert_eq!(kinds(&job), [StepKind::Task, kind]);
        assert!(job.steps[1].run.is_none() && job.lock_timeout.is_some());
    }
    // Else the command would run where an approval was meant.
    assert!(refusal(file("approval: ")).contains("write `approval: {}`"));
}

#[test]
fn an_empty_approval_is_exported_and_a_change_to_it_shows() {
    let [old, new] =
        ["approval: {}", "approval: {count: 2}"].map(|it| jobs(&with_step(it)).remove(0));
    assert_eq!(kinds(&jobs(&to_yaml(&old))[0]), [StepKind::Approval]);
    let changes = diff(Some(&old), Some(&new));
    assert!(changes.contains("-    approval: {}\n") && changes.contains("count: 2\n"), "{changes}");
}

#[test]
fn a_wait_without_end_is_warned_of_where_it_may_surprise() {
    let warned = |job: &str, step: &str| {
        let job = jobs(&format!("{{name: a, {job}, steps: [{{name: s, {step}}}]}}")).remove(0);
        warnings::of_job(&job).iter().map(ToString::to_string).collect::<String>()
    };
    assert!(
        warned("timeout: 1h", "approval: {}").starts_with("steps[0].approval: the job's `timeout`")
    );
    assert!(warned("schedule: {every: 1h}", "wait_for: x").contains("later instants are skipped"));
    for (job, step) in [
        ("timeout: 1h, schedule: {every: 1h}", "wait_for: x, timeout: 1m"),
        ("timeout: 1h, schedule: {every: 1h}", "sleep: 1m"),
        ("schedule: {every: 1h}, overlap: skip", "approval: {}"),
        ("priority: 1", "approval: {}"),
    ] {
        assert_eq!(warned(job, step), "");
    }
}

#[test]
fn signals_and_approvals_from_code_keep_the_same_rules() {
    assert_eq!(validate_signal_name("name", &"é".repeat(64)), Ok(()));
    assert_eq!(validate_signal_name("name", "").unwrap_err().field, "name");
    let approval = |role: &str| Approval { role: role.into(), ..Approval::default() };
    assert_eq!(validate_approval(&approval("Admin")), Ok(()));
    assert_eq!(validate_approval(&approval("worker")).unwrap_err().field, "role");
}
