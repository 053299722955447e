//! The same loads on Duely and on each peer, in turn.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use clap::ValueEnum;
use duely_harness::{Cluster, output, repository};

use crate::handlers::Handler;
use crate::lateness::{Load, Site};
use crate::rig::{Figures, Rig};
use crate::{plot, table};

const BURST: u32 = 100_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    #[value(name = "100")]
    Hundred,
    #[value(name = "1000")]
    Thousand,
    #[value(name = "10000")]
    TenThousand,
    /// 100,000 at one instant.
    Burst,
    /// The highest rate that holds for a minute. It goes by the peers' burst, and so includes that.
    Held,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    DbScheduler,
    River,
    Quartz,
}

/// How many runs fall due a second, and the share of the best peer's figure that is the target.
const LOADS: [(Row, u32, f64); 4] = [
    (Row::Hundred, 100, 1.0),
    (Row::Thousand, 1_000, 0.5),
    (Row::TenThousand, 10_000, 0.5),
    (Row::Burst, 0, 1.0 / 3.0),
];

fn script(args: &[&str]) -> Command {
    let mut command = Command::new(repository().join("tests/bench/peers/run.sh"));
    command.args(args);
    command
}

impl Peer {
    fn name(self) -> &'static str {
        match self {
            Peer::DbScheduler => "db-scheduler",
            Peer::River => "river",
            Peer::Quartz => "quartz",
        }
    }

    /// Its figure at the better of its polling intervals, unless the load is not worth its time.
    pub fn best(self, runs: u32, rate: u32) -> Option<f64> {
        static BUILT: Once = Once::new();
        BUILT.call_once(|| drop(output(script(&["build"]), b"").ok()));
        let polls: &[u32] = match self {
            Peer::Quartz if (1..=1_000).contains(&rate) => &[1],
            Peer::Quartz => &[],
            _ => &[1, 10],
        };
        polls.iter().map(|poll| self.measure(*poll, runs, rate)).reduce(f64::min)
    }

    /// In milliseconds: the 99th percentile of a steady load, or the last start of a burst.
    fn measure(self, poll_ms: u32, runs: u32, rate: u32) -> f64 {
        // Quartz stores runs far more slowly, and takes minutes over a backlog.
        let (runs, lead) =
            if self == Peer::Quartz { (runs.min(4_000), 12) } else { (runs, 4 + runs / 15_000) };
        let [runs, rate_text, lead] = [runs, rate, lead].map(|number| number.to_string());
        let mut command = script(&[self.name(), &runs, &rate_text, &lead]);
        command.env("POLL_MS", poll_ms.to_string());
        let line = output(command, b"").ok();
        eprint!("polling every {poll_ms} ms: {line}");
        let field = if rate == 0 { "max=" } else { "p99=" };
        let figure = line.split(' ').find_map(|word| word.strip_prefix(field)?.parse().ok());
        figure.unwrap_or_else(|| panic!("no {field} in {line}"))
    }
}

pub fn met_or_missed(is_met: bool) -> &'static str {
    if is_met { "met" } else { "missed" }
}

/// Duely's median, its figure as a peer's is taken, and the share of starts that came from tickets.
fn own(handler: Handler, runs: u32, rate: u32) -> (f64, f64, String) {
    if handler == Handler::Noop {
        let figures = Rig::start(&[], &[]).bench(runs, rate);
        let figure = figures.get(if rate == 0 { "last_start_ms" } else { "p99_ms" });
        let via_topic = format!("{:.1}%", figures.get("via_topic") * 100.0);
        return (figures.get("p50_ms"), figure, via_topic);
    }
    let late = Site::start(Cluster::new(), &[], handler).measure(Load::plain(runs, rate));
    (late.p50, if rate == 0 { late.max } else { late.p99 }, "direct".into())
}

/// The plot is drawn only if every row is measured.
pub fn compare(rows: &[Row], peers: &[Peer], handlers: &[Handler], seconds: u32, plot: &Path) {
    let (mut curves, mut drain) = (BTreeMap::<&str, Vec<(u32, f64)>>::new(), None);
    table(
        "Load | Handler | Duely p50 | Duely | db-scheduler | River | Quartz | Duely ÷ best peer | Target | Via topic",
    );
    let is_wanted = |row| rows.contains(&row) || (row == Row::Burst && rows.contains(&Row::Held));
    for (_, rate, target) in LOADS.into_iter().filter(|(row, ..)| is_wanted(*row)) {
        let (runs, load) = match rate {
            0 => (BURST, format!("{BURST} at once: last start, ms")),
            _ => (rate * seconds, format!("{rate} a second: p99, ms")),
        };
        let mut note = |name, figure: Option<f64>| {
            let point = figure.filter(|_| rate > 0).map(|figure| (rate, figure));
            curves.entry(name).or_default().extend(point);
        };
        let (mut cells, mut best) = (Vec::new(), None::<f64>);
        for peer in Peer::value_variants() {
            let figure = peers.contains(peer).then(|| peer.best(runs, rate)).flatten();
            note(peer.name(), figure);
            cells.push(figure.map_or("not tried".into(), |ms| format!("{ms:.1}")));
            best = best.into_iter().chain(figure).reduce(f64::min);
        }
        for handler in handlers {
            let (p50, figure, via_topic) = own(*handler, runs, rate);
            note("Duely", (*handler == Handler::Noop).then_some(figure));
            let verdict = best.map_or(format!("| {target:.2}"), |best| {
                let ratio = figure / best;
                format!("{ratio:.2} | {target:.2}, {}", met_or_missed(ratio <= target))
            });
            let (handler, cells) = (handler.title(), cells.join(" | "));
            println!(
                "| {load} | {handler} | {p50:.2} | {figure:.2} | {cells} | {verdict} | {via_topic} |"
            );
        }
        drain = best.map(|best| f64::from(runs) * 1000.0 / best);
    }
    match drain {
        _ if !rows.contains(&Row::Held) => {}
        Some(drain) => curves.entry("Duely").or_default().extend(hold(drain)),
        None => eprintln!("No rate is held: that needs the burst of db-scheduler or River"),
    }
    curves.retain(|_, points| !points.is_empty());
    if Row::value_variants().iter().all(|row| rows.contains(row)) && !curves.is_empty() {
        plot::draw(&curves, plot);
    }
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
