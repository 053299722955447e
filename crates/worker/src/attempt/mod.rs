//! One attempt, whatever its handler: its start, its deadlines, what it says, and its end.

pub(crate) mod bodies;
mod calls;
mod ending;
mod executor;
mod fanout;
mod mask;
mod output;
mod pod;
mod secrets;
pub(crate) mod steps;
mod uplink;
pub(crate) mod values;
mod variables;

use std::pin::pin;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use duely_ledger::{AttemptTimers, TimerAction};
use duely_proto::v1::action::Kind;
use duely_proto::v1::{Action, Progress};
use duely_proto::wire::{Ending, Grant};
use duely_proto::{NOOP_HANDLER, RunId, limits};
use duely_service::mono_us;
use futures::future::select;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout};

pub(crate) use ending::{Done, HandlerResult, ending_word};
pub(crate) use executor::Executor;
pub(crate) use fanout::{ItemCache, OutcomeReader, Splitter};
pub(crate) use pod::PodState;
pub(crate) use secrets::{AttemptSecrets, Secrets};
pub(crate) use uplink::Uplink;
pub(crate) use variables::{NO_RETRY, variables};

use self::output::Output;
use self::steps::Steps;
use crate::Failure;
use crate::host::{Host, lock};
use crate::node::Trace;

/// How long output, progress and a checkpoint wait for company.
const LINGER: Duration = Duration::from_millis(100);
const PROGRESS_TEXT: usize = 256;
const TROUBLE_TEXT: usize = 1024;

struct State {
    timers: AttemptTimers,
    /// A task is following the timers.
    timed: bool,
    /// The words for the first reason to stop, if the usual ones will not do.
    why_stopped: Option<String>,
    /// One of the reasons was that another worker may soon have the task.
    is_lost: bool,
    /// Unset unless the task is a pod.
    pod: Option<PodState>,
    finished: bool,
    /// How long its process stood in the kernel's run queue before it ran its program.
    spawn_wait_us: i64,
    /// How long it waited for one of the worker's threads, before it began.
    thread_wait_us: i64,
    data: Data,
    steps: Steps,
}

/// What the handler has produced.
#[derive(Default)]
struct Data {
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

impl State {
    fn is_stopped(&self) -> bool {
        self.timers.ending().is_some() || self.finished
    }
}

pub(crate) struct Attempt {
    pub host: Arc<Host>,
    pub grant: Box<Grant>,
    pub uplink: Uplink,
    /// Set when the worker exports spans, with the `traceparent` that names this one.
    trace: Option<Box<(Trace, String)>>,
    secrets: OnceLock<AttemptSecrets>,
    /// On the monotonic clock.
    last_activity: AtomicI64,
    state: Mutex<State>,
    /// Told when the attempt is stopped, killed or finished.
    changed: Notify,
    /// Told when the handler begins or ceases to only wait for steps.
    idleness_changed: Notify,
    has_read_steps: OnceCell<()>,
}

impl Attempt {
    pub fn new(host: Arc<Host>, grant: Box<Grant>, uplink: Uplink) -> Arc<Attempt> {
        let trace = host.spans.as_ref().map(|_| Trace::under(&grant.traceparent));
        let kill_grace = host.settings.kill_grace.as_micros().try_into().unwrap_or(i64::MAX);
        let timers = AttemptTimers::new(&grant, kill_grace);
        let is_pod = grant.action.as_ref().is_some_and(Action::is_pod);
        let state = State {
            timers,
            timed: false,
            why_stopped: None,
            is_lost: false,
            pod: is_pod.then_some(if grant.adopts { PodState::MayRun } else { PodState::Absent }),
            finished: false,
            spawn_wait_us: 0,
            thread_wait_us: 0,
            data: Data::default(),
            steps: Steps::new(grant.cancelled),
        };
        Arc::new(Attempt {
            trace: trace.map(|trace| Box::new((trace, trace.header()))),
            host,
            grant,
            uplink,
            secrets: OnceLock::new(),
            last_activity: AtomicI64::new(0),
            state: Mutex::new(state),
            changed: Notify::new(),
            idleness_changed: Notify::new(),
            has_read_steps: OnceCell::new(),
        })
    }

    pub fn kind(&self) -> Option<&Kind> {
        self.grant.action.as_ref()?.kind.as_ref()
    }

    fn is_noop(&self) -> bool {
        matches!(self.kind(), Some(Kind::Handler(name)) if name == NOOP_HANDLER)
    }

    fn reveal_secrets(&self) -> Result<(), Failure> {
        if !self.grant.secrets.is_empty() {
            self.set_secrets(self.host.secrets.reveal(&self.grant.secrets)?);
        }
        Ok(())
    }

    pub fn set_secrets(&self, secrets: AttemptSecrets) {
        self.secrets.get_or_init(|| secrets);
    }

    pub fn run_id(&self) -> RunId {
        RunId(self.grant.attempt.as_ref().map_or(0, |attempt| attempt.run))
    }

    /// Names the attempt, and proves that this worker has it.
    pub fn token(&self) -> String {
        self.uplink.token(&self.grant)
    }

    /// The W3C trace context for the handler.
    pub fn traceparent(&self) -> Option<&str> {
        let text = self.trace.as_ref().map_or(&self.grant.traceparent, |trace| &trace.1);
        Some(text.as_str()).filter(|text| !text.is_empty())
    }

    /// The job's secrets. The executor resolves them before any handler runs.
    pub fn secrets(&self) -> &AttemptSecrets {
        static NONE: AttemptSecrets = AttemptSecrets::NONE;
        self.secrets.get().unwrap_or(&NONE)
    }

    /// Call this right before the handler's first line. It is the last check that the attempt may
    /// start: the worker may have been frozen since the grant.
    pub fn begin(self: &Arc<Self>) -> Result<(), Failure> {
        let deadline = self.uplink.deadline(&self.grant);
        let mut state = lock(&self.state);
        let may_start = !state.finished && state.timers.start_before(mono_us(), deadline);
        self.timers_changed(&mut state);
        if may_start { Ok(()) } else { Err(Failure::stopped()) }
    }

    /// It has needed only a thread to go on, from this time on the monotonic clock until now.
    pub fn waited_for_thread(&self, since: i64) {
        lock(&self.state).thread_wait_us += mono_us() - since;
    }

    /// The process that [`begin`](Self::begin) announced was spawned only this much later.
    pub fn spawned_after(&self, wait_us: i64) {
        lock(&self.state).spawn_wait_us = wait_us;
    }

    /// Asks the handler to end, and after the grace, makes it.
    pub fn stop(self: &Arc<Self>, ending: Ending, why: Option<String>) {
        let mut state = lock(&self.state);
        if !state.is_stopped() {
            state.why_stopped = why;
        }
        state.is_lost |= ending == Ending::Lost;
        state.timers.stop(mono_us(), ending);
        self.timers_changed(&mut state);
    }

    /// An attempt with no deadline needs no task to follow its timers.
    fn timers_changed(self: &Arc<Self>, state: &mut State) {
        if state.is_stopped() {
            self.changed.notify_waiters();
        }
        if !state.timed && state.timers.next_wake(self.last_activity.load(Relaxed)).is_some() {
            state.timed = true;
            self.host.control.spawn(self.clone().follow_timers());
        }
    }

    async fn follow_timers(self: Arc<Self>) {
        loop {
            let (changed, now) = (self.changed.notified(), mono_us());
            let idleness_changed = self.idleness_changed.notified();
            let (action, wake) = {
                let (mut state, active) = (lock(&self.state), self.last_activity.load(Relaxed));
                if state.finished {
                    return;
                }
                (state.timers.poll(now, active), state.timers.next_wake(active))
            };
            match action {
                Some(TimerAction::Stop | TimerAction::Kill) => self.changed.notify_waiters(),
                // Its task must keep its lock until the pod has gone, however long that takes.
                Some(TimerAction::Abandon) if lock(&self.state).pod.is_some() => return,
                Some(TimerAction::Abandon) => {
                    let (run, job) = (self.run_id(), &self.grant.job);
                    tracing::warn!(%run, job, "a handler cannot be ended, and is left behind");
                    return self.finish(Err(Failure::stopped())).await;
                }
                None => {
                    let wait = wake.unwrap_or(i64::MAX).abs_diff(now);
                    let (changed, idleness_changed) = (pin!(changed), pin!(idleness_changed));
                    let either = select(changed, idleness_changed);
                    let _ = timeout(Duration::from_micros(wait), either).await;
                }
            }
        }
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
        state.is_stopped()
    }

    /// Waits until the handler is asked to end, or has.
    pub async fn stopped(&self) {
        self.until(State::is_stopped).await;
    }

    /// Waits until the grace after a stop is over.
    pub async fn forced(&self) {
        self.until(|state| state.timers.is_killed()).await;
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
            let output = state.data.output.get_or_insert_with(|| {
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
        let in_line =
            lock(&self.state).data.output.as_ref().is_some_and(|output| output.is_in_line());
        self.write(format!("{}[duely: {text}]\n", if in_line { "\n" } else { "" }).as_bytes());
    }

    /// Notes that output was left unread.
    pub fn mark_cut(&self) {
        if let Some(output) = &mut lock(&self.state).data.output {
            output.cut = true;
        }
    }

    pub fn progress(self: &Arc<Self>, fraction: f64, message: &str) {
        let fraction = if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) };
        let message = values::shorten(self.secrets().mask().text(message), PROGRESS_TEXT);
        self.update(|state| state.data.progress = Some(Progress { fraction, message }));
    }

    /// Gives what keeps a pod from running as the attempt's progress, which it alone uses.
    pub fn say_trouble(self: &Arc<Self>, trouble: &str) {
        let message = values::shorten(self.secrets().mask().text(trouble), TROUBLE_TEXT);
        self.update(|state| state.data.progress = Some(Progress { fraction: 0.0, message }));
    }

    pub fn checkpoint(self: &Arc<Self>, text: String) -> Result<(), Failure> {
        values::check_size("the checkpoint", text.len(), limits::VALUE)?;
        if *lock(&self.state).data.checkpoint.as_ref().unwrap_or(&self.grant.checkpoint) != text {
            self.update(|state| {
                (state.data.checkpoint, state.data.checkpoint_due) = (Some(text), true)
            });
        }
        Ok(())
    }

    pub fn set_job_state(&self, json: String) {
        lock(&self.state).data.job_state = Some(json);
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
        if !std::mem::replace(&mut state.data.publishing, true) {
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
                if let Some(output) = &mut state.data.output {
                    self.send_output(output, false);
                }
                let due = std::mem::take(&mut state.data.checkpoint_due);
                (state.data.progress.take(), due.then(|| state.data.checkpoint.clone()).flatten())
            };
            if let Some(progress) = progress {
                self.uplink.progress(&self.grant, progress).await;
            }
            let failed = match checkpoint {
                Some(text) => !self.uplink.checkpoint(&self.grant, text).await,
                None => false,
            };
            let mut state = lock(&self.state);
            state.data.checkpoint_due |= failed;
            let unsent = state.data.output.as_ref().is_some_and(|output| output.has_news());
            if !(state.data.checkpoint_due || state.data.progress.is_some() || unsent) {
                state.data.publishing = false;
                return;
            }
        }
    }

    fn send_output(&self, output: &mut Output, end: bool) {
        output
            .drain(end, |sequence, data, last| self.uplink.log(&self.grant, sequence, data, last));
    }
}
