//! Runs handlers in a test, with no server and no waiting.
//!
//! ```
//! use std::time::Duration;
//!
//! use duely_worker::testing::TestKit;
//! use duely_worker::{Context, Failure};
//!
//! async fn remind(context: Context, (): ()) -> Result<String, Failure> {
//!     context.sleep("cool-off", Duration::from_secs(86_400)).await?;
//!     context.wait_for("answer", None).await
//! }
//!
//! # tokio::runtime::Runtime::new().unwrap().block_on(async {
//! let kit = TestKit::new(|worker| worker.handler("remind", remind)).replay_after_every_step();
//! let run = kit.start("remind", &()).await;
//! run.skip(Duration::from_secs(86_400)).await;
//! assert_eq!(run.waits_for(), ["answer"]);
//! run.signal("answer", &"yes").await;
//! assert_eq!(run.result::<String>().await.unwrap(), "yes");
//! # });
//! ```

mod run;
mod runner;
mod server;
mod uplink;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub use run::TestRun;
pub(crate) use uplink::TestUplink;

use self::runner::Runner;
use crate::sdk::Handlers;
use crate::{Settings, Worker};

/// Handlers, and how to run them. A job runs the handler of its own name, so to fake a child,
/// register a closure under its job's name.
#[derive(Clone)]
#[must_use]
pub struct TestKit {
    handlers: Arc<Handlers>,
    params: BTreeMap<String, String>,
    secrets: Vec<(String, String)>,
    replays: bool,
}

impl TestKit {
    /// `register` is what the program gives to [`main`](crate::main).
    ///
    /// # Panics
    ///
    /// If a worker would refuse the handlers.
    pub fn new(register: impl FnOnce(Worker) -> Worker) -> TestKit {
        let handlers = register(Worker::new(Settings::default())).into_handlers();
        handlers.check().unwrap_or_else(|error| panic!("{error}"));
        let (params, secrets) = (BTreeMap::new(), Vec::new());
        TestKit { handlers: Arc::new(handlers), params, secrets, replays: false }
    }

    /// Gives a parameter to the runs that [`start`](Self::start) makes.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> TestKit {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Gives every handler a secret.
    pub fn secret(mut self, name: impl Into<String>, value: impl Into<String>) -> TestKit {
        self.secrets.push((name.into(), value.into()));
        self
    }

    /// Runs the handler again from the top after each step, and once more at its end, so that a
    /// side effect outside a step happens many times. The test panics if a replay leaves out a
    /// recorded step, or returns another result.
    pub fn replay_after_every_step(self) -> TestKit {
        TestKit { replays: true, ..self }
    }

    /// Runs the job until it waits or has ended.
    ///
    /// # Panics
    ///
    /// If there is no handler of this name, or the input is not JSON.
    pub async fn start(&self, job: &str, input: &impl Serialize) -> TestRun {
        assert!(
            self.handlers.names().any(|name| name == job),
            "there is no handler called {job:?}"
        );
        let runner = Runner::new(self.handlers.clone(), self.secrets.clone(), self.replays);
        TestRun::start(runner, job, run::json(input), self.params.clone()).await
    }
}
