//! The gaps again, once the masters hold many runs that are due, and then many more that are not.

use std::thread::sleep;
use std::time::Duration;

use duely_client::v1::{self, submission::When};
use duely_harness::{PATIENCE, eventually};
use duely_proto::time::{SECOND, duration};

use crate::site::Site;
use crate::{block_on, say};

/// No worker serves the queue of `due`, so its runs stay ready, each with a ticket.
const LOADS: &str = "
- {name: pending, run: {handler: note}}
- {name: due, queue: unserved, run: {handler: note}}
";
const A_REQUEST: usize = 5_000;
/// Several masters load a large snapshot on the same few cores.
const LONG_PATIENCE: Duration = PATIENCE.saturating_mul(10);

#[derive(clap::Args)]
pub struct Loads {
    /// How many runs that are due are added for a second round; 0 leaves it out.
    #[arg(long, default_value_t = 1_000_000)]
    due_runs: u32,
    /// How many runs that are not due yet are added for a third round; 0 leaves it out.
    #[arg(long, default_value_t = 10_000_000)]
    pending_runs: u32,
}

impl Loads {
    /// Adds each load in turn, and calls `round` with words for all that the masters then hold. It
    /// also gets a function to call before each harm.
    pub fn each(&self, site: &Site, round: impl Fn(&str, &dyn Fn())) {
        site.cluster.apply(LOADS);
        let loads = [("due", self.due_runs), ("pending", self.pending_runs)];
        let mut held = Vec::new();
        for (job, count) in loads.into_iter().filter(|(_, count)| *count > 0) {
            say(format_args!("submitting {count} {job} runs"));
            for first in (0..count).step_by(A_REQUEST) {
                let runs = (first..count).take(A_REQUEST).map(|it| run_of(job, it)).collect();
                let request = v1::SubmitRequest { runs, ..<_>::default() };
                block_on(site.client.api().submit(request)).expect("the runs are stored");
            }
            held.push(format!("{count} {job}"));
            let rest = || come_to_rest(site, self.due_runs, job, count);
            round(&format!("{} runs", held.join(" and ")), &rest);
            rest();
        }
    }
}

/// Pending runs are due from two hours to a day ahead, so each stretch of ids has all times.
fn run_of(job: &str, number: u32) -> v1::Submission {
    let delay = (7_200 + i64::from(number) * 7_919 % 79_200) * SECOND;
    v1::Submission {
        job: job.into(),
        params: [("order".into(), number.to_string())].into(),
        when: (job == "pending").then(|| When::Delay(duration(delay))),
        ..<_>::default()
    }
}

/// Waits until the leader has every run, and each master's index has read the journal.
fn come_to_rest(site: &Site, due: u32, job: &str, count: u32) {
    let api = site.client.api();
    eventually("the leader to have taken up every run", LONG_PATIENCE, || {
        let named = v1::JobRequest { name: job.into(), ..<_>::default() };
        let pending = block_on(api.get_job(named)).ok()?.job?.pending;
        let queues = block_on(api.list_queues(v1::NamespaceRequest::default())).ok()?.queues;
        let backlog = queues.iter().find(|it| it.name == "unserved").map_or(0, |it| it.backlog);
        ((pending, backlog) == (count.into(), due.into())).then_some(())
    });
    for master in &site.masters {
        eventually("a master to catch up", LONG_PATIENCE, || {
            sleep(Duration::from_millis(250));
            master.metric("duely_history_lag_seconds").is_some_and(|lag| lag < 1.0)
        });
    }
}
