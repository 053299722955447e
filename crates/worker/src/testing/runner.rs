//! Runs the attempts of a test, one at a time, as a worker would.

use std::sync::{Arc, Mutex};

use duely_proto::v1::StepState;
use duely_proto::wire::{Ending, Outcome, Phase};

use super::server::Server;
use super::uplink::TestUplink;
use crate::Settings;
use crate::attempt::{Attempt, AttemptSecrets, Uplink, steps};
use crate::host::{Host, lock};
use crate::sdk::Handlers;

pub(super) struct Runner {
    pub server: Arc<Mutex<Server>>,
    host: Arc<Host>,
    handlers: Arc<Handlers>,
    secrets: Vec<(String, String)>,
    replays: bool,
}

impl Runner {
    pub fn new(handlers: Arc<Handlers>, secrets: Vec<(String, String)>, replays: bool) -> Runner {
        let settings = Settings { name: Some("test".into()), ..Settings::default() };
        let host = Host::new(settings).expect("the default settings are valid");
        let server = Server::new(handlers.names().map(String::from).collect());
        Runner { server: Arc::new(Mutex::new(server)), host, handlers, secrets, replays }
    }

    /// Runs attempts until every run waits or has ended.
    pub async fn run_due(&self) {
        loop {
            let Some(run) = lock(&self.server).next_due() else { return };
            let outcome = self.attempt(run).await;
            if self.replays && outcome.steps.is_some() && outcome.ending() == Ending::Succeeded {
                let again = self.attempt(run).await;
                assert!(
                    (again.ending(), &again.result) == (Ending::Succeeded, &outcome.result),
                    "the handler is not deterministic: it returned `{}`, but its replay gave `{}{}`",
                    outcome.result,
                    again.result,
                    again.error,
                );
            }
            lock(&self.server).end_attempt(run, outcome);
        }
    }

    /// Moves the clock to the next timer, if there is one up to `limit`, and runs what is then due.
    pub async fn skip_to_timer(&self, limit: i64) -> bool {
        let has_moved = lock(&self.server).skip_to_timer(limit);
        self.run_due().await;
        has_moved
    }

    async fn attempt(&self, run: usize) -> Outcome {
        let (grant, records) = lock(&self.server).begin_attempt(run);
        let handler = self.handlers.get(&grant.job, Phase::Main).expect("only known jobs start");
        let (uplink, ended) = TestUplink::new(self.server.clone(), run, self.replays);
        let attempt = Attempt::new(self.host.clone(), Box::new(grant), Uplink::Test(uplink));
        attempt.set_secrets(AttemptSecrets::new(self.secrets.clone()));
        for record in &records {
            steps::learn(&attempt, record.clone());
        }
        let result = handler.run(attempt.clone()).await;
        attempt.finish(result).await;
        let outcome = ended.await.expect("the attempt has just ended");

        let has_gone_on = matches!(outcome.ending(), Ending::Succeeded | Ending::Suspended);
        if self.replays && has_gone_on && !attempt.grant.cancelled {
            let mut recorded = records.iter().filter(|step| step.state() != StepState::Queued);
            if let Some(missed) = recorded.find(|step| !steps::has_begun(&attempt, &step.name)) {
                let name = &missed.name;
                panic!("the handler is not deterministic: a replay did not reach step {name:?}");
            }
        }
        outcome
    }
}
