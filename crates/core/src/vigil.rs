//! When a standby may take the leader key from its holder, without waiting for the lease.
//!
//! A wrong verdict costs a failover and nothing more, since the journal fences. Even so, what a
//! standby sees of the holder is never enough, because the fault may be its own or the network's.
//! Kafka and etcd must both bear it out.

use duely_proto::formats::FIRST;
use duely_proto::wire::MasterInfo;

use crate::time::{Mono, Span};

/// How long after an answer the holder is asked again, in microseconds.
pub const PING_EVERY: i64 = Span::millis(200).0;
/// How long a question waits until it is [`Lapse::Unanswered`], in microseconds.
pub const PING_OVERDUE: i64 = Span::millis(200).0;
/// How much longer the holder then has, and how long the journal must be silent too.
const SILENCE: Span = Span::millis(750);
/// How long a holder that seems gone has to answer a challenge, or to write to the journal.
const GRACE: Span = Span::millis(100);
const LOOK_EVERY: Span = Span::millis(50);
/// A standby that did not get to look for this long may not have got to listen either.
const STALL: Span = Span::millis(300);
/// The pause after a challenge that failed, or a check that came to nothing.
const TRY_AGAIN: Span = Span::millis(200);

/// What has come of a standby's questions to one master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contact {
    pub answers: u64,
    /// What is wrong since the last answer.
    pub lapse: Option<Lapse>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    Unanswered,
    /// Its address refuses connections.
    Refused,
    /// A later start of a master has its address.
    Replaced,
}

/// Why a key is taken from its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its process has ended.
    Gone,
    /// It is frozen, or its machine is down or wholly cut off.
    Silent,
}

/// What a standby knows without asking. Times are microseconds on its monotonic clock.
#[derive(Clone, Copy, Debug)]
pub struct Sight {
    pub now: i64,
    pub contact: Contact,
    /// The next offset to read on the journal, and when that last changed.
    pub position: i64,
    pub moved: i64,
}

/// What Kafka and etcd have just said.
#[derive(Clone, Copy, Debug)]
pub struct Testimony {
    pub journal_end: i64,
    /// The holder has not renewed its lease for a second, which is two turns.
    pub lease_is_overdue: bool,
}

/// What the caller does before it looks again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Wait until the contact's lapse changes.
    Rest,
    /// The same, for this many microseconds at most.
    Wait(i64),
    /// Ask the holder, through etcd, to write its key again. Then call [`Vigil::challenged`].
    Challenge,
    /// Get a [`Testimony`], and call [`Vigil::judge`].
    Check,
}

/// One standby's watch over one holder of one partition's key.
#[derive(Debug)]
pub struct Vigil {
    /// The first release knows no challenges, so its silence to one says nothing.
    takes_challenges: bool,
    doubt: Option<Doubt>,
}

/// A lapse that no answer has ended.
#[derive(Debug)]
struct Doubt {
    answers: u64,
    /// Since when this standby has been looking without a break, and when it last did.
    since: Mono,
    looked: Mono,
    challenged: Option<Mono>,
    /// The holder has met a challenge, so whatever refuses connections is not its kernel.
    is_alive: bool,
    not_before: Mono,
}

impl Vigil {
    pub fn over(holder: &MasterInfo) -> Vigil {
        Vigil { takes_challenges: holder.format > FIRST, doubt: None }
    }

    pub fn look(&mut self, sight: Sight) -> Duty {
        let (now, next) = (Mono(sight.now), self.next_duty(sight));
        match next.zip(self.doubt.as_ref()) {
            None => Duty::Rest,
            Some(((duty, due, _), doubt)) => match due.max(doubt.not_before) - now {
                wait if wait > Span::ZERO => Duty::Wait(wait.min(LOOK_EVERY).0),
                _ => duty,
            },
        }
    }

    /// A challenge is in etcd since `now` at the latest, unless it has failed.
    pub fn challenged(&mut self, now: i64, has_failed: bool) {
        match &mut self.doubt {
            Some(doubt) if has_failed => doubt.not_before = Mono(now) + TRY_AGAIN,
            Some(doubt) => doubt.challenged = Some(Mono(now)),
            None => {}
        }
    }

    /// The holder has written its key again.
    pub fn key_rewritten(&mut self) {
        self.doubt.iter_mut().for_each(|doubt| doubt.is_alive = true);
    }

    /// There is no testimony if Kafka or etcd did not answer. After a verdict the caller takes the
    /// key, but only if it has not been written since the caller last told of it.
    pub fn judge(&mut self, sight: Sight, testimony: Option<Testimony>) -> Option<Verdict> {
        let (now, (duty, due, verdict)) = (Mono(sight.now), self.next_duty(sight)?);
        if duty != Duty::Check || now < due {
            return None;
        }
        self.doubt.as_mut()?.not_before = now + TRY_AGAIN;
        let Testimony { journal_end, lease_is_overdue } = testimony?;
        // A journal that has more is not silent: this standby is behind.
        (journal_end == sight.position && (verdict == Verdict::Gone || lease_is_overdue))
            .then_some(verdict)
    }

    /// The next step towards a verdict, and its time. `None` when there is no cause for doubt.
    fn next_duty(&mut self, sight: Sight) -> Option<(Duty, Mono, Verdict)> {
        let (now, moved, Contact { answers, lapse }) =
            (Mono(sight.now), Mono(sight.moved), sight.contact);
        // An address that has never answered may just be wrong.
        let lapse = lapse.filter(|lapse| answers > 0 || *lapse == Lapse::Replaced);
        self.doubt.take_if(|doubt| lapse.is_none() || doubt.answers != answers);
        let lapse = lapse?;
        let doubt = self.doubt.get_or_insert(Doubt {
            answers,
            since: now,
            looked: now,
            challenged: None,
            is_alive: false,
            not_before: now,
        });
        if now - std::mem::replace(&mut doubt.looked, now) >= STALL {
            doubt.since = now;
        }
        let seems_gone = lapse != Lapse::Unanswered && self.takes_challenges && !doubt.is_alive;
        Some(match doubt.challenged {
            _ if !seems_gone => (Duty::Check, doubt.since.max(moved) + SILENCE, Verdict::Silent),
            None => (Duty::Challenge, now, Verdict::Gone),
            Some(challenged) => (Duty::Check, challenged.max(moved) + GRACE, Verdict::Gone),
        })
    }
}
