//! Handing a grant to its handler, on threads apart from the link and the heartbeats.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use duely_proto::v1::action::Kind;
use duely_proto::wire::Grant;
use duely_proto::{NOOP_HANDLER, POD_ACTION, limits};
use futures::FutureExt;
use tokio::runtime::{Builder, Runtime};

use super::{Attempt, Done, HandlerResult, Uplink};
use crate::host::Host;
use crate::http::Http;
use crate::process::Processes;
use crate::sdk::Handlers;
use crate::{Error, Failure};

/// How many threads may be left behind in handlers that never return.
const ABANDONED_THREADS: usize = 512;

/// A runtime that does not wait for its threads when dropped, since a handler may never return.
struct Threads(Option<Runtime>);

impl Threads {
    fn new(name: &str, threads: usize) -> Result<Threads, Error> {
        let runtime = Builder::new_multi_thread()
            .thread_name(name)
            .worker_threads(threads)
            // Slots can be raised later, and a thread is started only when it is needed.
            .max_blocking_threads(limits::SLOTS as usize + ABANDONED_THREADS)
            .on_thread_start(duely_service::be_prompt)
            .enable_all()
            .build();
        Ok(Threads(Some(runtime.map_err(Error::system("start threads for attempts"))?)))
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(runtime) = &self.0 {
            runtime.spawn(task);
        }
    }

    fn run(
        &self,
        attempt: Arc<Attempt>,
        work: impl Future<Output = HandlerResult> + Send + 'static,
    ) {
        let handed_over = duely_service::mono_us();
        self.spawn(async move {
            attempt.waited_for_thread(handed_over);
            let result = match attempt.reveal_secrets() {
                Ok(()) => AssertUnwindSafe(work).catch_unwind().await,
                Err(failure) => Ok(Err(failure)),
            };
            attempt.finish(result.unwrap_or_else(|panic| Err(Failure::panicked(&*panic)))).await;
        });
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

pub(crate) struct Executor {
    host: Arc<Host>,
    builtin: Threads,
    /// Users' code has threads of its own, so that it cannot hold up a kill or a process's output.
    custom: Option<Threads>,
    handlers: Handlers,
    processes: Option<Arc<Processes>>,
    http: Arc<Http>,
}

impl Executor {
    pub fn new(host: &Arc<Host>, handlers: Handlers) -> Result<Executor, Error> {
        handlers.check()?;
        let settings = &host.settings;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let custom = handlers.names().next().map(|_| {
            // Spare threads keep the others going when an async handler blocks its own.
            Threads::new("duely-handler", (2 * cores).max(8))
        });
        let threads = cores.min(8);
        let processes = settings.allow_shell.then(|| Processes::new(settings, threads));
        Ok(Executor {
            http: Arc::new(Http::new(settings)?),
            processes: processes.transpose()?,
            builtin: Threads::new("duely-attempt", threads)?,
            custom: custom.transpose()?,
            host: host.clone(),
            handlers,
        })
    }

    /// What this worker tells the leader that it can run.
    pub fn capabilities(&self) -> Vec<String> {
        let processes = self.processes.iter().flat_map(|_| ["shell", "exec"]);
        let named =
            self.handlers.names().chain([NOOP_HANDLER]).map(|name| format!("handler:{name}"));
        let pods = self.host.settings.allow_pods.then_some(POD_ACTION);
        processes.chain(["http"]).chain(pods).map(String::from).chain(named).collect()
    }

    pub fn start(&self, grant: Box<Grant>, uplink: Uplink) -> Arc<Attempt> {
        let attempt = Attempt::new(self.host.clone(), grant, uplink);
        let (outer, inner) = (attempt.clone(), attempt.clone());
        let action = attempt.grant.action.as_ref();
        match (attempt.kind(), &self.processes, &self.custom) {
            _ if attempt.is_noop() => {
                self.builtin.run(outer, async move { inner.begin().map(|()| Done::default()) });
            }
            (Some(Kind::Shell(_) | Kind::Exec(_)), Some(processes), _) => {
                self.builtin.run(outer, processes.clone().run(inner));
            }
            (Some(Kind::Http(_)), ..) => self.builtin.run(outer, self.http.clone().run(inner)),
            (Some(Kind::Pod(_)), ..) if self.host.settings.allow_pods => {
                self.builtin.run(outer, Box::pin(crate::pod::run(inner)));
            }
            (Some(Kind::Handler(name)), _, Some(threads))
                if let Some(handler) = self.handlers.get(name, attempt.grant.phase()) =>
            {
                threads.run(outer, handler.run(inner));
            }
            _ => {
                let what = action.map(|action| action.capability()).unwrap_or_default();
                let failure =
                    Failure::new(format!("worker {} cannot run {what:?}", self.host.name));
                self.builtin.run(outer, async { Err(failure) });
            }
        }
        attempt
    }

    /// Wakes a spare thread for users' code. The thread that watches their timers and sockets may
    /// be the very one that a handler has blocked, and another takes that over only when woken.
    pub fn nudge(&self) {
        if let Some(threads) = self.custom.as_ref().filter(|_| self.host.metrics.is_busy()) {
            threads.spawn(async {});
        }
    }
}
