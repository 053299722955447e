//! The same loads on Duely and on each peer, in turn.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use duely_harness::{output, repository};

use crate::rig::{Figures, Rig};
use crate::{plot, table};

/// Runs, how many fall due a second, and the share of the best peer's figure that is the target.
const LOADS: [(u32, u32, f64); 4] =
    [(2_000, 100, 1.0), (20_000, 1_000, 0.5), (200_000, 10_000, 0.5), (BURST, 0, 1.0 / 3.0)];
const BURST: u32 = 100_000;
/// Each peer, the polling intervals to try, and the highest rate that is worth its time.
const PEERS: [(&str, &[u32], Option<u32>); 3] =
    [("db-scheduler", &[1, 10], None), ("river", &[1, 10], None), ("quartz", &[1], Some(1_000))];

fn script(args: &[&str]) -> Command {
    let mut command = Command::new(repository().join("tests/bench/peers/run.sh"));
    command.args(args);
    command
}

/// In milliseconds: the 99th percentile of a steady load, or the last start of a burst.
fn peer(name: &str, poll_ms: u32, runs: u32, rate: u32) -> f64 {
    // Quartz stores runs far more slowly, and takes minutes over a backlog.
    let runs = if name == "quartz" { runs.min(4_000) } else { runs };
    let lead = if name == "quartz" { 12 } else { 4 + runs / 15_000 };
    let mut command = script(&[name, &runs.to_string(), &rate.to_string(), &lead.to_string()]);
    command.env("POLL_MS", poll_ms.to_string());
    let line = output(command, b"").ok();
    eprint!("polling every {poll_ms} ms: {line}");
    let field = if rate == 0 { "max=" } else { "p99=" };
    let figure = line.split(' ').find_map(|word| word.strip_prefix(field)?.parse().ok());
    figure.unwrap_or_else(|| panic!("no {field} in {line}"))
}

fn met_or_missed(is_met: bool) -> &'static str {
    if is_met { "met" } else { "missed" }
}

pub fn compare(plot: &Path) {
    output(script(&["build"]), b"").ok();
    let (mut curves, mut drain) = (BTreeMap::<&str, Vec<(u32, f64)>>::new(), 0.0);
    table(
        "Load | Duely p50 | Duely | db-scheduler | River | Quartz | Duely ÷ best peer | Target | Via topic",
    );
    for (runs, rate, target) in LOADS {
        let figures = Rig::start(&[], &[]).bench(runs, rate);
        let own = figures.get(if rate == 0 { "last_start_ms" } else { "p99_ms" });
        let peers = PEERS.map(|(name, polls, most)| {
            let polls = polls.iter().filter(|_| most.is_none_or(|most| (1..=most).contains(&rate)));
            polls.map(|poll| peer(name, *poll, runs, rate)).reduce(f64::min)
        });
        let best = peers.into_iter().flatten().fold(f64::INFINITY, f64::min);
        let names =
            PEERS.map(|(name, ..)| name).into_iter().zip(peers).chain([("Duely", Some(own))]);
        for (name, figure) in names.filter(|_| rate > 0) {
            curves.entry(name).or_default().extend(figure.map(|figure| (rate, figure)));
        }
        let load = match rate {
            0 => format!("{runs} at once: last start, ms"),
            _ => format!("{rate} a second: p99, ms"),
        };
        let cells = peers.map(|it| it.map_or("not tried".into(), |ms| format!("{ms:.1}")));
        println!(
            "| {load} | {:.2} | {own:.2} | {} | {:.2} | {target:.2}, {} | {:.1}% |",
            figures.get("p50_ms"),
            cells.join(" | "),
            own / best,
            met_or_missed(own / best <= target),
            figures.get("via_topic") * 100.0,
        );
        drain = f64::from(runs) * 1000.0 / best;
    }
    curves.entry("Duely").or_default().extend(hold(drain));
    plot::draw(&curves, plot);
}

/// Tries multiples of the best peer's drain rate for a minute, until one holds. The target is 2.
fn hold(drain: f64) -> Vec<(u32, f64)> {
    table(
        "Held for 60 s, a second | ÷ best peer's drain rate | p99 ms | History behind, ms | Held | Via topic",
    );
    let holds = |it: &Figures| it.get("p99_ms") < 1_000.0 && it.get("history_lag_ms") <= 5_000.0;
    let attempt = |times: f64| {
        let rate = (drain * times / 100.0).ceil() as u32 * 100;
        let figures = Rig::start(&[], &[]).bench(rate * 60, rate);
        let [p99, lag, via] = ["p99_ms", "history_lag_ms", "via_topic"].map(|it| figures.get(it));
        let held = if holds(&figures) { "yes" } else { "no" };
        println!("| {rate} | {times:.1} | {p99:.1} | {lag:.0} | {held} | {:.1}% |", via * 100.0);
        holds(&figures).then_some((rate, p99))
    };
    [3.0, 2.0, 1.5, 1.0].into_iter().find_map(attempt).into_iter().collect()
}
