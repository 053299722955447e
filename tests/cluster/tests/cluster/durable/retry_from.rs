//! `duely retry --from` on a pipeline.

use duely_harness::Cluster;
use serde_json::json;

use crate::everyday::{assert_has, duely};
use crate::work::{Work, words};

#[test]
fn a_pipeline_that_succeeded_runs_again_from_a_step_with_new_keys() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.jobs(
        "
- name: etl
  steps:
    - {name: extract, run: &run {shell: 'echo $DUELY_STEP $DUELY_TASK_KEY >> out; wc -l < out > $DUELY_RESULT_FILE'}}
    - {name: aside, after: extract, run: *run}
    - {name: clean, after: aside, run: *run}
    - {name: ok, after: clean, approval: {}}
    - {name: load, after: [extract, ok], run: *run}
    - {name: apart, after: extract, sleep: 0s}
",
    );
    let run = cluster.run("etl", &[]);
    let from = |step: &str| duely(&cluster, &format!("retry {run} --from {step}"));
    let approve = || {
        cluster.wait_why(&run, "approval");
        cluster.duely(&["approve", &run]).ok();
        cluster.wait_state(&run, "succeeded")["steps"].clone()
    };
    cluster.wait_why(&run, "approval");
    from("clean").fails(1);
    let before = approve();
    assert_has(&from("claen").fails(1), &["claen"]);
    duely(&cluster, "retry --job etl --from clean").fails(2);

    from("clean").ok();
    let after = approve();
    let lines = cluster.lines("out");
    let [steps, keys] =
        [0, 1].map(|word| Vec::from_iter(lines.iter().map(|line| words::<2>(line)[word])));
    assert_eq!(steps, ["extract", "aside", "clean", "load", "clean", "load"]);
    assert!(keys[2] != keys[4] && keys[3] != keys[5], "{keys:?}");
    for kept in [0, 1, 5] {
        assert_eq!(before[kept], after[kept]);
    }
    assert_eq!([&after[2]["result"], &after[4]["result"]], [&json!(5), &json!(6)]);
    cluster.wait_row(&["audit", "--search", "clean"], json!({"subject": run}));
}
