//! The examples, run by the commands that their READMEs give.

use std::collections::BTreeSet;
use std::time::Duration;

use duely_harness::{Cluster, Process, binary, eventually, repository, shared_etcd, shared_kafka};

use crate::work::{Work, assert_exclusive, most_at_once, rows};

/// A `run.sh` under way.
struct Example(Process);

impl Example {
    fn start(cluster: &Cluster, name: &str, args: &[&str]) -> Example {
        let mut command = cluster.command(repository().join("examples").join(name).join("run.sh"));
        command
            .args(args)
            .env("EXAMPLE_BIN", binary("example-worker").parent().unwrap())
            .env("EXAMPLE_DIR", cluster.dir())
            .env("DUELY_SERVER", cluster.servers())
            .env("DUELY_ETCD", shared_etcd())
            .env("DUELY_KAFKA", shared_kafka())
            .env("DUELY_CLUSTER", cluster.name());
        Example(Process::spawn(name, command, cluster.dir()))
    }

    /// Waits for it to succeed, and gives what it printed.
    #[track_caller]
    fn output(self, minutes: u64) -> String {
        let deadline = Duration::from_secs(60 * minutes);
        assert!(eventually("the example to end", deadline, || self.0.exit_status()).success());
        self.0.log()
    }
}

impl Drop for Example {
    /// TERM lets the script stop its workers.
    fn drop(&mut self) {
        if self.0.is_running() {
            self.0.term();
            (0..300).take_while(|_| self.0.is_running()).for_each(|_| {
                std::thread::sleep(Duration::from_millis(100));
            });
        }
    }
}

/// The number that a line of the output has between these two texts.
#[track_caller]
fn figure(output: &str, before: &str, after: &str) -> f64 {
    let number = |line: &str| line.strip_prefix(before)?.strip_suffix(after)?.parse().ok();
    output.lines().find_map(number).unwrap_or_else(|| panic!("no {before}N{after} in {output}"))
}

fn groups_notified(cluster: &Cluster) -> usize {
    let sent = cluster.lines("sent");
    let groups: BTreeSet<_> = sent.iter().map(|line| line.split(' ').next()).collect();
    assert_eq!(groups.len(), sent.len(), "a group had its notice twice");
    groups.len()
}

fn notices_reach(groups: usize, rate: usize, minutes: u64) {
    let cluster = Cluster::new().staffed(2, 0, 0);
    let args = ["--groups", &groups.to_string(), "--rate", &format!("{rate}/s")];
    let example = Example::start(&cluster, "notices", &args);
    cluster.wait_lines("sent", 1);
    cluster.fail_over();
    let output = example.output(minutes);
    assert_eq!(figure(&output, "", " succeeded"), groups as f64);
    assert_eq!(groups_notified(&cluster), groups);
    assert!(figure(&output, "in ", " s") >= (groups / rate) as f64 - 0.1, "{output}");
}

#[test]
fn notices_reach_each_group_once_while_the_client_follows_a_new_leader() {
    notices_reach(600, 200, 3);
}

#[test]
#[ignore = "slow: make test-long"]
fn notices_reach_200_000_groups() {
    notices_reach(200_000, 2000, 10);
}

#[test]
fn notices_that_the_rate_holds_past_their_expiry_are_missed() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    let args = ["--groups", "100", "--rate", "10/s", "--expires", "4s"];
    let output = Example::start(&cluster, "notices", &args).output(3);
    let missed = figure(&output, "", " missed") as usize;
    assert!(missed >= 59, "{output}");
    assert_eq!(groups_notified(&cluster), 100 - missed);
}

#[test]
fn orders_are_charged_once_and_then_invoiced_or_refunded() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    let output = Example::start(&cluster, "orders", &["--patience-seconds", "1"]).output(3);
    let results = "A1: sent as P7, with invoice A1 for 500 cents\nA2: refunded\n";
    assert!(output.contains(results), "{output}");
    let payments = cluster.sorted("payments");
    let without_keys: Vec<_> = payments.iter().filter_map(|line| line.rsplit_once(' ')).collect();
    let payments: Vec<&str> = without_keys.iter().map(|(payment, _)| *payment).collect();
    assert_eq!(payments, ["charge A1 500", "charge A2 900", "refund A2 900"]);
}

#[test]
fn transcoding_keeps_each_line_within_its_own_limit() {
    let cluster = Cluster::new().staffed(1, 2, 4);
    let output = Example::start(&cluster, "transcoding", &["8"]).output(3);
    assert_eq!(figure(&output, "archive: at most ", " at once"), 1.0);
    assert!(figure(&output, "news: at most ", " at once") <= 4.0);
    let limits = cluster.duely_json(&["limit", "list"]);
    assert_eq!(rows(&limits).iter().map(|limit| &limit["value"]).collect::<Vec<_>>(), [1, 4]);
    let lines = cluster.lines("encoded");
    assert_eq!((lines.len(), lines.iter().collect::<BTreeSet<_>>().len()), (32, 32));
}

fn photos_are_called_back(photos: usize, minutes: u64) {
    let cluster = Cluster::new().staffed(1, 0, 0);
    let output =
        Example::start(&cluster, "photos", &["--photos", &photos.to_string()]).output(minutes);
    let damaged: Vec<_> = (7..photos).step_by(2500).collect();
    let made = photos - damaged.len();
    let summary = serde_json::json!({"thumbnails": made, "bytes": made * 256, "damaged": damaged});
    assert!(output.contains(&format!("called back with {summary}")), "{output}");
    cluster.wait_runs("thumbnails:on_finish", "succeeded", 1);
    let failed = cluster.duely_json(&["tasks", "r-1", "--state", "failed"]);
    assert_eq!(rows(&failed).len(), damaged.len());
    assert_eq!(failed[0]["attempt"]["error"], "the handler panicked: photo 7 is truncated");
    let log = cluster.duely(&["logs", "r-1", "--task", "split"]).ok();
    assert!(log.contains(&format!("listed {photos} photos")), "{log}");
}

#[test]
fn photos_survive_a_panic_and_end_in_a_callback() {
    photos_are_called_back(500, 3);
}

#[test]
#[ignore = "slow: make test-long"]
fn photos_by_the_10_000() {
    photos_are_called_back(10_000, 5);
}

#[test]
#[ignore = "slow: make test-long"]
fn photos_by_the_million_with_a_task_each() {
    photos_are_called_back(1_000_000, 30);
}

#[test]
fn settlement_of_200_runs_on_4_workers_never_overlaps_across_a_failover() {
    let cluster = Cluster::new().staffed(2, 4, 2);
    let example = Example::start(&cluster, "settlement", &[]);
    cluster.wait_starts("settled", 20);
    cluster.fail_over();
    let output = example.output(5);
    let marks = cluster.marks("settled");
    for account in ["0", "1", "2", "3", "4"] {
        assert_eq!(figure(&output, &format!("account-{account}.balance:"), ""), 40.0);
        assert_exclusive(marks.iter().filter(|mark| mark.label == account));
    }
    assert!(most_at_once(&marks) > 1);
    assert!(marks.iter().any(|mark| mark.worker != marks[0].worker));
}

fn review_speed_up(documents: &str, minutes: u64) -> f64 {
    let cluster = Cluster::new().staffed(1, 0, 0);
    let output = Example::start(&cluster, "review", &["--documents", documents]).output(minutes);
    println!("{output}");
    let tasks = cluster.duely_json(&["tasks", "r-1"]);
    assert_eq!(rows(&tasks).iter().filter(|task| task["state"] == "succeeded").count(), 10);
    figure(&output, "speed-up: ", "")
}

#[test]
fn review_runs_in_ten_shards_and_in_one() {
    review_speed_up("10", 4);
}

#[test]
#[ignore = "slow: make test-long"]
fn review_in_ten_shards_is_9_5_times_as_fast() {
    assert!(review_speed_up("1000", 10) >= 9.5);
}

#[test]
fn nightly_fans_in_and_its_alert_rule_remembers() {
    let cluster = Cluster::new().staffed(1, 2, 4);
    let output = Example::start(&cluster, "nightly", &[]).output(3);
    for errors in [2, 40, 45, 1] {
        assert!(output.contains(&format!(r#"{{"orders":303,"errors":{errors}}}"#)), "{output}");
    }
    assert_eq!(cluster.lines("alerts"), ["firing: 40 errors", "resolved"]);
}
