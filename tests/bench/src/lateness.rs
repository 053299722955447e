//! The lateness of any job's runs, under the same open-loop load as `duely bench` makes.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use duely_client::v1::{self, submission::When};
use duely_harness::{Cluster, Node, PATIENCE, eventually, now_ms};
use duely_proto::limits;
use duely_proto::time::{MILLI, Micros, SECOND, timestamp};

use crate::handlers::Handler;
use crate::rig::{FIRST_RUNS, call};

const BATCH: usize = 5_000;
/// The runs take turns among this many values of their parameter `key`.
const KEYS: u32 = 1_000;

/// Runs of one job, all stored before the first is due.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    /// The job's fields beside its name and handler, each with a comma after it.
    pub fields: &'a str,
    pub runs: u32,
    /// How many fall due a second. 0 makes all due at one instant.
    pub rate: u32,
    pub tasks_a_run: u32,
}

/// In milliseconds. The first quarter of a steady load is left out.
pub struct Lateness {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

/// One master, and one worker that has the handler.
pub struct Site {
    pub master: Node,
    pub cluster: Cluster,
    handler: Handler,
    jobs: u32,
}

impl Load<'_> {
    pub fn plain(runs: u32, rate: u32) -> Load<'static> {
        Load { fields: "", runs, rate, tasks_a_run: 1 }
    }

    fn after_first(&self, index: u32) -> i64 {
        (i64::from(index) * SECOND).checked_div(self.rate.into()).unwrap_or(0)
    }
}

impl Site {
    pub fn start(cluster: Cluster, master: &[&str], handler: Handler) -> Site {
        let master = cluster.master("m1", master);
        master.wait_ready();
        handler.start(&cluster);
        let mut site = Site { master, cluster, handler, jobs: 0 };
        site.measure(Load::plain(FIRST_RUNS, 1_000));
        site
    }

    /// Applies a new job of the handler, and gives its name.
    pub fn add_job(&mut self, fields: &str) -> String {
        self.jobs += 1;
        let (job, handler) = (format!("load-{}", self.jobs), self.handler.name());
        self.cluster.apply(&format!("{{name: {job}, {fields} run: {{handler: {handler}}}}}"));
        job
    }

    /// It fails unless each task starts once, and none early.
    pub fn measure(&mut self, load: Load) -> Lateness {
        let job = self.add_job(load.fields);
        let first_due = now_ms() * MILLI + SECOND + i64::from(load.runs) * 40;
        let ids = self.store(&job, load, first_due);
        assert!(now_ms() * MILLI < first_due, "the first run was due before the last was stored");
        let left = first_due + load.after_first(load.runs) + 250 * MILLI - now_ms() * MILLI;
        sleep(Duration::from_micros(left.unsigned_abs()));
        eventually("every run to end", 5 * PATIENCE, || {
            let request = v1::JobRequest { name: job.clone(), ..<_>::default() };
            let found = call(&self.master, async |client| client.api().get_job(request).await);
            let pending = found.job.expect("the job").pending;
            if pending > 0 {
                sleep(Duration::from_millis(250));
            }
            pending == 0
        });

        let tasks = (load.runs * load.tasks_a_run) as usize;
        let attempts = eventually("history to have every attempt", PATIENCE, || {
            let found = attempts(&self.master, &job);
            if found.len() < tasks { Err(found.len()) } else { Ok(found) }
        });
        assert_eq!(attempts.len(), tasks, "some tasks had a second attempt");
        let warm_up = if load.rate == 0 { 0 } else { ids.len() / 4 };
        let counted: HashSet<&String> = ids[warm_up..].iter().collect();
        let attempts = attempts.iter().filter(|attempt| counted.contains(&attempt.run));
        let mut all = Vec::from_iter(attempts.map(|attempt| self.lateness_of(attempt)));
        all.sort_unstable();
        assert!(all[0] >= 0, "a task began {} µs early", -all[0]);
        let [p50, p99, max] = [50, 99, 100].map(|percent| percentile(&all, percent));
        Lateness { p50, p99, max }
    }

    /// Gives the runs' ids, in the order of their times.
    fn store(&self, job: &str, load: Load, first_due: i64) -> Vec<String> {
        let has_key = load.fields.contains("{key}");
        let run = |index: u32| v1::Submission {
            job: job.into(),
            params: has_key
                .then(|| ("key".into(), (index % KEYS).to_string()))
                .into_iter()
                .collect(),
            when: Some(When::At(timestamp(first_due + load.after_first(index)))),
            ..<_>::default()
        };
        submit(&self.master, (0..load.runs).map(run))
    }

    fn lateness_of(&self, attempt: &v1::Attempt) -> i64 {
        assert_eq!(attempt.state(), v1::AttemptState::Succeeded, "{attempt:?}");
        match self.handler {
            Handler::Noop => attempt.started.micros() - attempt.due.micros(),
            _ => attempt.result.parse().expect("the handler's own figure"),
        }
    }
}

/// In milliseconds, of microseconds that are sorted.
pub fn percentile(sorted: &[i64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)] as f64 / MILLI as f64
}

/// Gives the runs' ids.
pub fn submit(master: &Node, runs: impl Iterator<Item = v1::Submission>) -> Vec<String> {
    call(master, async |client| {
        let (mut runs, mut ids) = (runs.peekable(), Vec::new());
        while runs.peek().is_some() {
            let request =
                v1::SubmitRequest { runs: runs.by_ref().take(BATCH).collect(), ..<_>::default() };
            ids.extend(client.api().submit(request).await?.runs.into_iter().map(|run| run.id));
        }
        Ok(ids)
    })
}

pub fn attempts(master: &Node, job: &str) -> Vec<v1::Attempt> {
    let limit = limits::PAGE as u32;
    let mut request = v1::ListAttemptsRequest { job: job.into(), limit, ..<_>::default() };
    call(master, async move |client| {
        let mut all = Vec::new();
        loop {
            let page = client.api().list_attempts(request.clone()).await?;
            all.extend(page.attempts);
            if page.next_page.is_empty() {
                return Ok(all);
            }
            request.page = page.next_page;
        }
    })
}
