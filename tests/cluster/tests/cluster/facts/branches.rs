//! A step's `if` and `when`.

use duely_harness::Cluster;

use super::sections::blocks;
use crate::everyday::{assert_has, text};
use crate::work::Work;

fn run_with(cluster: &Cluster, job: &str, input: &str) -> String {
    cluster.run(job, &["--input", &cluster.write("input.json", input)])
}

#[test]
fn the_manuals_pipeline_branches_undoes_and_cleans_up() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    for (step, rest) in [
        ("count", "cp \"$DUELY_INPUT_FILE\" \"$DUELY_RESULT_FILE\""),
        ("full", "test -e mended"),
        ("partial", ""),
        ("undo", ""),
        ("clean", ""),
    ] {
        cluster.write(&format!("{step}.sh"), format!("echo {step} >> \"$DUELY_RUN_ID\"\n{rest}\n"));
    }
    cluster.apply(&format!("{}lost_after: 10m\n", blocks("fan-out.md", "Branches", "yaml")[0]));
    let [small, large, odd] = [r#"{"rows": 20}"#, r#"{"rows": 1000.5}"#, "{}"]
        .map(|input| run_with(&cluster, "load", input));

    cluster.wait_state(&small, "succeeded");
    assert_eq!(cluster.lines(&small), ["count", "partial", "clean"]);
    assert_eq!(
        cluster.tasks(&small),
        ["count succeeded", "full skipped", "partial succeeded", "undo skipped", "clean succeeded"]
    );

    // Undoing does not make the run a success, and a retry decides the branches anew.
    assert_has(text(&cluster.wait_state(&large, "failed")["reason"]), &["full"]);
    assert_eq!(cluster.lines(&large), ["count", "full", "undo", "clean"]);
    cluster.release("mended");
    cluster.duely(&["retry", &large, "--wait"]).ok();
    assert_eq!(cluster.lines(&large)[4..], ["full", "clean"]);

    let failed = cluster.wait_state(&odd, "failed");
    assert_has(text(&failed["reason"]), &["if: `steps.count` has no field `rows`"]);
    assert_eq!(cluster.lines(&odd), ["count", "undo", "clean"]);
}

#[test]
fn a_wait_can_be_skipped_and_a_cancel_starts_no_further_step() {
    let cluster = Cluster::new().staffed(2, 1, 4);
    cluster.jobs(
        "
- name: pay
  params: {most: 100}
  steps:
    - {name: check, wait_for: checked, if: input.amount > int(params.most)}
    - {name: send, after: check, when: always, run: {shell: echo $DUELY_RUN_ID >> sent}}
",
    );
    let [small, large, dropped] = [100, 101, 102]
        .map(|amount| run_with(&cluster, "pay", &format!("{{\"amount\": {amount}}}")));
    cluster.wait_state(&small, "succeeded");
    cluster.wait_why(&large, "signal");
    cluster.wait_why(&dropped, "signal");
    cluster.fail_over();
    cluster.duely(&["cancel", &dropped]).ok();
    cluster.wait_state(&dropped, "cancelled");
    cluster.duely(&["signal", &large, "checked"]).ok();
    cluster.wait_state(&large, "succeeded");
    assert_eq!(cluster.lines("sent"), [small, large]);
}

#[test]
fn a_bad_condition_is_refused_at_apply_with_its_place() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    cluster.write(
        "bad.yaml",
        "\
name: bad
steps:
  - {name: count, run: {handler: noop}}
  - name: load
    after: count
    if: input.ok && steps.cuont.rows > 0
    run: {handler: noop}
",
    );
    cluster.leader();
    let error = cluster.duely(&["apply", "-f", "bad.yaml"]).fails(1);
    assert_has(&error, &["bad.yaml:6:21: steps[1].if: ", "did you mean `count`?"]);
    cluster.duely(&["job", "get", "bad"]).fails(1);
}
