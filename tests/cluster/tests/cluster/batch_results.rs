//! The results of a batch of map items reach the reduce, or their task says why not.

use duely_harness::Cluster;
use duely_harness::http::{self, Response, Server};
use serde_json::{Value, json};

use crate::everyday::{assert_has, duely};
use crate::work::Work;

#[test]
fn a_batchs_results_arrive_whole_or_fail_at_once_and_name_the_limit() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    // Even the results that fit are too large for a report.
    for (job, size) in [("fits", 50_000), ("over", 1_400_000)] {
        cluster.write(&format!("result-{job}"), format!("\"{}\"\n", "x".repeat(size)));
    }
    cluster.write(
        "phases",
        "case $DUELY_PHASE in
            split) seq 6 > $DUELY_ITEMS_FILE ;;
            map) echo >> $DUELY_JOB; while read item; do cat result-$DUELY_JOB; done \\
                < $DUELY_INPUT_FILE > $DUELY_RESULT_FILE ;;
            reduce) cp $DUELY_INPUT_FILE outcomes ;;
        esac",
    );
    let job = |name, batch| {
        format!(
            "- {{name: {name}, mode: map_reduce, map: {{batch: {batch}}}, retry: {{attempts: 3}}, \
             run: {{shell: sh phases}}}}\n"
        )
    };
    cluster.jobs(&(job("fits", 2) + &job("over", 6)));

    cluster.wait_state(&cluster.run("fits", &[]), "succeeded");
    let size = |line: &String| {
        serde_json::from_str::<Value>(line).unwrap()["result"].as_str().map(str::len)
    };
    assert_eq!(Vec::from_iter(cluster.lines("outcomes").iter().map(size)), [Some(50_000); 6]);

    let over = cluster.run("over", &[]);
    cluster.wait_state(&over, "failed");
    let shown = duely(&cluster, &format!("show {over} -o json")).stdout;
    assert_has(&shown, &["the sum of the batch's results is over the limit of 8 MiB"]);
    assert_eq!(cluster.lines("over").len(), 1);
}

#[test]
fn a_callback_must_give_a_batch_one_result_for_each_item() {
    let server = Server::scripted([(200, "[1, 2]"), (202, ""), (200, "")].map(|(status, body)| {
        Response::new(status, body).with_header("content-type", "application/json")
    }));
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.jobs(&format!(
        "- {{name: j, mode: map_reduce, map: {{batch: 2}}, stall_timeout: 5m, \
         run: {{http: {{url: '{}', async: true}}}}}}",
        server.url("/")
    ));
    let run = cluster.run("j", &[]);
    let map = &server.wait_requests(2)[1];
    let complete = |result: Value| {
        let body = json!({"token": map.header("duely-token"), "result": result});
        http::post(map.header("duely-callback-url").unwrap(), &body.to_string()).unwrap()
    };
    for wrong in [json!({"a": 1}), json!(["a"]), json!(["a", "b", "c"])] {
        let refusal = complete(wrong);
        assert_eq!(refusal.status, 400);
        assert_has(&refusal.body, &["the batch has 2 items"]);
    }
    assert_eq!(complete(json!(["a", "b"])).status, 200);
    cluster.wait_state(&run, "succeeded");
    assert_has(&server.requests()[2].body, &[r#""result":"a""#, r#""result":"b""#]);
}
