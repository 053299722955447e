//! A leader that holds a million workflows, each with five steps on record and a wait.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use duely_client::{NewRun, v1};
use duely_harness::{Node, PATIENCE, Process, eventually};
use duely_worker::{Context, Failure};
use serde_json::{Value, json};

use crate::rig::{Rig, bench, call};
use crate::table;
use crate::usage::{peak_mib, resident_mib};

/// Makes this program the worker that runs the workflows.
const WORKER: &str = "BENCH_WORKFLOW_WORKER";
const STEPS: [&str; 5] = ["validate", "reserve", "charge", "notify", "label"];
const WAIT: Duration = Duration::from_secs(30 * 24 * 3600);
const BATCH: u32 = 5_000;
/// How many runs may be submitted and not yet waiting, so that no backlog adds to the peak.
const AHEAD: u64 = 20_000;

pub fn is_worker() -> bool {
    std::env::var_os(WORKER).is_some()
}

pub fn serve() -> ExitCode {
    duely_worker::main(|worker| worker.handler("workflow", workflow))
}

/// Every other one sleeps, and the rest wait for a signal.
async fn workflow(context: Context, order: u32) -> Result<(), Failure> {
    for step in STEPS {
        context.run_step(step, || async { Ok(json!({"id": order, "ok": true})) }).await?;
    }
    match order % 2 {
        0 => context.sleep("cool-off", WAIT).await,
        _ => context.wait_for::<Value>("packed", WAIT).await.map(drop),
    }
}

pub fn hold(runs: u32) {
    let rig = Rig::start(&[], &[]);
    let before = lateness(&rig, runs);
    let filling = fill(&rig, runs).as_secs_f64();
    let after = lateness(&rig, runs);
    table("Waiting runs | Filling, s | Steps a second | Resident MiB | Peak MiB | Target");
    let rate = f64::from(runs) * (STEPS.len() + 1) as f64 / filling;
    let (resident, peak) = (resident_mib(rig.master.pid()), peak_mib(rig.master.pid()));
    println!("| {runs} | {filling:.0} | {rate:.0} | {resident:.0} | {peak:.0} | 1024 |");
    table("Plain runs | p50 ms | p99 ms");
    println!("| Before | {before} |\n| After | {after} |");
    take_over(&rig, runs);
}

/// Two cells, for up to 20 s at 1,000 runs a second.
fn lateness(rig: &Rig, workflows: u32) -> String {
    let figures = bench(&rig.cluster, workflows.clamp(1_000, 20_000), 1_000, &["--lead", "2s"]);
    format!("{:.2} | {:.2}", figures.get("p50_ms"), figures.get("p99_ms"))
}

fn waiting(rig: &Rig) -> u64 {
    rig.call(async |client| client.api().get_status(<_>::default()).await).waiting_runs
}

/// Returns how long it took until every run was waiting.
fn fill(rig: &Rig, runs: u32) -> Duration {
    rig.cluster
        .apply("{name: workflow, queue: workflows, lost_after: 5m, run: {handler: workflow}}");
    let mut command = rig.cluster.command(std::env::current_exe().expect("this program's path"));
    command.env(WORKER, "1").args(["--server", rig.master.address(), "--queue", "workflows"]);
    command.args(["--slots", "4000", "--log-level", "warn"]);
    let worker = Process::spawn("workflows", command, rig.cluster.dir());
    let wait_for = |least: u64| {
        eventually(&format!("{least} runs to wait"), 10 * PATIENCE, || {
            let found = waiting(rig);
            if found < least {
                sleep(Duration::from_millis(200));
            }
            if found < least { Err(found) } else { Ok(()) }
        });
    };

    let began = Instant::now();
    for first in (0..runs).step_by(BATCH as usize) {
        wait_for(u64::from(first).saturating_sub(AHEAD));
        let order = |order: u32| NewRun::of("workflow").input(&order).expect("JSON");
        let batch: Vec<NewRun> = (first..runs.min(first + BATCH)).map(order).collect();
        rig.call(async |client| client.submit_all(batch).await);
        if first.is_multiple_of(100_000) {
            eprintln!("Submitted {first} workflows in {:.0?}", began.elapsed());
        }
    }
    wait_for(runs.into());
    let took = began.elapsed();
    worker.term();
    worker.wait();
    took
}

/// From the leader's death until a standby has taken a plain run and had it done.
fn take_over(rig: &Rig, runs: u32) {
    rig.cluster.apply("{name: probe, run: {handler: noop}}");
    let began = Instant::now();
    let standby = rig.cluster.master("m2", &[]);
    eventually("the standby to load the state", 30 * PATIENCE, || is_ready(&standby));
    let loading = began.elapsed().as_secs_f64();

    let began = Instant::now();
    rig.master.kill9();
    let status: v1::Status = call(&standby, async |client| {
        client.call::<()>(NewRun::of("probe").key("probe")).await?;
        let took = began.elapsed().as_millis();
        table("A new standby is ready, s | Leader killed, to a run's result, ms | Its peak MiB");
        println!("| {loading:.1} | {took} | {:.0} |", peak_mib(standby.pid()));
        client.api().get_status(<_>::default()).await
    });
    assert_eq!(status.waiting_runs, u64::from(runs), "the new leader lacks some runs");
}

fn is_ready(master: &Node) -> bool {
    duely_harness::http::get(&master.url("/readyz")).is_ok_and(|answer| answer.status == 200)
}
