//! One attempt, whatever its handler: its start, its deadlines, what it says, and its end.

mod ending;
mod executor;
mod fanout;
mod mask;
mod output;
mod secrets;
pub(crate) mod values;

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use duely_ledger::Input;
use duely_proto::v1::Progress;
use duely_proto::wire::{Ending, Grant, LogChunk, Report, report};
use duely_proto::{RunId, limits};
use duely_service::mono_us;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub(crate) use ending::{Done, HandlerResult, ending_word};
pub(crate) use executor::Executor;
pub(crate) use fanout::{ItemCache, OutcomeReader, Splitter};
pub(crate) use secrets::{Revealed, Secrets};

use self::output::Output;
use crate::Failure;
use crate::host::{Host, lock};
use crate::node::Trace;

/// How long output, progress and a checkpoint wait for company.
const LINGER: Duration = Duration::from_millis(100);
/// The grace of an attempt that may soon be replaced. It fits in the ledger's margin.
const NO_GRACE: Duration = Duration::from_millis(100);
/// How long after its grace a handler that cannot be ended is left behind.
const ABANDON: Duration = Duration::from_secs(2);
const PROGRESS_TEXT: usize = 256;

#[derive(Default)]
struct State {
    /// The first reason to stop, and the words for it if the usual ones will not do.
    stop: Option<(Ending, Option<String>)>,
    /// The grace is over.
    forced: bool,
    finished: bool,
    output: Option<Box<Output>>,
    /// The latest checkpoint that this attempt made, and whether it still has to be sent.
    checkpoint: Option<String>,
    checkpoint_due: bool,
    progress: Option<Progress>,
    /// What a stateful job's next run gets, if this one succeeds.
    job_state: Option<String>,
    /// A task is on its way to send the above.
    publishing: bool,
}

pub(crate) struct Attempt {
    pub host: Arc<Host>,
    pub grant: Box<Grant>,
    /// Set when the worker exports spans, with the `traceparent` that names this one.
    trace: Option<Box<(Trace, String)>>,
    secrets: OnceLock<Revealed>,
    /// On the monotonic clock.
    started: OnceLock<i64>,
    last_activity: AtomicI64,
    state: Mutex<State>,
    /// Told of `stop`, `forced` and `finished`.
    changed: Notify,
}

impl Attempt {
    fn new(host: Arc<Host>, grant: Box<Grant>) -> Arc<Attempt> {
        let trace = host.spans.as_ref().map(|_| Trace::under(&grant.traceparent));
        Arc::new(Attempt {
            trace: trace.map(|trace| Box::new((trace, trace.header()))),
            host,
            grant,
            secrets: OnceLock::new(),
            started: OnceLock::new(),
            last_activity: AtomicI64::new(0),
            state: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub fn run_id(&self) -> RunId {
        RunId(self.grant.attempt.as_ref().map_or(0, |attempt| attempt.run))
    }

    /// The W3C trace context for the handler.
    pub fn traceparent(&self) -> Option<&str> {
        let text = self.trace.as_ref().map_or(&self.grant.traceparent, |trace| &trace.1);
        Some(text.as_str()).filter(|text| !text.is_empty())
    }

    /// The job's secrets. The executor resolves them before any handler runs.
    pub fn secrets(&self) -> &Revealed {
        static NONE: Revealed = Revealed::NONE;
        self.secrets.get().unwrap_or(&NONE)
    }

    /// Call this right before the handler's first line. It is the last check that the attempt may
    /// start: the worker may have been frozen since the grant.
    pub fn begin(self: &Arc<Self>) -> Result<(), Failure> {
        let liveness = *lock(&self.host.liveness);
        let now = mono_us();
        if now >= liveness.deadline(self.grant.lost_after_us, !self.grant.lock.is_empty()) {
            self.stop(Ending::Lost, None);
        }
        if self.is_stopped() {
            return Err(Failure::stopped());
        }
        self.started.get_or_init(|| now);
        self.last_activity.store(now, Relaxed);
        if self.grant.timeout_us > 0 || self.grant.stall_timeout_us > 0 {
            self.host.control.spawn(self.clone().enforce_timeouts(now));
        }
        Ok(())
    }

    async fn enforce_timeouts(self: Arc<Self>, started: i64) {
        let after =
            |from: i64, span: i64| if span > 0 { from.saturating_add(span) } else { i64::MAX };
        let timed_out = after(started, self.grant.timeout_us);
        loop {
            let stalled = after(self.last_activity.load(Relaxed), self.grant.stall_timeout_us);
            let (left, ending) = match timed_out <= stalled {
                true => (timed_out - mono_us(), Ending::TimedOut),
                false => (stalled - mono_us(), Ending::Stalled),
            };
            let Ok(left @ 1..) = u64::try_from(left) else { return self.stop(ending, None) };
            if timeout(Duration::from_micros(left), self.stopped()).await.is_ok() {
                return;
            }
        }
    }

    /// Asks the handler to end, and after the grace, makes it.
    pub fn stop(self: &Arc<Self>, ending: Ending, why: Option<String>) {
        let abrupt = ending == Ending::Lost || why.is_some();
        lock(&self.state).stop.get_or_insert((ending, why));
        self.changed.notify_waiters();
        let grace = if abrupt { NO_GRACE } else { self.host.settings.kill_grace };
        let attempt = self.clone();
        self.host.control.spawn(async move {
            if timeout(grace, attempt.until(|state| state.finished)).await.is_ok() {
                return;
            }
            lock(&attempt.state).forced = true;
            attempt.changed.notify_waiters();
            if timeout(ABANDON, attempt.until(|state| state.finished)).await.is_err() {
                let (run, job) = (attempt.run_id(), &attempt.grant.job);
                tracing::warn!(%run, job, "a handler cannot be ended, and is left behind");
                attempt.finish(Err(Failure::stopped())).await;
            }
        });
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&lock(&self.state)) {
                return;
            }
            changed.await;
        }
    }

    pub fn is_stopped(&self) -> bool {
        let state = lock(&self.state);
        state.stop.is_some() || state.finished
    }

    /// Waits until the handler is asked to end, or has.
    pub async fn stopped(&self) {
        self.until(|state| state.stop.is_some() || state.finished).await;
    }

    /// Waits until the grace after a stop is over.
    pub async fn forced(&self) {
        self.until(|state| state.forced).await;
    }

    /// Gives up on `work` at a stop.
    pub async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            () = self.stopped() => Err(Failure::stopped()),
            result = work => result,
        }
    }

    /// Puts off `stall_timeout`.
    pub fn touch(&self) {
        self.last_activity.store(mono_us(), Relaxed);
    }

    /// Adds to the attempt's log.
    pub fn write(self: &Arc<Self>, bytes: &[u8]) {
        self.update(|state| {
            let output = state.output.get_or_insert_with(|| {
                Box::new(Output::new(self.host.settings.max_log, self.secrets().mask()))
            });
            output.write(bytes);
            if output.has_full_chunk() {
                self.send_output(output, false);
            }
        });
    }

    /// Adds a line of the worker's own to the log.
    pub fn remark(self: &Arc<Self>, text: &str) {
        let in_line = lock(&self.state).output.as_ref().is_some_and(|output| output.is_in_line());
        self.write(format!("{}[duely: {text}]\n", if in_line { "\n" } else { "" }).as_bytes());
    }

    /// Notes that output was left unread.
    pub fn mark_cut(&self) {
        if let Some(output) = &mut lock(&self.state).output {
            output.cut = true;
        }
    }

    pub fn progress(self: &Arc<Self>, fraction: f64, message: &str) {
        let fraction = if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) };
        let message = values::shorten(self.secrets().mask().text(message), PROGRESS_TEXT);
        self.update(|state| state.progress = Some(Progress { fraction, message }));
    }

    pub fn checkpoint(self: &Arc<Self>, text: String) -> Result<(), Failure> {
        values::check_size("the checkpoint", text.len(), limits::VALUE)?;
        if *lock(&self.state).checkpoint.as_ref().unwrap_or(&self.grant.checkpoint) != text {
            self.update(|state| (state.checkpoint, state.checkpoint_due) = (Some(text), true));
        }
        Ok(())
    }

    pub fn set_job_state(&self, json: String) {
        lock(&self.state).job_state = Some(json);
    }

    /// Makes a change that counts as activity, and sees that it is sent soon.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        self.touch();
        let mut state = lock(&self.state);
        if !state.finished {
            change(&mut state);
            self.publish_soon(&mut state);
        }
    }

    fn publish_soon(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.publishing, true) {
            self.host.control.spawn(self.clone().publish());
        }
    }

    async fn publish(self: Arc<Self>) {
        loop {
            sleep(LINGER).await;
            let (progress, checkpoint) = {
                let mut state = lock(&self.state);
                if state.finished {
                    return;
                }
                if let Some(output) = &mut state.output {
                    self.send_output(output, false);
                }
                let due = std::mem::take(&mut state.checkpoint_due);
                (state.progress.take(), due.then(|| state.checkpoint.clone()).flatten())
            };
            if let Some(progress) = progress {
                self.host.tell(Input::Progress { claim: self.grant.claim, progress }).await;
            }
            let failed = match checkpoint {
                Some(text) => !self.deliver(report::Kind::Checkpoint(text)).await,
                None => false,
            };
            let mut state = lock(&self.state);
            state.checkpoint_due |= failed;
            let unsent = state.output.as_ref().is_some_and(|output| output.has_news());
            if !(state.checkpoint_due || state.progress.is_some() || unsent) {
                state.publishing = false;
                return;
            }
        }
    }

    /// Sends a report on `results`, and says whether Kafka took it.
    async fn deliver(&self, kind: report::Kind) -> bool {
        let report = Report { attempt: self.grant.attempt.clone(), kind: Some(kind) };
        match self.host.outbox.track(report) {
            Ok(delivery) => delivery.await.is_ok(),
            Err(_) => false,
        }
    }

    fn send_output(&self, output: &mut Output, end: bool) {
        let Some(attempt) = &self.grant.attempt else { return };
        output.drain(end, |sequence, data, last| {
            let (secret, run) = (attempt.secret.clone(), attempt.run);
            self.host.outbox.log(LogChunk { secret, sequence, data, last, run })
        });
    }
}
