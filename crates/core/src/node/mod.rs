//! Following the journal, and taking and losing the lead.
//!
//! etcd only says who may try. What makes a leader is that its barrier was the first of its epoch,
//! so a master that wrongly believes it leads can write, but nothing it writes counts.

mod effects;
mod term;

use duely_proto::fence::{Fence, Hole, Pen, Position, Read};
use duely_proto::frame::FrameError;
use duely_proto::wire::MasterInfo;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha12Rng;

use self::effects::Effects;
use self::term::Term;
use crate::alerts::Overheard;
use crate::context::Context;
use crate::io::{Config, Effect, Input, Notice, Probe};
use crate::leader::Leader;
use crate::refusal::{Refusal, RefusalKind};
use crate::snapshot::Snapshot;
use crate::state::{State, apply_batch};
use crate::time::{Clocks, Mono, Now, Span, Time};

/// An unanswered probe is sent again after this long.
const ASK_AGAIN: Span = Span::secs(1);
/// How long a leader that is stepping aside waits for its last commit.
const YIELD_WAIT: Span = Span::secs(2);
/// How long a master whose clock was found wrong stays out of elections.
const ELECTION_BAN: Span = Span::secs(15);

enum Role {
    Standby,
    /// Holds the key, or led until a write went wrong. `moved` is when it last got further.
    Candidate {
        step: Step,
        moved: Mono,
    },
    Leading(Box<Term>),
}

enum Step {
    /// `read` is how far it had read when it first asked.
    FindingEnd {
        probe: Probe,
        asked: Mono,
        read: i64,
    },
    Reading {
        end: i64,
    },
    Confirming {
        probe: Probe,
        asked: Mono,
    },
    Announcing {
        pen: Pen,
        written: Time,
    },
}

/// One master's part in one partition.
pub struct Node {
    config: Config,
    rng: ChaCha12Rng,
    fence: Fence,
    last_leader: Option<MasterInfo>,
    /// The committed state; empty while a term has it.
    state: State,
    role: Role,
    overheard: Overheard,
    /// The leader of the last term, until someone frees it.
    retired: Option<Box<Term>>,
    /// It does not stand for election before this time.
    banned_until: Mono,
    stopping: bool,
    failed: bool,
    effects: Effects,
}

impl Node {
    pub fn new(config: Config, seed: [u8; 32], from: Option<Snapshot>) -> Node {
        let mut node = Node {
            rng: ChaCha12Rng::from_seed(seed),
            fence: Fence::default(),
            last_leader: None,
            state: State::new(config.partition),
            role: Role::Standby,
            overheard: Overheard::default(),
            retired: None,
            banned_until: Mono::LONG_AGO,
            stopping: false,
            failed: false,
            effects: Effects::default(),
            config,
        };
        node.state.agenda.set_slice(node.config.takeover_slice);
        from.into_iter().for_each(|snapshot| node.restore(snapshot));
        node
    }

    /// How far the journal has been read.
    pub fn position(&self) -> Position {
        self.fence.position()
    }

    /// The epoch of the last barrier read, as workers and users see it.
    pub fn epoch(&self) -> u64 {
        self.leader().map_or_else(|| self.state.epoch(self.position().epoch), Leader::epoch)
    }

    /// The place in the journal that keeps this master from leading, until a snapshot covers it.
    pub fn hole(&self) -> Option<Hole> {
        // The epoch's own leader has acknowledged nothing that it did not read back.
        self.fence.hole().filter(|hole| hole.is_certain || !self.led_last())
    }

    fn led_last(&self) -> bool {
        self.last_leader.as_ref().is_some_and(|last| last.id == self.config.me.id)
    }

    /// The writer of the last barrier read.
    pub fn last_leader(&self) -> Option<&MasterInfo> {
        self.last_leader.as_ref()
    }

    pub fn leader(&self) -> Option<&Leader> {
        self.term().map(|term| &term.leader)
    }

    /// On a leader, this runs ahead of what is committed.
    pub fn state(&self) -> &State {
        self.leader().map_or(&self.state, Leader::state)
    }

    /// Committed state only. There is none within a batch that comes in pieces, within a restore or a
    /// large apply, or just after a damaged record.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let (state, position) = match self.term() {
            Some(term) => term.base().clone(),
            None if self.fence.is_safe_to_start_from() => (self.state.clone(), self.position()),
            None => return None,
        };
        let leader = self.last_leader.clone();
        let is_staging = state.is_restoring() || state.applying.is_some();
        (!is_staging).then_some(Snapshot { state, position, leader })
    }

    /// A state or a whole term that is no longer needed. Whoever must not stall frees it on another
    /// thread.
    pub fn take_retired(&mut self) -> Option<Box<dyn Send>> {
        if let Some(term) = self.retired.take() {
            return Some(term);
        }
        let Role::Leading(term) = &mut self.role else { return None };
        Some(Box::new(term.leader.outbox_mut().take_retired()?))
    }

    /// Whether there is room for more from the `submit` topic.
    pub fn takes_submissions(&self) -> bool {
        self.term().is_some_and(|term| !term.is_congested() && term.leader.takes_submissions())
    }

    fn term(&self) -> Option<&Term> {
        if let Role::Leading(term) = &self.role { Some(term) } else { None }
    }

    /// Takes one input. Its effects come from the next [`Node::flush`].
    pub fn step(&mut self, now: Now, input: Input) {
        let now = Clocks::from(now);
        match (input, &mut self.role) {
            (Input::Journal { offset, appended, payload }, _) => {
                self.read(now, offset, appended.map(Time), &payload);
            }
            (Input::Restore(snapshot), _) => {
                self.stand_down("it fell behind the start of the journal");
                self.restore(*snapshot);
            }
            (Input::Elected, Role::Standby)
                if self.stopping || self.failed || now.mono < self.banned_until =>
            {
                self.effects.push(Effect::Resign);
            }
            (Input::Elected, Role::Standby) => self.find_end(now),
            (Input::JournalEnd { probe, end }, Role::Candidate { step, moved }) => match *step {
                Step::FindingEnd { probe: asked, read, .. } if probe == asked && end < read => {
                    self.stand_down("the journal has lost records that it had read");
                }
                Step::FindingEnd { probe: asked, .. } if probe == asked => {
                    (*step, *moved) = (Step::Reading { end }, now.mono);
                }
                _ => {}
            },
            (Input::KeyConfirmed { probe, held }, Role::Candidate { step, .. }) => {
                if matches!(step, Step::Confirming { probe: asked, .. } if probe == *asked) {
                    if held { self.announce(now) } else { self.stand_down("its key is gone") }
                }
            }
            (Input::WriteFailed { barrier }, Role::Leading(term)) if barrier == term.barrier() => {
                self.begin_again(now, "a write to the journal failed");
            }
            (Input::WriteFailed { barrier }, Role::Candidate { step, .. }) => {
                if matches!(step, Step::Announcing { pen, .. } if pen.barrier() == barrier) {
                    self.stand_down("its barrier could not be written");
                }
            }
            (Input::Yield, _) => self.step_aside(now),
            (Input::Stop, _) => {
                self.stopping = true;
                self.step_aside(now);
            }
            (Input::Request { id, command, .. }, Role::Leading(term))
                if command.can_flood() && term.is_congested() =>
            {
                let message = "the journal is behind: send the request again in a moment";
                let result = Err(Refusal::new(RefusalKind::Exhausted, message));
                self.effects.push(Effect::Reply { id, offset: 0, result });
            }
            (input, Role::Leading(term)) if term.yield_by.is_none() => {
                term.leader.step(now, input);
                if term.leader.must_hand_over() {
                    self.step_aside(now);
                }
            }
            (Input::Request { id, .. }, _) => {
                self.effects.push(Effect::Reply {
                    id,
                    offset: 0,
                    result: Err(Refusal::not_leader()),
                });
            }
            (Input::Link { link, .. }, Role::Standby | Role::Candidate { .. }) => {
                self.effects.push(Effect::Close { link, reason: Refusal::not_leader().message });
            }
            _ => {}
        }
    }

    /// Fires what is due, seals a batch, and gives all that may now be done.
    pub fn flush(&mut self, now: Now) -> Vec<Effect> {
        let (now, at, timeout) =
            (Clocks::from(now), self.position(), Span(self.config.commit_timeout));
        self.effects.advance(now.mono);
        match &mut self.role {
            Role::Standby => {}
            Role::Candidate { moved, .. } if now.mono - *moved >= timeout => {
                self.stand_down("it could not reach the journal or etcd in time");
            }
            Role::Candidate { .. } => self.campaign(now),
            Role::Leading(term)
                if term.waiting_since().is_some_and(|sent| now.mono - sent >= timeout) =>
            {
                self.begin_again(now, "a write to the journal was not read back in time");
            }
            Role::Leading(term) => {
                if term.yield_by.is_none() {
                    term.leader.work(now);
                }
                term.seal(now, at, &mut self.effects);
                let is_done = term.is_drained() && self.effects.next_delayed().is_none();
                if term.yield_by.is_some_and(|by| is_done || now.mono >= by) {
                    self.stand_down("it is handing over");
                }
            }
        }
        self.effects.take()
    }

    /// In how many microseconds [`Node::flush`] has work, if no input comes first.
    pub fn next_wake(&self, now: Now) -> Option<i64> {
        let now = Clocks::from(now);
        let at = match &self.role {
            Role::Standby => None,
            Role::Candidate { .. } => Some(now.mono + ASK_AGAIN / 4),
            Role::Leading(term) => {
                let work = term.yield_by.unwrap_or_else(|| term.leader.next_work(now));
                Some(term.seal_by().map_or(work, |by| by.min(work)))
            }
        };
        let at = at.into_iter().chain(self.effects.next_delayed()).min()?;
        Some((at - now.mono).max(Span::ZERO).0)
    }

    fn restore(&mut self, snapshot: Snapshot) {
        self.fence = Fence::at(snapshot.position);
        (self.state, self.last_leader) = (snapshot.state, snapshot.leader);
        self.state.agenda.set_slice(self.config.takeover_slice);
    }

    fn read(&mut self, now: Clocks, offset: i64, appended: Option<Time>, payload: &[u8]) {
        if self.failed || offset < self.position().offset {
            return;
        }
        if let Role::Candidate { step: Step::Reading { .. }, moved } = &mut self.role {
            *moved = now.mono;
        }
        let read = self.fence.read(offset, payload);
        self.take(now, offset, appended, read);
        while self.hole().is_some_and(|hole| self.config.skip_holes.contains(&hole.offset)) {
            for read in self.fence.skip_hole() {
                self.take(now, offset, appended, Ok(read));
            }
        }
    }

    fn take(
        &mut self,
        now: Clocks,
        offset: i64,
        appended: Option<Time>,
        read: Result<Read, FrameError>,
    ) {
        match (read, &mut self.role) {
            (Ok(Read::AfterGap), Role::Leading(_)) => {
                self.begin_again(now, "a write is missing from the journal");
            }
            (Ok(Read::Piece | Read::Inert | Read::AfterGap), _) => {}
            (Ok(Read::Barrier(leader)), _) => self.read_barrier(now, leader, appended),
            (Ok(Read::Batch { batch, .. }), Role::Leading(term)) => {
                if !term.commit(now, self.fence.position(), batch, &mut self.effects) {
                    self.begin_again(now, "the journal holds a batch that it did not write");
                }
            }
            (Ok(Read::Batch { batch, .. }), _) => match batch.decode() {
                Ok(batch) => {
                    apply_batch(&mut self.state, &batch);
                    self.overheard.hear(&self.config.alerts, &self.state, &batch, now.wall);
                }
                // It counts, so passing it over would lose what it says.
                Err(cause) => self.fail(offset, &cause),
            },
            (Err(cause @ FrameError::Newer(_)), _) => self.fail(offset, &cause),
            (Err(cause), role) => {
                // Its next record shows every reader whether this one was junk.
                if let Role::Leading(term) = role {
                    term.leader.outbox_mut().write_soon(now);
                }
                let notice = Notice::Corrupt { topic: "journal", offset, cause: cause.to_string() };
                self.effects.push(Effect::Notice(notice));
            }
        }
    }

    fn fail(&mut self, offset: i64, cause: &FrameError) {
        self.failed = true;
        self.stand_down("it cannot read the journal");
        let partition = self.config.partition;
        let message = format!("cannot read offset {offset} of journal {partition}: {cause}");
        self.effects.push(Effect::Fatal(message));
    }

    fn read_barrier(&mut self, now: Clocks, leader: MasterInfo, appended: Option<Time>) {
        let (epoch, barrier) = (self.state().epoch(self.position().epoch), self.position().barrier);
        self.effects.push(Effect::Notice(Notice::NewLeader { name: leader.name.clone(), epoch }));
        let deposed = format!("{} has opened epoch {epoch}", leader.name);
        self.last_leader = Some(leader);
        match &self.role {
            Role::Candidate { step: Step::Announcing { pen, written }, .. }
                if pen.barrier() == barrier =>
            {
                let skew = appended.map_or(Span::ZERO, |at| (at - now.wall).max(*written - at));
                if skew <= Span(self.config.max_clock_skew) {
                    return self.lead(now, pen.clone());
                }
                self.banned_until = now.mono + ELECTION_BAN;
                let skew = skew.truncated(Span::secs(1));
                self.stand_down(&format!("its clock is {skew} away from the broker's"));
            }
            Role::Leading(_) | Role::Candidate { step: Step::Announcing { .. }, .. } => {
                self.stand_down(&deposed);
            }
            Role::Standby | Role::Candidate { .. } => {}
        }
        if !self.led_last() {
            self.overheard.another_leads();
        }
    }

    fn new_probe(&mut self) -> Probe {
        Probe(self.rng.next_u64())
    }

    fn find_end(&mut self, now: Clocks) {
        let probe = self.new_probe();
        self.effects.push(Effect::ProbeJournal(probe));
        let step = Step::FindingEnd { probe, asked: now.mono, read: self.position().offset };
        self.role = Role::Candidate { step, moved: now.mono };
    }

    fn campaign(&mut self, now: Clocks) {
        let fresh = self.new_probe();
        let led_last = self.led_last();
        let Role::Candidate { step, .. } = &mut self.role else { return };
        match step {
            Step::FindingEnd { probe, asked, .. } if now.mono - *asked >= ASK_AGAIN => {
                *asked = now.mono;
                self.effects.push(Effect::ProbeJournal(*probe));
            }
            Step::Confirming { probe, asked } if now.mono - *asked >= ASK_AGAIN => {
                *asked = now.mono;
                self.effects.push(Effect::ConfirmKey(*probe));
            }
            Step::Reading { end } if self.fence.position().offset >= *end => {
                // Nobody has taken over, so there is nobody to depose: etcd need not be reachable.
                if led_last {
                    return self.announce(now);
                }
                *step = Step::Confirming { probe: fresh, asked: now.mono };
                self.effects.push(Effect::ConfirmKey(fresh));
            }
            _ => {}
        }
    }

    fn announce(&mut self, now: Clocks) {
        if let Some(Hole { offset, .. }) = self.hole() {
            return self.stand_down(&format!("the journal lacks a record at offset {offset}"));
        }
        let barrier = self.rng.next_u64();
        let (pen, record) =
            Pen::after(self.config.partition, &self.fence, barrier, self.config.me.clone());
        self.effects.extend([Effect::OpenWriter { barrier }, Effect::Append(record)]);
        let step = Step::Announcing { pen, written: now.wall };
        self.role = Role::Candidate { step, moved: now.mono };
    }

    fn lead(&mut self, now: Clocks, pen: Pen) {
        let (at, state) = (self.position(), std::mem::take(&mut self.state));
        let (results_offset, submit_offset) = (state.results_offset, state.submit_offset);
        let epoch = state.epoch(at.epoch);
        self.effects.push(Effect::Leading { epoch, results_offset, submit_offset });
        let rng = ChaCha12Rng::from_rng(&mut self.rng);
        let mut cx = Context::new(self.config.clone(), at, state.clone(), rng, now);
        cx.swap_unjournalled_alerts(std::mem::take(&mut self.overheard.book));
        let leader = Leader::take_over(cx);
        // A later term inherits this one's workers, which may well be alive.
        self.config.earlier_workers_are_dead = false;
        self.role = Role::Leading(Box::new(Term::new(leader, pen, (state, at), now)));
    }

    fn step_aside(&mut self, now: Clocks) {
        match &mut self.role {
            Role::Leading(term) => drop(term.yield_by.get_or_insert(now.mono + YIELD_WAIT)),
            Role::Standby | Role::Candidate { .. } => self.stand_down("it is handing over"),
        }
    }

    /// After a write of unknown fate, going on under the old barrier would let a late record splice
    /// two histories.
    fn begin_again(&mut self, now: Clocks, cause: &str) {
        if self.term().is_some_and(|term| term.yield_by.is_some()) {
            return self.stand_down(cause);
        }
        self.leave_role(cause);
        self.find_end(now);
    }

    fn stand_down(&mut self, cause: &str) {
        self.leave_role(cause);
        self.effects.push(Effect::Resign);
        if self.stopping {
            self.effects.push(Effect::Stopped);
        }
    }

    fn leave_role(&mut self, cause: &str) {
        match std::mem::replace(&mut self.role, Role::Standby) {
            Role::Standby => return,
            Role::Candidate { .. } => {}
            Role::Leading(mut term) => {
                self.overheard.book = term.leader.take_unjournalled_alerts();
                self.state = term.end(&mut self.effects);
                self.retired = Some(term);
                self.effects.push(Effect::Deposed);
            }
        }
        self.effects.push(Effect::Notice(Notice::SteppedDown(cause.into())));
    }
}
