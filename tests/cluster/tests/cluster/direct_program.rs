//! `duely-worker --server`, and what only the Rust SDK does as a direct worker.

use duely_harness::http::{self, Response, Server};
use duely_harness::{Cluster, Node, binary, free_port, output};
use serde_json::json;

use crate::handlers::{apply_shell, endings, wait_dead, wait_log};
use crate::work::{Work, assert_exclusive, text};

fn direct(cluster: &Cluster, name: &str, extra: &[&str]) -> Node {
    cluster.direct_worker_from(cluster.command(binary("duely-worker")), name, extra)
}

#[test]
fn a_shell_job_runs_with_its_input_secrets_result_and_log_beside_dev() {
    let cluster = Cluster::embedded();
    cluster.dev(&[]);
    cluster.write("secrets/KEY", "s3cr3t-key\n");
    direct(&cluster, "d1", &["--allow-shell", "--secrets-dir", "secrets", "--queue", "far"]);
    let script = r#"cat "$DUELY_INPUT_FILE" > "$DUELY_RESULT_FILE"; echo "$DUELY_WORKER $KEY""#;
    apply_shell(&cluster, "queue: far\nsecrets: [KEY]", script);
    let run = &cluster.submit("job", [json!({"input": [1, 2]})])[0];
    assert_eq!(cluster.wait_state(run, "succeeded")["result"], json!([1, 2]));
    assert_eq!(wait_log(&cluster, run, "d1"), "d1 ***\n");

    apply_shell(&cluster, "queue: far", "exit 3");
    let failed = cluster.wait_state(&cluster.run("job", &[]), "failed");
    assert_eq!(failed["attempts"][0]["exit_code"], 3);
}

#[test]
fn a_process_outlives_a_failover_and_is_ended_by_a_cancel() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    direct(&cluster, "d1", &["--allow-shell"]);
    apply_shell(
        &cluster,
        "lost_after: 10m",
        "echo $$ >> pids; sh hold go; echo on >> out; sleep 300",
    );
    let run = cluster.run("job", &[]);
    let pids = cluster.wait_lines("pids", 1);
    cluster.fail_over();
    cluster.release("go");
    cluster.wait_lines("out", 1);
    cluster.duely(&["cancel", &run]).ok();
    assert_eq!(endings(&cluster.wait_state(&run, "cancelled")), ["cancelled"]);
    wait_dead(&pids);
}

#[test]
fn a_lock_excludes_across_both_kinds_of_worker() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    direct(&cluster, "d1", &["--allow-shell"]);
    cluster.wait_workers(2);
    let job = |worker: &str| {
        format!(
            "- {{name: on-{worker}, lock: k, placement: {{worker: {worker}}}, \
             run: {{shell: sh span marks x sleep 0.05}}}}\n"
        )
    };
    cluster.jobs(&(job("w1") + &job("d1")));
    let runs: Vec<_> =
        ["on-w1", "on-d1"].repeat(4).iter().map(|job| cluster.run(job, &[])).collect();
    runs.iter().for_each(|run| drop(cluster.wait_state(run, "succeeded")));
    let marks = cluster.marks("marks");
    assert_exclusive(&marks);
    assert_eq!(marks.iter().filter(|mark| mark.worker == "d1").count(), 8);
}

#[test]
fn an_http_job_is_retried_and_an_asynchronous_one_calls_back_under_its_lock() {
    let server = Server::scripted([503, 200, 202].map(|status| Response::new(status, "")));
    let cluster = Cluster::new().staffed(1, 0, 0);
    let worker = direct(&cluster, "d1", &[]);
    let url = server.url("/");
    cluster.jobs(&format!(
        "- {{name: plain, retry: {{attempts: 2, backoff: 10ms}}, run: {{http: {{url: '{url}'}}}}}}\n\
         - {{name: later, lock: k, stall_timeout: 5m, run: {{http: {{url: '{url}', async: true}}}}}}"
    ));
    let plain = cluster.wait_state(&cluster.run("plain", &[]), "succeeded");
    assert_eq!(endings(&plain), ["failed", "succeeded"]);

    let runs = [cluster.run("later", &[]), cluster.run("later", &[])];
    worker.wait_log("accepted");
    cluster.wait_why(&runs[1], "lock");
    for (index, run) in runs.iter().enumerate() {
        let request = &server.wait_requests(3 + index)[2 + index];
        let body = json!({"token": request.header("duely-token"), "result": index});
        let answer = http::post(request.header("duely-callback-url").unwrap(), &body.to_string());
        assert_eq!(answer.unwrap().status, 200);
        assert_eq!(cluster.wait_state(run, "succeeded")["result"], index);
    }
}

#[test]
fn a_worker_takes_either_masters_or_services() {
    let (cluster, nobody) = (Cluster::embedded(), format!("127.0.0.1:{}", free_port()));
    let cases: [(&[&str], &str); 5] = [
        (&[], "either both --etcd and --kafka, or only --server"),
        (&["--kafka", &nobody], "not provided:\n  --etcd"),
        (&["--server", &nobody, "--kafka", &nobody], "cannot be used with"),
        (&["--server", ","], "give at least one address"),
        (&["--server", &format!("ftp://{nobody}")], "--server \"ftp://"),
    ];
    for (args, cause) in cases {
        let mut command = cluster.command(binary("duely-worker"));
        command.args(args);
        let ended = output(command, b"");
        assert!(ended.code == 2 && ended.stderr.contains(cause), "{ended}");
    }
}

#[test]
fn a_consuming_worker_passes_over_the_variable_of_the_cli_and_refuses_what_it_cannot_do() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    let sample = |variable: &str, value: &str| {
        let mut command = cluster.command(binary("duely-sample-worker"));
        command.env(variable, value);
        command
    };
    let declaring = cluster.worker_from(sample("SAMPLE_JOB", r#"{"name": "mine"}"#), "w0", &[]);
    assert_eq!(declaring.wait().code(), Some(2));
    assert!(declaring.log().contains("only a direct worker can declare jobs"));

    cluster.worker_from(sample("DUELY_SERVER", &cluster.servers()), "w1", &[]);
    cluster.jobs("- {name: hold, run: {handler: hold}}");
    let run = &cluster.submit("hold", [json!({"input": {"file": "out", "lock": "k"}})])[0];
    let failed = cluster.wait_state(run, "failed");
    assert!(text(&failed["reason"]).contains("only a direct worker has named locks"), "{failed}");
}

#[test]
fn a_wrong_declaration_names_its_handler_its_line_and_its_field() {
    let cluster = Cluster::embedded();
    cluster.dev(&[]);
    let mut command = cluster.command(binary("duely-sample-worker"));
    command.env("SAMPLE_JOB", r#"{"name": "mine", "schedule": {"cron": "never"}}"#);
    let worker = cluster.direct_worker_from(command, "d1", &[]);
    assert_eq!(worker.wait().code(), Some(2));
    let log = worker.log();
    let parts = [r#"error: job "mine" (handler "declared", "#, "src/main.rs:", "schedule.cron"];
    assert!(parts.iter().all(|part| log.contains(part)), "{log}");
}
