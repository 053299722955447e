//! When to open a stream, and when to give one up.

use duely_proto::time::{MILLI, SECOND};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// How long a new stream has until its first message.
const GREETING: i64 = 2 * SECOND;
/// From then on a gateway fills each pause with an empty message, so one this silent is dead.
const SILENCE: i64 = 1_200 * MILLI;
/// A stream that was heard, and lasted this long, is followed by the next at once.
const LASTED: i64 = SECOND;
const FIRST_BACKOFF: i64 = 50 * MILLI;
const LONGEST_BACKOFF: i64 = SECOND;
/// Each change of leader ends a stream, and several in a row must not use up an attempt's silence.
const AFTER_WELCOME: i64 = 200 * MILLI;

#[derive(Clone, Copy, Debug)]
enum State {
    Waiting { until: i64 },
    Open { opened: i64, heard: Option<i64> },
}

#[derive(Debug)]
pub(super) struct Stream {
    /// Of the latest stream.
    number: u64,
    state: State,
    /// The limit of the next random wait.
    backoff: i64,
    random: ChaCha8Rng,
}

impl Stream {
    pub fn new(seed: u64) -> Stream {
        Stream {
            number: 0,
            state: State::Waiting { until: crate::liveness::NEVER },
            backoff: FIRST_BACKOFF,
            random: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    pub fn is_current(&self, number: u64) -> bool {
        self.is_open() && number == self.number
    }

    /// When an open stream counts as dead, or else when the next is to be opened.
    pub fn deadline(&self) -> i64 {
        match self.state {
            State::Waiting { until } => until,
            State::Open { opened, heard } => heard.map_or(opened + GREETING, |at| at + SILENCE),
        }
    }

    /// Returns the new stream's number.
    pub fn open(&mut self, now: i64) -> u64 {
        self.state = State::Open { opened: now, heard: None };
        self.number += 1;
        self.number
    }

    pub fn heard(&mut self, now: i64) {
        if let State::Open { heard, .. } = &mut self.state {
            *heard = Some(now);
        }
    }

    pub fn close(&mut self, now: i64, was_welcomed: bool) {
        let wait = match self.state {
            State::Open { opened, heard: Some(_) } if now - opened >= LASTED => {
                self.backoff = FIRST_BACKOFF;
                0
            }
            _ => {
                let limit =
                    if was_welcomed { self.backoff.min(AFTER_WELCOME) } else { self.backoff };
                self.backoff = (2 * limit).min(LONGEST_BACKOFF);
                self.random.random_range(1..=limit)
            }
        };
        self.state = State::Waiting { until: now + wait };
    }
}
