//! Whether the services can be reached.

use std::fmt;
use std::sync::Mutex;
use std::time::Instant;

use tokio::sync::Notify;

use crate::lock;

/// What is unreachable. It displays as one line, fit for `/readyz`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// Why Kafka cannot be used, if it cannot.
    pub kafka: Option<String>,
    /// Why etcd cannot be used, if it cannot.
    pub etcd: Option<String>,
}

impl Health {
    /// Whether both services answer.
    pub fn is_ok(&self) -> bool {
        self.kafka.is_none() && self.etcd.is_none()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.kafka, &self.etcd) {
            (None, None) => f.write_str("ok"),
            (Some(one), None) | (None, Some(one)) => f.write_str(one),
            (Some(kafka), Some(etcd)) => write!(f, "{kafka}; {etcd}"),
        }
    }
}

/// Why a probe failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Unreachable,
    SignIn,
    /// There is no token to sign in with.
    NoToken,
}

/// Turns one service's probes into one log line for an outage and one for its end.
pub(crate) struct Monitor {
    /// Such as "Kafka at 10.0.0.1:9092".
    service: String,
    state: Mutex<State>,
    failure: Notify,
}

struct State {
    outage: Option<String>,
    /// The first failed probe since the last good one.
    failing_since: Option<Instant>,
    logged: Vec<Fault>,
}

impl Monitor {
    pub(crate) fn new(service: String) -> Self {
        let outage = Some(format!("{service} has not answered yet"));
        Self {
            service,
            state: Mutex::new(State { outage, failing_since: None, logged: vec![] }),
            failure: Notify::new(),
        }
    }

    pub(crate) fn outage(&self) -> Option<String> {
        lock(&self.state).outage.clone()
    }

    /// Whether the last probe succeeded.
    pub(crate) fn is_clear(&self) -> bool {
        let state = lock(&self.state);
        state.outage.is_none() && state.failing_since.is_none()
    }

    /// Waits for a probe to fail.
    pub(crate) async fn next_failure(&self) {
        self.failure.notified().await;
    }

    pub(crate) fn succeeded(&self) {
        let mut state = lock(&self.state);
        if let Some(since) = state.failing_since.take()
            && !state.logged.is_empty()
        {
            tracing::info!("{} is reachable after {:.1?}", self.service, since.elapsed());
        }
        state.logged.clear();
        state.outage = None;
    }

    pub(crate) fn failed(&self, fault: Fault, cause: &str) {
        self.failure.notify_waiters();
        let mut state = lock(&self.state);
        // One slow answer, or a pause of this very process, is not an outage.
        if state.failing_since.is_none() {
            state.failing_since = Some(Instant::now());
            return;
        }
        let outage = match fault {
            Fault::Unreachable => format!("{} is unreachable: {cause}", self.service),
            Fault::SignIn => format!("{} refused the sign-in: {cause}", self.service),
            Fault::NoToken => format!("cannot sign in to {}: {cause}", self.service),
        };
        // A service that comes back and refuses the password is news, so it gets a line too.
        if !state.logged.contains(&fault) {
            state.logged.push(fault);
            tracing::warn!("{outage}; waiting for it");
        }
        state.outage = Some(outage);
    }
}
