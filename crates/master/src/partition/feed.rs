//! Reads `results` or `submit` for the leader, from the offset that the journal keeps.
//!
//! That offset means nothing in a topic that was deleted and made anew. Such a topic gives itself
//! away by ending before the offset, or by beginning with a message that is newer than those read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use duely_backend::{Error, Offsets, Problem, ProblemKind, Record};
use duely_core::{InputTopic, State};

use super::catalog::Interrupted;
use super::inbox::{Feed, Message};
use super::{POLL, RETRY, Shared, masters};
use crate::recovery::{Action, Recovery};
use crate::supervisor::Supervisor;
use crate::trouble::Trouble;

/// How far two brokers' clocks may differ before a topic is wrongly taken for new.
const BROKER_SKEW_MS: i64 = 1_000;

pub(super) const TOPICS: [InputTopic; 2] = [InputTopic::Results, InputTopic::Submit];

/// What a master knows of one of the two topics.
#[derive(Default)]
pub(super) struct Progress {
    /// Every message that any leader has read was appended by this time, in Unix milliseconds.
    pub read_by_ms: AtomicI64,
    /// The journal's offset is known to belong to the topic as it is now.
    pub is_checked: AtomicBool,
}

pub(super) fn offset_in(state: &State, input: InputTopic) -> u64 {
    let offset = match input {
        InputTopic::Results => state.results_offset(),
        InputTopic::Submit => state.submit_offset(),
    };
    offset.max(0) as u64
}

pub(super) fn start(
    shared: &Arc<Shared>,
    tasks: &Supervisor,
    input: InputTopic,
    epoch: u64,
    from: i64,
) {
    let (names, p) = (&shared.backend().names, shared.number);
    let (name, topic) = match input {
        InputTopic::Results => ("results", names.results(p)),
        InputTopic::Submit => ("submit", names.submit(p)),
    };
    shared.progress(input).is_checked.store(false, Relaxed);
    let feeder = Feeder {
        shared: shared.clone(),
        tasks: tasks.clone(),
        trouble: shared.host.trouble(format!("read {topic}")),
        input,
        topic,
        epoch,
        from: from.max(0) as u64,
        last: None,
    };
    tasks.thread(format!("{name}-{p}"), move || feeder.run());
}

/// Moves one topic's records into a channel, as fast as the scheduling thread takes them.
struct Feeder {
    shared: Arc<Shared>,
    tasks: Supervisor,
    trouble: Trouble,
    input: InputTopic,
    topic: String,
    epoch: u64,
    from: u64,
    /// The last record that this term has read.
    last: Option<Record>,
}

impl Feeder {
    fn run(mut self) {
        // A signal that needs a newer format would be rejected if it came before the first list.
        if self.input == InputTopic::Submit {
            self.tasks.block_on(masters::list(&self.shared));
        }
        while !self.tasks.has_ended() {
            match self.pass() {
                Ok(()) => {}
                // Duely trims only what a snapshot covers. Either a newer leader did, and this one
                // is about to learn that it is deposed, or someone else did, and it is past help.
                Err(Interrupted::Backend(error @ Error::BehindStart { start, .. })) => {
                    self.report_loss(format!("{error}: the messages between were removed unread"));
                    self.from = start;
                }
                Err(Interrupted::Backend(error)) => {
                    self.trouble.failed(error);
                    std::thread::sleep(RETRY);
                }
                Err(Interrupted::Stopping | Interrupted::Fatal(_)) => return,
            }
        }
    }

    /// Checks the offset, and reads until the term ends or some topic is lost.
    fn pass(&mut self) -> Result<(), Interrupted> {
        let shared = self.shared.clone();
        let (progress, losses) = (shared.progress(self.input), shared.topics_lost.load(Relaxed));
        let is_current =
            |tasks: &Supervisor| !tasks.has_ended() && shared.topics_lost.load(Relaxed) == losses;
        progress.is_checked.store(false, Relaxed);
        let extent = self.wait(shared.extent(&self.topic))?;
        let Some(offset) = self.first_unread(extent)? else {
            let (problems, kind) = (&shared.host.problems, ProblemKind::TopicReplaced);
            while is_current(&self.tasks) {
                problems.report(Problem::error(kind, &self.topic, self.question()));
                std::thread::sleep(POLL);
            }
            problems.resolve(kind, &self.topic);
            return Ok(());
        };
        if offset != self.from {
            self.rewind(offset)?;
        }
        progress.is_checked.store(true, Relaxed);

        let mut reader = shared.backend().topics.reader(&self.topic, self.from)?;
        loop {
            let records = reader.poll(POLL)?;
            if !is_current(&self.tasks) {
                return Ok(());
            }
            self.from = reader.position();
            if let Some(last) = records.last() {
                self.trouble.succeeded();
                progress.read_by_ms.fetch_max(last.append_ms, Relaxed);
                self.last = Some(last.clone());
                self.send(records.into_iter().map(Message::Record).collect())?;
            }
        }
    }

    /// Where to read on from. `None` when only the operator can tell.
    fn first_unread(&self, extent: Offsets) -> Result<Option<u64>, Interrupted> {
        let read_by = self.shared.progress(self.input).read_by_ms.load(Relaxed);
        if self.from > extent.end {
            let newer = self.find(extent, |record| record.append_ms > read_by)?;
            return Ok(Some(newer.map_or(extent.end, |record| record.offset)));
        }
        // Nothing has been read, or the topic has been trimmed and so is not new.
        if self.from == 0 || extent.start > 0 {
            return Ok(Some(self.from));
        }
        let (is_same, is_other) = match &self.last {
            Some(last) => {
                let now = self.find(Offsets { start: last.offset, ..extent }, |_| true)?;
                (now.as_ref() == Some(last), now.is_none_or(|now| now.payload != last.payload))
            }
            None => {
                let first = self.find(extent, |_| true)?;
                (first.is_none_or(|first| first.append_ms <= read_by + BROKER_SKEW_MS), false)
            }
        };
        // A copy of the old topic looks new too. A report that is read twice changes nothing, but
        // a submission would run twice.
        let is_told = |action| self.shared.host.settings.recover.contains(&self.recovery(action));
        Ok(if is_same {
            Some(self.from)
        } else if is_other || self.input == InputTopic::Results || is_told(Action::RereadSubmit) {
            Some(0)
        } else {
            is_told(Action::ResumeSubmit).then_some(self.from)
        })
    }

    fn find(
        &self,
        range: Offsets,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<Record>, Interrupted> {
        super::catalog::scan(&self.shared, &self.tasks, &self.topic, range, |record| {
            if is_wanted(record) {
                return std::ops::ControlFlow::Break(record.clone());
            }
            std::ops::ControlFlow::Continue(())
        })
    }

    /// Returns once the new offset is committed, so that no trim goes by the old one.
    fn rewind(&mut self, offset: u64) -> Result<(), Interrupted> {
        let (topic, input) = (&self.topic, self.input);
        let consequence = match input {
            InputTopic::Results => {
                "a run whose result was among them stays running until its timeout, or until its \
                 worker restarts"
            }
            InputTopic::Submit => "producers must send those again",
        };
        self.report_loss(format!(
            "{topic} was made anew or has lost messages, so it is read from offset {offset}, not \
             {}. Any message that no leader had read is gone: {consequence}",
            self.from
        ));
        self.send(vec![Message::Rewind(offset)])?;
        (self.from, self.last) = (offset, None);
        let committed = move |node: &duely_core::Node| {
            node.snapshot().map(|snapshot| offset_in(snapshot.state(), input))
        };
        while self.wait(self.shared.peek(committed))?.flatten() != Some(offset) {
            std::thread::sleep(RETRY);
        }
        Ok(())
    }

    fn question(&self) -> String {
        let (topic, from) = (&self.topic, self.from);
        format!(
            "{topic} is not being read. It was made anew, and its first {from} messages may be new \
             or copies of those already run. Restart the masters with --recover {} if they are \
             new, or with --recover {} if they are copies",
            self.recovery(Action::RereadSubmit),
            self.recovery(Action::ResumeSubmit)
        )
    }

    fn recovery(&self, action: Action) -> Recovery {
        Recovery { action, partition: self.shared.number, number: self.from }
    }

    fn report_loss(&self, text: String) {
        self.shared.host.report_loss(&self.topic, text);
    }

    fn send(&self, messages: Vec<Message>) -> Result<(), Interrupted> {
        let channel = match self.input {
            InputTopic::Results => &self.shared.inbox.results,
            InputTopic::Submit => &self.shared.inbox.submit,
        };
        self.wait(channel.send(Feed { epoch: self.epoch, messages }))
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Interrupted> {
        self.tasks.block_on(future).ok_or(Interrupted::Stopping)
    }
}
