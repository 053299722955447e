//! Pipelines.

use duely_harness::{Cluster, output};
use serde_json::json;

use crate::work::{Work, words};

#[test]
fn retry_and_mark_take_a_failed_pipeline_on_and_a_cycle_is_refused() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        r#"
- name: chain
  steps:
    - {name: first, run: {shell: echo first - >> out; echo 1 > $DUELY_RESULT_FILE}}
    - {name: broken, after: [first], run: {shell: echo broken $DUELY_TASK_KEY >> out; exit 1}}
    - {name: stuck, after: [broken], run: {shell: echo stuck - >> out; sh hold never}}
    - {name: last, after: [first, stuck], run: {shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}}
"#,
    );
    let run = cluster.run("chain", &[]);
    cluster.wait_state(&run, "failed");
    assert_eq!(
        cluster.tasks(&run),
        ["first succeeded", "broken failed", "stuck skipped", "last skipped"]
    );
    cluster.duely(&["retry", &run, "--wait"]).fails(1);
    cluster.duely(&["mark", &run, "succeeded", "--task", "broken"]).ok();
    let lines = cluster.wait_lines("out", 4);
    let steps: Vec<_> = lines.iter().map(|line| words::<2>(line)[0]).collect();
    assert_eq!(steps, ["first", "broken", "broken", "stuck"]);
    assert_eq!(lines[1], lines[2], "a retry keeps the task's key");

    cluster.duely(&["mark", &run, "succeeded", "--task", "stuck"]).ok();
    let ended = cluster.wait_state(&run, "succeeded");
    assert_eq!(ended["result"]["last"], json!({"first": 1, "stuck": null}), "{ended:#}");
    cluster.wait_row(&["workers"], json!({"name": "w1", "running": 0}));
    assert_eq!(cluster.lines("out"), lines);

    let cycle = "
name: ring
steps:
  - {name: eat, after: [sleep], run: {handler: noop}}
  - {name: sleep, after: [eat], run: {handler: noop}}
";
    let error = output(cluster.duely_command(&["apply", "-f", "-"]), cycle.as_bytes()).fails(1);
    assert!(["cycle", "eat", "sleep"].iter().all(|word| error.contains(word)), "{error}");
    cluster.duely(&["job", "get", "ring"]).fails(1);
}
