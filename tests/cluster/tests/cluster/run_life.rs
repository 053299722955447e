//! What happens to a run once it exists: retries, follow-ups, marks, bulk changes and lists.

use std::collections::BTreeSet;

use duely_harness::http::{Response, Server};
use duely_harness::now_ms;
use serde_json::{Value, json};

use crate::everyday::{
    assert_has, column, duely, json, piped, rfc3339, runs, text, until_file, wait_runs, with_worker,
};

#[test]
fn a_failed_run_is_retried_under_the_same_key() {
    let cluster = with_worker();
    cluster.apply(
        "{name: a, run: {shell: 'echo $DUELY_TASK_KEY $DUELY_ATTEMPT >> out; test -e mended'}}",
    );
    let id = cluster.run("a", &[]);
    cluster.wait_state(&id, "failed");
    assert_eq!(runs(&cluster, "--state failed")[0]["id"], id);

    cluster.write("mended", "");
    let run = json(&cluster, &format!("retry {id} --wait"));
    assert_eq!(column(&run["attempts"], "state"), ["failed", "succeeded"]);
    let lines = cluster.lines("out");
    assert_eq!(lines, [lines[0].clone(), lines[0].replace(" 1", " 2")]);
    assert_eq!(runs(&cluster, "--state failed"), [] as [Value; 0]);
    assert_has(&duely(&cluster, &format!("retry {id}")).fails(1), &["succeeded"]);
}

#[test]
fn mark_sets_the_outcome_of_a_finished_or_a_running_run() {
    let cluster = with_worker();
    cluster.apply(
        "- {name: fail, run: {shell: exit 1}}\n\
         - {name: hang, run: {shell: 'trap \"echo stopped >> out; exit\" TERM; echo up >> out; sleep 300 & wait'}}",
    );
    let failed = cluster.run("fail", &[]);
    cluster.wait_state(&failed, "failed");
    assert_eq!(json(&cluster, &format!("mark {failed} succeeded"))["state"], "succeeded");
    assert_eq!(runs(&cluster, "--state succeeded")[0]["id"], failed);

    let running = cluster.run("hang", &[]);
    cluster.wait_lines("out", 1);
    assert_has(
        &duely(&cluster, &format!("mark {running} failed --task nothing")).fails(1),
        &["nothing"],
    );
    duely(&cluster, &format!("mark {running} failed")).ok();
    assert_eq!(cluster.wait_lines("out", 2), ["up", "stopped"]);
    assert_has(text(&cluster.wait_state(&running, "failed")["reason"]), &["marked"]);
}

#[test]
fn bulk_changes_are_filtered_and_need_confirmation() {
    let cluster = with_worker();
    cluster.apply("- {name: a, run: {shell: test -e mended}}\n- {name: b, run: {shell: exit 1}}");
    for submit in ["run a", "run b", "run a --in 1h", "run b --in 1h"] {
        piped(&cluster, &format!("{submit} --batch -"), "{}\n".repeat(3)).ok();
    }
    wait_runs(&cluster, "--state failed", 6);
    let states = |job: &str| {
        let runs = Value::from(runs(&cluster, &format!("--job {job}")));
        column(&runs, "state").into_iter().map(String::from).collect::<BTreeSet<_>>()
    };

    assert_has(&duely(&cluster, "cancel --job a").fails(1), &["Cancel 3 runs", "--yes"]);
    assert_eq!(json(&cluster, "retry --state failed --dry-run")["matched"], 6);
    assert_eq!(states("a"), ["failed", "scheduled"].map(String::from).into());

    cluster.write("mended", "");
    assert_eq!(json(&cluster, "retry --job a --state failed --since 1h --yes")["changed"], 3);
    wait_runs(&cluster, "--state succeeded", 3);
    assert_eq!(json(&cluster, "cancel --job a --yes")["changed"], 3);
    assert_eq!(states("a"), ["cancelled", "succeeded"].map(String::from).into());
    assert_eq!(states("b"), ["failed", "scheduled"].map(String::from).into());
}

#[test]
fn lists_are_paged_and_filtered() {
    let cluster = with_worker();
    cluster.apply(
        "- {name: many, run: {handler: noop}}\n\
         - {name: twice, run: {shell: exit 1}, retry: {attempts: 2, backoff: 10ms}}",
    );
    let submit = |flags: &str, count| {
        piped(&cluster, &format!("run many {flags} --batch -"), "{}\n".repeat(count)).ok()
    };
    submit("--in 1h", 10_000);
    submit("--in 1h", 500);
    assert_eq!(json(&cluster, "cancel --all --yes")["changed"], 10_500);
    submit("--in 3h", 1500);
    let twice = cluster.run("twice", &[]);
    cluster.wait_state(&twice, "failed");

    let all = json(&cluster, "runs --limit 0");
    let ids = column(&all, "id");
    assert_eq!((ids.len(), ids.iter().collect::<BTreeSet<_>>().len()), (12_001, 12_001));
    assert_eq!(column(&json(&cluster, "runs --limit 1700"), "id"), ids[..1700]);

    let in_two_hours = rfc3339(now_ms() + 7_200_000);
    assert_eq!(runs(&cluster, &format!("--since {in_two_hours}")).len(), 1500);
    for filter in ["--job twice", "--state failed,running", "--min-attempts 2", "--until now"] {
        assert_eq!(column(&json(&cluster, &format!("runs {filter}")), "id"), [&twice], "{filter}");
    }
}

#[test]
fn follow_ups_get_the_outcome_even_across_a_failover() {
    let cluster = with_worker();
    cluster.master("m2", &[]).wait_ready();
    let hook = Server::scripted([Response::new(503, ""), Response::new(204, "")]);
    let wait = format!("echo up >> started; {}", until_file("go"));
    cluster.apply(&format!(
        r#"
- name: note
  run: {{shell: 'cat $DUELY_INPUT_FILE >> outcomes; echo >> outcomes'}}
- name: good
  run: {{shell: '{wait}; echo 42 > $DUELY_RESULT_FILE'}}
  on_success: {{job: note}}
  on_failure: {{job: note}}
- name: bad
  run: {{shell: '{wait}; exit 1'}}
  on_success: {{job: note}}
  on_finish: {{http: {{url: "{}"}}}}
"#,
        hook.url("/done"),
    ));
    let (good, bad) = (cluster.run("good", &[]), cluster.run("bad", &[]));
    cluster.wait_lines("started", 2);
    cluster.leader().kill9();
    cluster.write("go", "");

    let delivered = hook.wait_requests(2);
    let outcome = delivered[1].json();
    assert_eq!((text(&outcome["run"]), text(&outcome["state"])), (&*bad, "failed"), "{outcome}");
    let [note] = &wait_runs(&cluster, "--job note --state succeeded", 1)[..] else {
        panic!("one follow-up");
    };
    assert_eq!(note["parent"], good);
    let outcome: Value = serde_json::from_str(&cluster.lines("outcomes")[0]).unwrap();
    assert_eq!((text(&outcome["state"]), &outcome["result"]), ("succeeded", &json!(42)));
    assert_eq!(runs(&cluster, "--job note").len(), 1);
}
