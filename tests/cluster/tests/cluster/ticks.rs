//! Periodic jobs that write down each of their starts, and the judge of what they wrote.

use std::collections::BTreeMap;

use duely_harness::{Cluster, PATIENCE, eventually, now_ms};

/// The flags of a worker with room for the catch-up after a fault.
pub const WORKER: &[&str] = &["--allow-shell", "--slots", "32"];

pub struct Ticks<'a> {
    cluster: &'a Cluster,
    jobs: usize,
    period_ms: i64,
    /// The jobs existed by this time.
    applied: i64,
}

impl<'a> Ticks<'a> {
    /// Applies the jobs. However slow the machine, none of their instants counts as a misfire.
    pub fn apply(cluster: &'a Cluster, jobs: usize, period_ms: i64) -> Self {
        let job = |number| {
            format!(
                "- name: tick-{number}
  schedule: {{every: {period_ms}ms}}
  overlap: allow
  misfire_after: 1h
  lost_after: 10m
  run: {{shell: 'echo $DUELY_JOB $DUELY_DUE_MS $(date +%s%3N) >> ticks'}}
"
            )
        };
        cluster.apply(&(0..jobs).map(job).collect::<String>());
        Self { cluster, jobs, period_ms, applied: now_ms() }
    }

    /// Waits until each job has run every instant from its first until one that is still ahead.
    ///
    /// An instant that ran twice, early, or off its job's grid fails the test at once.
    #[track_caller]
    pub fn wait_unbroken(&self) {
        let until = now_ms();
        eventually("every instant so far to have run", 2 * PATIENCE, || self.judge(until));
    }

    fn judge(&self, until: i64) -> Result<(), String> {
        let lines = self.cluster.lines("ticks");
        let mut jobs = BTreeMap::<&str, Vec<i64>>::new();
        for line in &lines {
            let [job, due, started] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("a torn line: {line:?}");
            };
            let [due, started] = [due, started].map(|time| time.parse::<i64>().unwrap());
            assert!(started >= due, "{job} started {} ms early", due - started);
            jobs.entry(job).or_default().push(due);
        }
        if jobs.len() < self.jobs {
            return Err(format!("only {} jobs have run", jobs.len()));
        }
        for (job, dues) in &mut jobs {
            dues.sort_unstable();
            for pair in dues.windows(2) {
                assert_ne!(pair[0], pair[1], "{job} ran an instant twice");
                assert_eq!((pair[1] - pair[0]) % self.period_ms, 0, "{job} left its grid");
            }
            if dues[0] > self.applied + self.period_ms {
                return Err(format!("{job} lacks its first instant"));
            }
            let grid = (0..).map(|count| dues[0] + count * self.period_ms);
            let mut wanted = grid.take_while(|due| *due <= until + self.period_ms);
            if let Some(due) = wanted.find(|due| dues.binary_search(due).is_err()) {
                return Err(format!("{job} lacks the instant {due}"));
            }
        }
        Ok(())
    }
}

/// Waits until the wall clock has passed this Unix millisecond.
pub fn wait_past(time_ms: i64) {
    eventually("the clock", 10 * PATIENCE, || now_ms() > time_ms);
}

/// A shell command that says where it started, and ends when the test writes the file `release`.
pub const HELD: &str = "echo start $DUELY_ATTEMPT $DUELY_WORKER >> out; \
                        until [ -e release ]; do sleep 0.1; done; echo end >> out";
