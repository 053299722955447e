//! A master that has to build its history index anew does not hold a map up meanwhile.

use duely_client::{Client, v1};
use duely_harness::{Cluster, PATIENCE, eventually};
use duely_proto::time::{SECOND, duration};

const PAST_RUNS: usize = 300_000;
/// The items fill three chunks, and each batch's result is a large value. Map tasks wait for `go`.
const JOBS: &str = r#"
- {name: past, run: {handler: noop}}
- name: map
  mode: map_reduce
  map: {batch: 1000}
  concurrency: 1
  run:
    shell: |
      case $DUELY_PHASE in
        split) seq -f '"%0100g"' 6000 > $DUELY_ITEMS_FILE ;;
        map) echo >> DIR/mapping
             [ $(wc -l < DIR/mapping) = 1 ] || until [ -e DIR/go ]; do sleep 0.05; done
             cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE ;;
        reduce) grep -c '"item":\(".*"\),"state":"succeeded","result":\1' $DUELY_INPUT_FILE > DIR/n
                mv DIR/n DIR/reduced ;;
      esac
"#;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-long"]
async fn a_map_goes_on_while_the_new_leaders_index_is_still_in_the_past() {
    let cluster = Cluster::new();
    let first = cluster.master("m1", &["--snapshot-interval", "10s"]);
    let worker = cluster.worker("w1", &["--allow-shell"]);
    first.wait_ready();
    worker.wait_ready();
    cluster.apply(&JOBS.replace("DIR", &cluster.dir().to_string_lossy()));
    let client = Client::builder([first.address()]).build().unwrap();
    let when = Some(v1::submission::When::Delay(duration(3600 * SECOND)));
    let run = v1::Submission { job: "past".into(), when, ..<_>::default() };
    for _ in 0..PAST_RUNS / 5_000 {
        let request = v1::SubmitRequest { runs: vec![run.clone(); 5_000], ..<_>::default() };
        let ids = client.api().submit(request).await.unwrap().runs.into_iter().map(|it| it.id);
        let request = v1::BulkRequest { ids: ids.collect(), ..<_>::default() };
        client.api().cancel_many(request).await.unwrap();
    }
    let id = cluster.run("map", &[]);
    cluster.wait_lines("mapping", 2);
    let snapshots = || first.metric("duely_snapshots_total").unwrap_or(0.0);
    let before = snapshots();
    eventually("a snapshot", 2 * PATIENCE, || snapshots() > before);

    first.term();
    let second = cluster.master("m2", &[]);
    cluster.write("go", "");
    assert_eq!(cluster.wait_lines("reduced", 1), ["6000"]);
    let lag = second.metric("duely_history_lag_seconds").unwrap();
    assert!(lag >= 1.0, "the map ended only once history had caught up");

    let maps = cluster.data_dir("m2").join("history-0/maps");
    eventually("the index of maps to go", 5 * PATIENCE, || maps.read_dir().unwrap().count() == 0);
    cluster.wait_state(&id, "succeeded");
}
