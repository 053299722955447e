//! A job with several schedules, and one with several follow-ups.

use duely_harness::{Cluster, PATIENCE, eventually};

use crate::everyday::{assert_has, runs, text};
use crate::work::Work;

#[test]
fn two_schedules_with_the_same_instants_each_run_with_their_own_parameters() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        r#"
- name: report
  params: {region: none, format: pdf}
  schedules:
    - {cron: "* * * * * *", params: {region: eu}}
    - {cron: "* * * * * *", params: {region: us}}
  run: {shell: echo "$DUELY_DUE_MS $DUELY_PARAMS" >> out}
"#,
    );
    let lines = eventually("an instant with a run of each schedule", PATIENCE, || {
        let lines = cluster.lines("out");
        let has_twin = |line: &String| lines.contains(&line.replace("\"eu\"", "\"us\""));
        let is_found = lines.iter().filter(|line| line.contains("\"eu\"")).any(has_twin);
        if is_found { Ok(lines) } else { Err(format!("{lines:?}")) }
    });
    assert!(lines.iter().all(|line| line.contains("pdf") && !line.contains("none")), "{lines:?}");

    cluster.duely(&["job", "pause", "report"]).ok();
    let exported = cluster.duely(&["job", "get", "report"]).ok();
    assert_has(&exported, &["schedules:", "region: eu", "region: us"]);
    cluster.apply(&exported);
    assert_eq!(cluster.duely_json(&["job", "get", "report"])["version"], 1);
}

#[test]
fn each_follow_up_of_a_list_runs_once_for_its_outcome() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        "
- name: export
  run: {shell: test -e mended}
  on_success: [{job: publish}, {job: archive}]
  on_failure: [{job: page}, {job: ticket}]
  on_finish: [{job: count}]
- &job {name: publish, run: {handler: noop}}
- {<<: *job, name: archive}
- {<<: *job, name: page}
- {<<: *job, name: ticket}
- {<<: *job, name: count}
",
    );
    let failed = cluster.run("export", &[]);
    cluster.wait_state(&failed, "failed");
    cluster.release("mended");
    let succeeded = cluster.run("export", &[]);
    for (job, parents) in [
        ("count", vec![failed.as_str(), succeeded.as_str()]),
        ("publish", vec![succeeded.as_str()]),
        ("archive", vec![succeeded.as_str()]),
        ("page", vec![failed.as_str()]),
        ("ticket", vec![failed.as_str()]),
    ] {
        cluster.wait_runs(job, "succeeded", parents.len());
        let all = runs(&cluster, &format!("--job {job}"));
        assert_eq!(Vec::from_iter(all.iter().map(|run| text(&run["parent"]))), parents, "{job}");
    }
}
