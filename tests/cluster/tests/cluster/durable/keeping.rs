//! A waiting run keeps its large values, while the journal is trimmed and through a backup.

use duely_client::{NewRun, NewSignal};
use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::json;

use super::large::{assert_same, client, ok, succeeded, value};
use crate::direct::sample::joined;
use crate::work::Work;

/// One for each way in which a step's value is kept and read.
const SIZES: [usize; 4] = [10, 1_000, 100_000, 600_000];

/// A run of `script`, with a large input, that makes a step of each size, and then waits for `go`
/// and for `news`.
fn script() -> NewRun {
    let steps =
        SIZES.map(|bytes| json!({"op": "step", "name": format!("s{bytes}"), "bytes": bytes}));
    let waits = ["go", "news"].map(|name| json!({"op": "wait", "name": name}));
    let input = json!({"file": "script", "ops": ([&steps[..], &waits[..]].concat())});
    NewRun::of("script").input_text(format!("{input}{}", " ".repeat(300_000)))
}

fn result_of_script(news: &str) -> String {
    let steps = SIZES.map(|bytes| format!("\"{}\"", "x".repeat(bytes)));
    format!("[{},null,{news}]", steps.join(","))
}

fn steps_run(cluster: &Cluster) -> usize {
    cluster.lines("script").iter().filter(|line| line.starts_with("run ")).count()
}

#[test]
fn runs_that_wait_for_longer_than_history_is_kept_wake_whole_and_the_journal_is_trimmed() {
    let cluster = Cluster::new();
    let first = cluster.master("m1", &["--history-retention", "2s", "--snapshot-interval", "1s"]);
    let _worker = joined(&cluster, "direct", &[]);
    cluster.hire("consuming", 2, &[]);
    cluster.jobs(
        "
- {name: script, run: {handler: script}}
- {name: tick, schedule: {every: 500ms}, run: {handler: noop}}
- name: mapped
  steps:
    - name: map
      mode: map
      run: {shell: '[ $DUELY_PHASE != split ] || seq 3 > $DUELY_ITEMS_FILE'}
    - {name: go, after: [map], wait_for: go}
",
    );
    let (api, news) = (client(&first), value('n', 400_000));
    let runs = [ok(api.submit(script())).id, cluster.run("mapped", &[])];
    ok(api.signal(NewSignal::to_run(&runs[0], "news").data_text(&news)));
    runs.iter().for_each(|run| drop(cluster.wait_state(run, "waiting")));

    // The second time, it passes the copies too.
    let (kafka, journal) = (cluster.kafka(), cluster.topic("journal.0"));
    for _ in 0..2 {
        let (_, end) = kafka.offsets(&journal, 0);
        eventually("the journal to be trimmed", PATIENCE, || match kafka.offsets(&journal, 0) {
            (start, _) if start > end => Ok(()),
            (start, _) => Err(format!("it starts at {start}, and had ended at {end}")),
        });
    }
    assert!(first.metric("duely_renewed_bytes_total").unwrap() > 2.0 * 1_400_000.0);

    first.kill9();
    std::fs::remove_dir_all(cluster.data_dir("m1")).unwrap();
    cluster.master("m1", &[]).wait_ready();
    runs.iter().for_each(|run| drop(ok(api.signal(NewSignal::to_run(run, "go")))));
    assert_same(&succeeded(&api, &runs[0]).result, &result_of_script(&news));
    assert_eq!(steps_run(&cluster), SIZES.len());
    assert_eq!(succeeded(&api, &runs[1]).result, r#"{"map":{"items":3,"failed":0},"go":null}"#);
}

#[test]
fn a_backup_has_the_steps_signals_and_large_values_of_a_waiting_run() {
    let (source, target) = (Cluster::embedded(), Cluster::new());
    let old = client(&source.serve(&["--insecure", "--slots", "0"]));
    let _old_worker = joined(&source, "w1", &[]);
    source.jobs("- {name: script, run: {handler: script}}\n- {name: echo, run: {handler: echo}}");
    let news = value('n', 2 << 20);
    let finished = ok(old.submit(NewRun::of("echo").input_text(&news))).id;
    let waiting = ok(old.submit(script().key("k"))).id;
    let signal = NewSignal::to_key("script", "k", "news").data_text(&news).id("once");
    ok(old.signal(signal.clone()));
    succeeded(&old, &finished);
    source.wait_state(&waiting, "waiting");
    let steps = ok(old.steps(&waiting));
    let file = source.dir().join("duely.backup").display().to_string();
    source.duely(&["backup", &file]).ok();

    let new = client(&target.master("m1", &[]));
    let _new_worker = joined(&target, "w1", &[]);
    target.duely(&["restore", &file]).ok();
    assert_same(&ok(new.run(&finished)).result, &news);
    assert_eq!(ok(new.steps(&waiting)), steps);
    assert!(ok(new.signal(signal)).duplicate);
    ok(new.signal(NewSignal::to_run(&waiting, "go")));
    assert_same(&succeeded(&new, &waiting).result, &result_of_script(&news));
    assert_eq!((steps_run(&source), steps_run(&target)), (SIZES.len(), 0));
}
