//! What a seed decides before the simulation begins.

use duely_core::{AlertConfig, Config};
use duely_proto::time::{MILLI, SECOND};

use crate::faults::Fault;
use crate::jobs::Features;
use crate::random::Random;

pub struct Scenario {
    pub config: Config,
    pub partitions: usize,
    pub masters: usize,
    /// In each partition, like `jobs`.
    pub workers: usize,
    pub jobs: usize,
    /// Which of the workers are direct, and whether those declare jobs.
    pub direct: [bool; 4],
    pub declares_jobs: bool,
    /// The chance, in percent, that a handler uses steps or a job file's step waits. With none,
    /// nothing that came with steps is used.
    pub workflows: u32,
    /// The chance, in percent, that sets how many jobs have triggers, needs, deadlines, branches and
    /// keys. With none, nothing that came with events is used.
    pub events: u32,
    /// The chance, in percent, that a task is a pod.
    pub pods: u32,
    /// Decides, with a task's id, what its workflow does.
    pub code: u64,
    /// The longest pause between two requests, in milliseconds.
    pub client_pause: i64,
    /// One request is too large for one message, and so are the snapshots after it.
    pub has_large_request: bool,
    /// Only some kinds of fault come, so that a rare mix gets many tries.
    pub faults: Vec<Fault>,
    /// The longest pause between two faults, in milliseconds.
    pub fault_pause: i64,
    /// No fault and no new work comes from this time on.
    pub heals_at: i64,
    /// At the end, this partition loses its leader and the other must go on.
    pub outage_of: Option<usize>,
}

impl Scenario {
    pub fn new(rng: &mut Random) -> Scenario {
        let config = Config {
            key_window: rng.of(&[SECOND, 3600 * SECOND]),
            max_pending_runs: rng.of(&[12, 40]),
            max_clock_skew: 10 * SECOND,
            alerts: AlertConfig {
                late: SECOND,
                long_running: 2 * SECOND,
                no_worker: SECOND,
                resolve_after: SECOND / 2,
                ..AlertConfig::default()
            },
            commit_timeout: rng.of(&[SECOND, 3 * SECOND, 10 * SECOND]),
            ..Config::default()
        };
        let (share, has_two) = (rng.of(&[10, 25, 50, 100]), rng.percent(15));
        let direct_share = rng.of(&[0, 0, 50, 50, 100]);
        let direct = [(); 4].map(|()| rng.percent(direct_share));
        let events = rng.of(&[0, 0, 40, 70, 100]);
        let jobs = if has_two { rng.of(&[1, 2, 3]) } else { rng.of(&[1, 2, 3, 5]) };
        let pods = rng.of(&[0, 0, 0, 50, 100]);
        Scenario {
            config,
            pods,
            events,
            direct,
            declares_jobs: direct[0] && rng.percent(50),
            workflows: rng.of(&[0, 0, 30, 60, 90]),
            code: rng.between(0, u32::MAX).into(),
            partitions: if has_two { 2 } else { 1 },
            masters: rng.of(&[1, 2, 2, 3]),
            workers: if has_two { rng.of(&[2, 2, 3]) } else { rng.of(&[2, 3, 3, 4]) },
            jobs: if events > 0 { jobs.max(2) } else { jobs },
            client_pause: rng.of(&[250, 500, 900]),
            has_large_request: rng.percent(1),
            faults: Fault::ALL.iter().copied().filter(|_| rng.percent(share)).collect(),
            fault_pause: rng.of(&[800, 2_000, 3_500]),
            // A pod is adopted only some seconds after its worker has died.
            heals_at: rng.millis(4_000, 12_000) + if pods > 0 { 5 * SECOND } else { 0 },
            outage_of: (has_two && rng.percent(30)).then(|| rng.below(2)),
        }
    }

    /// One partition that does a little of everything, and writes nothing corrupt.
    pub fn busy(rng: &mut Random) -> Scenario {
        let usual = Scenario::new(rng);
        Scenario {
            config: Config { key_window: SECOND, ..usual.config },
            partitions: 1,
            jobs: 5,
            direct: [true, false, false, true],
            declares_jobs: true,
            workflows: 50,
            events: 50,
            pods: 20,
            client_pause: 120,
            has_large_request: false,
            faults: vec![Fault::MasterCrash, Fault::WorkerCrash, Fault::UnsureWrites],
            heals_at: 8 * SECOND,
            outage_of: None,
            ..usual
        }
    }

    /// Whether an admin sets routes for alerts.
    pub fn has_alerts(&self) -> bool {
        self.code.is_multiple_of(3)
    }

    pub fn features(&self) -> Features {
        Features { workflows: self.workflows, events: self.events, pods: self.pods }
    }

    pub fn config_of(&self, partition: usize) -> Config {
        let (partition, partitions) = (partition as u32, self.partitions as u32);
        let config = Config { partition, partitions, ..self.config.clone() };
        // With so few runs, only tiny slices make a takeover last, and get a backlog packed.
        match self.code / 7 % 3 {
            0 => config,
            runs => Config { takeover_slice: runs as usize, takeover_pause: 40 * MILLI, ..config },
        }
    }
}
