//! What a run costs each component.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use duely_client::{NewRun, v1};
use duely_harness::{PATIENCE, eventually};
use prost::Message;

use crate::rig::{FIRST_RUNS, Rig, pending_run};
use crate::table;
use crate::usage::{bytes, cpu_us};

/// The most bytes of journal, as the broker stores it, and of index for each of 10,000 runs a second.
const BYTE_TARGETS: [(&str, f64); 2] = [("`journal`", 240.0), ("Index", 233.0)];

pub fn all() {
    let bytes = each_run();
    table("What | Measured | Against | Ratio");
    for ((what, target), bytes) in BYTE_TARGETS.into_iter().zip(bytes) {
        let ratio = bytes / target;
        println!("| {what} bytes a run, at 10,000 a second | {bytes:.0} | {target} | {ratio:.2} |");
    }
    idle();
    shell();
    submissions();
}

fn services() -> PathBuf {
    let dir = std::env::var_os("DUELY_TEST_SERVICES");
    dir.expect("DUELY_TEST_SERVICES is not set: use `make bench`").into()
}

pub fn service(name: &str) -> u32 {
    let pid = std::fs::read_to_string(services().join(format!("{name}.pid")));
    pid.ok().and_then(|pid| pid.trim().parse().ok()).expect("the service's process id")
}

/// Gives the bytes of journal and of index at the highest rate.
fn each_run() -> [f64; 2] {
    let mut stored = [0.0; 2];
    table(
        "A second | Master µs | Worker µs | Kafka µs | etcd µs | `journal` B | `results` B | \
         `dispatch` B | Index B",
    );
    for rate in [100, 1_000, 10_000] {
        let (rig, runs) = (Rig::start(&[], &[]), rate * 20);
        let read = || {
            let pids = [rig.master.pid(), rig.worker.pid(), service("kafka"), service("etcd")];
            let topic = |name| bytes(&services().join("kafka"), &rig.cluster.topic(name), "log");
            let topics = ["journal", "results", "dispatch"].map(topic);
            [&pids.map(cpu_us)[..], &topics].concat()
        };
        let before = read();
        rig.bench(runs, rate);
        let spent = read().into_iter().zip(before).map(|(after, before)| after - before);
        // Stopping moves the index's newest pages out of its write-ahead log.
        rig.master.term();
        rig.master.wait();
        let index = bytes(&rig.cluster.data_dir("m1"), "history", "db");
        let spent = spent.chain([index * f64::from(runs) / f64::from(runs + FIRST_RUNS)]);
        let each: Vec<_> = spent.map(|it| it / f64::from(runs)).collect();
        let cells: Vec<_> = each.iter().map(|it| format!("{it:.0}")).collect();
        println!("| {rate} | {} |", cells.join(" | "));
        stored = [each[4], each[7]];
    }
    stored
}

fn idle() {
    let (rig, span) = (Rig::start(&[], &[]), Duration::from_secs(30));
    let both = || cpu_us(rig.master.pid()) + cpu_us(rig.worker.pid());
    sleep(Duration::from_secs(3));
    let before = both();
    sleep(span);
    let share = (both() - before) / span.as_micros() as f64 * 100.0;
    println!("| An idle master and worker, % of a core | {share:.2} | 2 | {:.2} |", share / 2.0);
}

/// The worker and its children, against a loop in this process that starts the same command.
fn shell() {
    const RUNS: u32 = 10_000;
    let before = cpu_us(std::process::id());
    for _ in 0..RUNS {
        let mut bare = Command::new("/bin/sh");
        bare.args(["-c", "true"]).env_clear().stdin(Stdio::null());
        assert!(bare.status().expect("a shell").success());
    }
    let bare = (cpu_us(std::process::id()) - before) / f64::from(RUNS);

    let rig = Rig::start(&[], &["--allow-shell"]);
    rig.cluster.apply("{name: shell, run: {shell: 'true'}}");
    let before = cpu_us(rig.worker.pid());
    rig.call(async |client| client.submit_all(vec![NewRun::of("shell"); RUNS as usize]).await);
    wait_for_pending(&rig, 0, Duration::from_millis(500));
    let own = (cpu_us(rig.worker.pid()) - before) / f64::from(RUNS);
    println!("| A `shell` job and a bare `sh -c`, µs | {own:.0} | {bare:.0} | {:.2} |", own / bare);
}

fn wait_for_pending(rig: &Rig, runs: u64, pause: Duration) {
    eventually("the runs", 5 * PATIENCE, || {
        sleep(pause);
        let status = rig.call(async |client| client.api().get_status(<_>::default()).await);
        status.pending_runs == runs
    });
}

fn submissions() {
    const RUNS: u32 = 1_000_000;
    let (rig, began) = (Rig::start(&[], &[]), Instant::now());
    rig.add_pending_runs(RUNS);
    let report = |way: &str, began: Instant| {
        let rate = f64::from(RUNS) / began.elapsed().as_secs_f64();
        println!("| Submissions a second, {way} | {rate:.0} | | |");
    };
    report("over gRPC", began);

    let message = |number| {
        let kind = Some(v1::submit_message::Kind::Submit(pending_run(number)));
        v1::SubmitMessage { kind, ..<_>::default() }.encode_to_vec()
    };
    let messages: Vec<Vec<u8>> = (0..RUNS).map(message).collect();
    let (messages, began) = (Vec::from_iter(messages.iter().map(Vec::as_slice)), Instant::now());
    for chunk in messages.chunks(100_000) {
        rig.cluster.kafka().produce(&rig.cluster.topic("submit.0"), 0, chunk);
    }
    wait_for_pending(&rig, 2 * u64::from(RUNS), Duration::ZERO);
    report("through Kafka", began);
}
