//! How long starts stop when a leader goes, and how soon a dead worker's attempts start again.

use std::thread::sleep;
use std::time::Duration;

use duely_client::NewRun;
use duely_harness::{PATIENCE, Process, daily_jobs, eventually};
use duely_proto::RunId;
use duely_proto::time::MILLI;

use crate::loaded_gaps::Loads;
use crate::site::{Site, direct_count};
use crate::{block_on, now_us, say, witness};

/// The starts of `pulse` are what is measured.
pub const JOBS: &str = "
- {name: pulse, schedule: {every: 10ms}, overlap: allow, run: {handler: note}}
- {name: long, params: {ms: '60000'}, run: {handler: note}}
";
/// Longer than any gap should be, and long enough for the cluster to come to rest.
const WATCH: Duration = Duration::from_secs(5);

pub const HEADING: &str =
    "| Case | Median ms | Longest ms | Target ms | Met |\n|---|---|---|---|---|";

/// A way for the leader to go.
pub struct LeaderCase {
    pub name: &'static str,
    pub target_ms: i64,
    pub harm: fn(&Process),
    pub heal: fn(&Process),
}

pub const LEADER_CASES: [LeaderCase; 3] = [
    LeaderCase {
        name: "Leader killed",
        target_ms: 500,
        harm: Process::kill9,
        heal: Process::restart,
    },
    LeaderCase {
        name: "Leader frozen",
        target_ms: 1_500,
        harm: Process::stop,
        heal: Process::cont,
    },
    LeaderCase {
        name: "Leader stopped",
        target_ms: 150,
        harm: Process::term,
        heal: Process::restart,
    },
];

#[derive(clap::Args)]
pub struct Gaps {
    /// How many cron jobs the cluster holds.
    #[arg(long, default_value_t = 100_000)]
    jobs: u32,
    /// How often each case is measured.
    #[arg(long, default_value_t = 10)]
    times: usize,
    /// How many of the four workers are direct.
    #[arg(long, default_value_t = 0, value_parser = direct_count())]
    direct: usize,
    #[command(flatten)]
    loads: Loads,
}

impl Gaps {
    pub fn run(self) {
        let site = Site::start(&[], self.direct);
        site.cluster.apply(JOBS);
        for request in daily_jobs(self.jobs, "note") {
            block_on(site.client.api().apply(request)).expect("the jobs are applied");
        }
        // The brokers' code is compiled as it runs.
        sleep(4 * WATCH);
        println!("{HEADING}");
        for case in &LEADER_CASES {
            measure(case.name, case.target_ms, self.times, || gap(&site, case));
        }
        measure("Worker killed", 10_000, self.times, || restart(&site));
        self.loads.each(&site, |load, come_to_rest| {
            for case in &LEADER_CASES {
                measure(&format!("{}, {load}", case.name), case.target_ms, self.times, || {
                    come_to_rest();
                    gap(&site, case)
                });
            }
        });
        site.check_alive();
    }
}

/// Prints a row under [`HEADING`]. `once` gives microseconds.
pub fn measure(case: &str, target_ms: i64, times: usize, mut once: impl FnMut() -> i64) {
    let mut spans: Vec<i64> = (0..times.max(1)).map(|_| once() / MILLI).collect();
    say(format_args!("{case}: {spans:?} ms"));
    spans.sort_unstable();
    let (median, longest) = (spans[spans.len() / 2], spans[spans.len() - 1]);
    let is_met = if longest <= target_ms { "yes" } else { "no" };
    println!("| {case} | {median} | {longest} | {target_ms} | {is_met} |");
}

/// Harms the leader and heals it, and gives the longest gap in the witness's starts.
pub fn gap(site: &Site, case: &LeaderCase) -> i64 {
    let leader = &site.masters[site.wait_leader()];
    let from = now_us();
    (case.harm)(leader);
    sleep(WATCH);
    let to = now_us();
    (case.heal)(leader);
    leader.wait_ready();
    sleep(WATCH / 2);
    witness::longest_gap(&witness::read(&site.witness_file()), from - 50 * MILLI, to)
}

/// From a worker's death to the start of the next attempt, with the default `lost_after` of 8 s.
fn restart(site: &Site) -> i64 {
    let id = block_on(site.client.submit(NewRun::of("long"))).expect("a run").id;
    let start = |number| {
        let name = (RunId::parse(&id).expect("a run's id"), "main".into(), number);
        eventually("the attempt", PATIENCE, || {
            sleep(Duration::from_secs(1));
            witness::read(&site.witness_file()).into_iter().find(|line| line.attempt == name)
        })
    };
    let worker = site.cluster.node(&start(1).worker);
    let died = now_us();
    worker.kill9();
    let again = start(2).time;
    block_on(site.client.cancel(&id)).expect("a cancel");
    worker.restart();
    worker.wait_ready();
    again - died
}
