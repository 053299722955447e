//! An attempt's way to the test's server.

use std::sync::{Arc, Mutex};

use duely_proto::direct::StepReport;
use duely_proto::v1::StepState;
use duely_proto::wire::Outcome;
use futures::channel::oneshot;

use super::server::Server;
use crate::attempt::{Attempt, steps};
use crate::host::lock;

pub(crate) struct TestUplink {
    server: Arc<Mutex<Server>>,
    run: usize,
    replays: bool,
    ended: Mutex<Option<oneshot::Sender<Outcome>>>,
}

impl TestUplink {
    pub(super) fn new(
        server: Arc<Mutex<Server>>,
        run: usize,
        replays: bool,
    ) -> (TestUplink, oneshot::Receiver<Outcome>) {
        let (ended, outcome) = oneshot::channel();
        (TestUplink { server, run, replays, ended: Mutex::new(Some(ended)) }, outcome)
    }

    pub async fn step(&self, attempt: &Attempt, report: StepReport) {
        let mut record = lock(&self.server).report(self.run, report);
        // The handler is then suspended as soon as its other steps have ended, and replayed.
        if self.replays && record.state() != StepState::Cancelled {
            record.set_state(StepState::Waiting);
        }
        // As with a real server, the handler's other branches go on before the answer comes.
        tokio::task::yield_now().await;
        steps::learn(attempt, record);
    }

    pub fn log(&self, data: &[u8]) {
        lock(&self.server).runs[self.run].log.extend(data);
    }

    pub fn next_fencing_token(&self) -> u64 {
        let mut server = lock(&self.server);
        server.fencing_token += 1;
        server.fencing_token
    }

    pub fn end(&self, outcome: Outcome) {
        if let Some(ended) = lock(&self.ended).take() {
            let _ = ended.send(outcome);
        }
    }
}
