//! Handlers written in Rust.

mod approval;
mod child;
mod context;
mod failure;
mod first;
mod jobs;
mod lock;
mod steps;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::{NOOP_HANDLER, limits, wire};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use approval::{Approval, Approver};
pub use child::{Child, ChildHandle};
pub use context::{Context, ItemOutcome, Outcomes, Phase};
pub use failure::{Failure, FailureKind};
pub use first::{First, Json, Winner};
pub(crate) use jobs::Declaration;
pub use jobs::Jobs;
pub use lock::LockGuard;
pub use steps::Retry;

use crate::Error;
use crate::attempt::steps::suspend_when_idle;
use crate::attempt::{Attempt, Done, HandlerResult, values};

type Call = dyn Fn(Context, String) -> BoxFuture<'static, Result<String, Failure>> + Send + Sync;

/// A handler with its types erased: JSON in, JSON out.
#[derive(Clone)]
pub(crate) struct Handler {
    call: Arc<Call>,
    is_blocking: bool,
}

/// No input reads as `null`, and input that is not JSON as a string.
fn decode<I: DeserializeOwned>(input: &str) -> Result<I, Failure> {
    let json = input.trim_start_matches('\u{feff}').trim();
    serde_json::from_str(if json.is_empty() { "null" } else { json }).or_else(|cause| {
        serde_json::from_value(input.into()).map_err(|_| {
            Failure::permanent(format!("the input is not what the handler takes: {cause}"))
        })
    })
}

fn encode(what: &str, value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value)
        .map_err(|cause| Failure::permanent(format!("{what} cannot be written as JSON: {cause}")))
}

impl Handler {
    pub fn from_async<I, O, F>(handler: impl Fn(Context, I) -> F + Send + Sync + 'static) -> Handler
    where
        I: DeserializeOwned,
        O: Serialize,
        F: Future<Output = Result<O, Failure>> + Send + 'static,
    {
        let call: Arc<Call> = Arc::new(move |context: Context, input: String| {
            let call = decode(&input).and_then(|input| {
                context.attempt().begin()?;
                Ok(handler(context, input))
            });
            async move { encode("the result", &call?.await?) }.boxed()
        });
        Handler { call, is_blocking: false }
    }

    pub fn from_blocking<I, O>(
        handler: impl Fn(Context, I) -> Result<O, Failure> + Send + Sync + 'static,
    ) -> Handler
    where
        I: DeserializeOwned,
        O: Serialize,
    {
        let handler = Arc::new(handler);
        let call: Arc<Call> = Arc::new(move |context: Context, input: String| {
            let handler = handler.clone();
            let thread = tokio::task::spawn_blocking(move || {
                let input = decode(&input)?;
                context.attempt().begin()?;
                encode("the result", &handler(context, input)?)
            });
            let failed = |cause: tokio::task::JoinError| match cause.try_into_panic() {
                Ok(panic) => Failure::panicked(&*panic),
                Err(_) => Failure::stopped(),
            };
            async move { thread.await.map_err(failed)? }.boxed()
        });
        Handler { call, is_blocking: true }
    }

    pub async fn run(self, attempt: Arc<Attempt>) -> HandlerResult {
        let input = attempt.input().await?;
        let context = Context::new(attempt.clone());
        // A suspended future is dropped, and never learns of it. A thread has to return.
        let suspended = async {
            suspend_when_idle(&attempt).await;
            if self.is_blocking {
                attempt.forced().await;
            }
        };
        let result = tokio::select! {
            biased;
            result = (self.call)(context.clone(), input) => result?,
            () = suspended => return Err(Failure::stopped()),
            () = attempt.forced() => return Err(Failure::stopped()),
        };
        let result = match attempt.batch() {
            Some(items) => values::batch_array(result.as_bytes(), items)?,
            None if result == "null" => String::new(),
            None => values::result("the result", result.as_bytes())?,
        };
        Ok(Done { result, items: context.finish_split().await?, ..Done::default() })
    }
}

#[derive(Default)]
pub(crate) struct Handlers {
    main: BTreeMap<String, Handler>,
    splits: BTreeMap<String, Handler>,
    reduces: BTreeMap<String, Handler>,
    /// The first name that was given twice.
    twice: Option<String>,
}

impl Handlers {
    pub fn add(&mut self, name: &str, handler: Handler) {
        let old = self.main.insert(name.into(), handler);
        self.note(name, old.is_some() || name == NOOP_HANDLER);
    }

    pub fn add_split(&mut self, name: &str, handler: Handler) {
        let old = self.splits.insert(name.into(), handler);
        self.note(name, old.is_some());
    }

    pub fn add_reduce(&mut self, name: &str, handler: Handler) {
        let old = self.reduces.insert(name.into(), handler);
        self.note(name, old.is_some());
    }

    fn note(&mut self, name: &str, taken: bool) {
        if taken {
            self.twice.get_or_insert_with(|| name.into());
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        let mut parts = self.splits.keys().chain(self.reduces.keys());
        let unfit = |name: &&str| !(1..=limits::NAME).contains(&name.len());
        let problem = if let Some(name) = &self.twice {
            format!("there already is a handler called {name:?}")
        } else if let Some(name) = parts.find(|name| !self.main.contains_key(*name)) {
            format!("{name:?} has a split or a reduce, but no handler to map its items")
        } else if let Some(name) = self.names().find(unfit) {
            format!("the handler's name {name:?} must have 1 to {} bytes", limits::NAME)
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.main.keys().map(String::as_str)
    }

    pub fn get(&self, name: &str, phase: wire::Phase) -> Option<Handler> {
        let own = match phase {
            wire::Phase::Split => self.splits.get(name),
            wire::Phase::Reduce => self.reduces.get(name),
            wire::Phase::Main | wire::Phase::Map => None,
        };
        own.or(self.main.get(name)).cloned()
    }
}
