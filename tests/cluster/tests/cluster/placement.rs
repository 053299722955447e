//! Which worker gets a task.

use duely_harness::Cluster;

use crate::work::Work;

#[test]
fn a_task_waits_for_a_worker_that_may_run_it_and_spends_no_attempt() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    cluster.worker("no-shell", &[]);
    cluster.jobs(
        r#"
- {name: any, run: &say {shell: echo $DUELY_JOB $DUELY_WORKER $DUELY_ATTEMPT >> out}}
- {name: labelled, placement: {labels: {gpu: "yes"}}, run: *say}
- {name: named, placement: {worker: chosen}, run: *say}
- {name: elsewhere, queue: other, run: *say}
- {name: nothing, run: {handler: noop}}
"#,
    );
    let runs = ["any", "labelled", "named", "elsewhere"].map(|job| cluster.run(job, &[]));
    cluster.wait_state(&cluster.run("nothing", &[]), "succeeded");
    cluster.wait_why(&runs[0], "no_handler");
    cluster.hire("plain", 4, &["--label", "gpu=no"]);
    cluster.wait_state(&runs[0], "succeeded");
    cluster.wait_why(&runs[1], "placement");
    cluster.wait_why(&runs[2], "placement");
    cluster.wait_why(&runs[3], "no_worker");

    cluster.hire("fancy", 4, &["--label", "gpu=yes"]);
    cluster.hire("chosen", 4, &[]);
    cluster.hire("apart", 4, &["--queue", "other"]);
    for run in &runs {
        cluster.wait_state(run, "succeeded");
    }
    let wanted = ["any plain 1", "elsewhere apart 1", "labelled fancy 1", "named chosen 1"];
    assert_eq!(cluster.sorted("out"), wanted);
}
