//! The scheduling thread. It owns the core, and never waits for anything but its next input.
//!
//! A round takes a bounded share of each channel, flushes the core, and carries out the effects.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use duely_backend::Record;
use duely_core::{Command, Input, InputTopic, Node, Now, Refusal};
use duely_proto::time::MILLI;
use duely_service::{mono_us, now_us};
use tokio::sync::mpsc::Receiver;

use super::effects::EffectRunner;
use super::inbox::{Call, Feed, FromJournal, FromLink, InboxReceivers, Message};
use super::{Leadership, Shared, feed};

/// The most time that one channel gets in a round, give or take one input.
const SHARE: Duration = Duration::from_micros(500);
/// The journal gets more: nothing is answered until it is read back.
const JOURNAL_SHARE: Duration = Duration::from_millis(5);
/// So do results that are urgent: each costs more than the claim before it.
const RESULTS_SHARE: Duration = Duration::from_millis(2);
/// For this long, results wait for a round that has no run to start. A burst then starts sooner,
/// and is written down afterwards.
const RESULTS_PATIENCE: Duration = Duration::from_secs(1);
/// Bounds how late a step of the wall clock is noticed, and keeps the watchdog fed.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(250);

pub(super) fn start(
    shared: &Arc<Shared>,
    node: Node,
    receivers: InboxReceivers,
    runner: EffectRunner,
) {
    let scheduler = Scheduler {
        shared: shared.clone(),
        node,
        receivers,
        runner,
        journal: VecDeque::new(),
        results: Backlog::default(),
        results_read: Instant::now(),
        submit: Backlog::default(),
    };
    shared.supervisor.thread(format!("schedule-{}", shared.number), || scheduler.run());
}

fn now() -> Now {
    Now { wall: now_us(), mono: mono_us() }
}

/// Calls `step` until it has nothing to do or the time is spent. Says whether work may be left.
fn spend(share: Duration, mut step: impl FnMut() -> Option<()>) -> bool {
    let began = Instant::now();
    while step().is_some() {
        if began.elapsed() >= share {
            return true;
        }
    }
    false
}

/// Records taken from a channel and not yet given to the core.
#[derive(Default)]
struct Backlog {
    epoch: u64,
    records: VecDeque<Message>,
}

impl Backlog {
    /// The next record read for this term. An earlier term's reader may be ahead of what was
    /// committed, so taking its records would skip some.
    fn next(&mut self, channel: &mut Receiver<Feed>, epoch: Option<u64>) -> Option<Message> {
        while self.records.is_empty() || Some(self.epoch) != epoch {
            self.records.clear();
            let feed = channel.try_recv().ok()?;
            (self.epoch, self.records) = (feed.epoch, feed.messages.into());
        }
        self.records.pop_front()
    }
}

fn input_of(topic: InputTopic, message: Message) -> Input {
    let (offset, payload) = match message {
        Message::Rewind(offset) => return Input::Rewind { topic, offset: offset as i64 },
        Message::Record(record) => (record.offset as i64, record.payload.into()),
    };
    match topic {
        InputTopic::Results => Input::Results { offset, payload },
        InputTopic::Submit => Input::Submit { offset, payload },
    }
}

struct Scheduler {
    shared: Arc<Shared>,
    node: Node,
    receivers: InboxReceivers,
    runner: EffectRunner,
    journal: VecDeque<Record>,
    results: Backlog,
    /// When no result was last left to read.
    results_read: Instant,
    submit: Backlog,
}

impl Scheduler {
    fn run(mut self) {
        self.receivers.attach();
        let _stopped = self.shared.stopped.clone().drop_guard();
        duely_service::be_prompt();
        // Linux lets a sleep run 50 µs over by default. Should this fail, it still does.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_timerslack(1_000);
        while !self.shared.supervisor.has_ended() {
            let more = self.take_inputs();
            let effects = self.node.flush(now());
            // Whoever gets a reply must find its change published.
            self.publish();
            for effect in effects {
                if self.runner.carry_out(effect).is_break() {
                    return;
                }
            }
            while let Some(state) = self.node.take_retired() {
                tokio::task::spawn_blocking(move || drop(state));
            }
            self.shared.rounds.fetch_add(1, Relaxed);
            if !more && !self.has_work() {
                let wake =
                    self.node.next_wake(now()).map(|us| Duration::from_micros(us.max(0) as u64));
                std::thread::park_timeout(
                    wake.map_or(LONGEST_SLEEP, |wake| wake.min(LONGEST_SLEEP)),
                );
            }
        }
    }

    /// Work that no sender will announce.
    fn has_work(&self) -> bool {
        let submitted = !self.submit.records.is_empty() || !self.receivers.submit.is_empty();
        !self.runner.feedback.is_empty() || submitted && self.node.takes_submissions()
    }

    fn take_inputs(&mut self) -> bool {
        for input in self.runner.feedback.drain(..) {
            self.node.step(now(), input);
        }
        let is_starting = !self.receivers.journal.is_empty()
            || !self.receivers.links.is_empty()
            || self.node.next_wake(now()) == Some(0);
        spend(JOURNAL_SHARE, || self.take_journal())
            | spend(SHARE, || self.take_control())
            | self.take_results(is_starting)
            | spend(SHARE, || self.take_link())
            | spend(SHARE, || self.take_call())
            | spend(SHARE, || self.take_submission())
    }

    fn take_results(&mut self, is_starting: bool) -> bool {
        let is_urgent = self.results_read.elapsed() >= RESULTS_PATIENCE
            || self.node.leader().is_some_and(|leader| leader.awaits_fast_results());
        let more = match (is_urgent, is_starting) {
            (true, _) => spend(RESULTS_SHARE, || self.take_result()),
            (false, false) => spend(SHARE, || self.take_result()),
            (false, true) => {
                !(self.results.records.is_empty() && self.receivers.results.is_empty())
            }
        };
        if !more {
            self.results_read = Instant::now();
        }
        more
    }

    fn step(&mut self, input: Input) {
        self.node.step(now(), input);
    }

    fn epoch(&self) -> Option<u64> {
        self.node.leader().map(|leader| leader.epoch())
    }

    fn take_journal(&mut self) -> Option<()> {
        let Some(Record { offset, payload, append_ms, .. }) = self.journal.pop_front() else {
            match self.receivers.journal.try_recv().ok()? {
                FromJournal::Records(records) => self.journal = records.into(),
                FromJournal::Restore(snapshot) => self.step(Input::Restore(snapshot)),
            }
            return Some(());
        };
        self.shared.stats.journal_bytes.fetch_add(payload.len() as u64, Relaxed);
        let appended = (append_ms > 0).then(|| append_ms.saturating_mul(MILLI));
        let read = |node: &Node| feed::TOPICS.map(|input| feed::offset_in(node.state(), input));
        let before = self.epoch().is_none().then(|| read(&self.node));
        self.step(Input::Journal { offset: offset as i64, appended, payload: payload.into() });
        for (input, before) in feed::TOPICS.into_iter().zip(before.into_iter().flatten()) {
            if feed::offset_in(self.node.state(), input) != before {
                self.shared.progress(input).read_by_ms.fetch_max(append_ms, Relaxed);
            }
        }
        Some(())
    }

    fn take_control(&mut self) -> Option<()> {
        let input = self.receivers.control.try_recv().ok()?;
        self.step(input);
        Some(())
    }

    fn take_result(&mut self) -> Option<()> {
        let epoch = self.epoch();
        let message = self.results.next(&mut self.receivers.results, epoch)?;
        self.step(input_of(InputTopic::Results, message));
        Some(())
    }

    fn take_submission(&mut self) -> Option<()> {
        let epoch = self.epoch().filter(|_| self.node.takes_submissions())?;
        let message = self.submit.next(&mut self.receivers.submit, Some(epoch))?;
        self.step(input_of(InputTopic::Submit, message));
        Some(())
    }

    fn take_link(&mut self) -> Option<()> {
        match self.receivers.links.try_recv().ok()? {
            FromLink::Opened(link, sender) => self.runner.open_link(link, sender),
            FromLink::Message(link, message) if self.runner.has_link(link) => {
                self.step(Input::Link { link, message });
            }
            FromLink::Message(..) => {}
            FromLink::Refused(link, reason) => self.step(Input::LinkRefused { link, reason }),
            FromLink::Closed(link) => {
                if self.runner.close_link(link, "the worker closed the link") {
                    self.step(Input::LinkClosed(link));
                }
            }
        }
        Some(())
    }

    fn take_call(&mut self) -> Option<()> {
        let (actor, command, from, watcher) = match self.receivers.calls.try_recv().ok()? {
            Call::Command { actor, command, from, watcher } => (actor, *command, from, watcher),
            Call::Watch { namespace, run, wait_us: wait, watcher } => {
                if self.node.leader().is_some() {
                    let id = self.runner.expect(None, Some(watcher));
                    self.step(Input::Watch { id, namespace, run, wait });
                }
                return Some(());
            }
            Call::Inspect { look, from } => {
                let Some(leader) = self.node.leader().filter(|it| !it.must_hand_over()) else {
                    let _ = from.reply.send(Err(Refusal::not_leader()));
                    return Some(());
                };
                // A read cannot damage the state, and one that a client repeats must not take
                // down each leader in turn. Its caller finds its answer missing.
                let _ = catch_unwind(AssertUnwindSafe(|| look(leader, now())));
                (String::new(), Command::Sync, from, None)
            }
            Call::Peek(look) => {
                look(&self.node);
                return Some(());
            }
        };
        let id = self.runner.expect(Some(from), watcher);
        self.step(Input::Request { id, actor, command });
        Some(())
    }

    fn publish(&self) {
        let Self { shared, node, .. } = self;
        let directory = node.state().directory();
        if !shared.directory.borrow().same_as(directory) {
            shared.directory.send_replace(directory.clone());
        }

        let (position, leading) = (node.position(), node.leader().is_some());
        // A barrier with this master's address is of an earlier term or an earlier start.
        let leader =
            node.last_leader().filter(|it| leading || it.address != shared.host.me.address);
        let unchanged = {
            let known = shared.leadership.borrow();
            (known.epoch, known.leading) == (node.epoch(), leading)
        };
        if !unchanged {
            let leader = leader.cloned();
            shared.leadership.send_replace(Leadership { leader, epoch: node.epoch(), leading });
        }
        if *shared.hole.borrow() != node.hole() {
            shared.hole.send_replace(node.hole());
        }
        shared.format.store(node.state().format(), Relaxed);
        if shared.position() != position.offset {
            shared.journal_moved.store(mono_us(), Relaxed);
        }
        shared.stats.journal_offset.store(position.offset, Relaxed);
    }
}
