//! How long starts stop when a leader goes, and how soon a dead worker's attempts start again.

use std::thread::sleep;
use std::time::Duration;

use duely_client::NewRun;
use duely_harness::{Node, PATIENCE, daily_jobs, eventually};
use duely_proto::RunId;
use duely_proto::time::MILLI;

use crate::site::{Site, direct_count};
use crate::{block_on, now_us, say, witness};

const JOBS: &str = "
- {name: pulse, schedule: {every: 10ms}, overlap: allow, run: {handler: note}}
- {name: long, params: {ms: '60000'}, run: {handler: note}}
";
/// Longer than any gap should be, and long enough for the cluster to come to rest.
const WATCH: Duration = Duration::from_secs(5);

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
        println!("| Case | Median ms | Longest ms | Target ms |\n|---|---|---|---|");
        self.measure("Leader killed", 3_000, || gap(&site, |it| it.kill9(), |it| it.restart()));
        self.measure("Leader frozen", 3_000, || gap(&site, |it| it.stop(), |it| it.cont()));
        self.measure("Leader stopped", 250, || gap(&site, |it| it.term(), |it| it.restart()));
        self.measure("Worker killed", 10_000, || restart(&site));
        site.check_alive();
    }

    fn measure(&self, case: &str, target: i64, once: impl Fn() -> i64) {
        let mut spans: Vec<i64> = (0..self.times.max(1)).map(|_| once() / MILLI).collect();
        say(format_args!("{case}: {spans:?} ms"));
        spans.sort_unstable();
        println!("| {case} | {} | {} | {target} |", spans[spans.len() / 2], spans[spans.len() - 1]);
    }
}

fn gap(site: &Site, harm: impl Fn(&Node), heal: impl Fn(&Node)) -> i64 {
    let leader = &site.masters[site.wait_leader()];
    let from = now_us();
    harm(leader);
    sleep(WATCH);
    let to = now_us();
    heal(leader);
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
