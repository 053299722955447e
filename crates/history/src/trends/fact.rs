//! What trends need to know of one attempt, and its form in the log.

use duely_proto::or_default;
use duely_proto::time::Micros;
use duely_proto::v1::Attempt;
use prost::encoding::{decode_varint, encode_varint};

use crate::error::Fault;
use crate::latency::Spans;

/// What the figures are told apart by. The numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum By {
    Job = 0,
    Worker = 1,
    Queue = 2,
}

impl By {
    pub const ALL: [By; 3] = [By::Job, By::Worker, By::Queue];

    pub fn word(self) -> &'static str {
        ["job", "worker", "queue"][self as usize]
    }
}

pub(super) struct Fact<'a> {
    pub namespace: &'a str,
    /// In the order of [`By`].
    pub names: [&'a str; 3],
    /// The number of its `AttemptState`.
    pub state: i32,
    pub held_slot: bool,
    pub lateness: u64,
    pub started: i64,
    pub ended: i64,
}

impl<'a> Fact<'a> {
    /// An attempt that has not ended counts up to `time`. `None` for one that has no times.
    pub fn of(attempt: &'a Attempt, time: i64) -> Option<Fact<'a>> {
        let started = attempt.started?.micros();
        Some(Fact {
            namespace: or_default(&attempt.namespace),
            names: [&attempt.job, &attempt.worker, or_default(&attempt.queue)],
            state: attempt.state,
            held_slot: !attempt.left_worker,
            lateness: Spans::of(attempt)?.lateness(),
            started,
            ended: attempt.ended.map_or(time, |ended| ended.micros()).max(started),
        })
    }

    pub fn duration(&self) -> u64 {
        self.ended.abs_diff(self.started)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        for name in [self.namespace].into_iter().chain(self.names) {
            encode_varint(name.len() as u64, out);
            out.extend_from_slice(name.as_bytes());
        }
        let (state, held_slot) = (self.state as u64, self.held_slot.into());
        for number in [state, held_slot, self.lateness, self.started as u64, self.duration()] {
            encode_varint(number, out);
        }
    }

    /// Gives each fact that [`Fact::write`] wrote.
    pub fn read_all(mut bytes: &'a [u8], mut take: impl FnMut(Fact<'a>)) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let mut name = || read_name(&mut bytes);
            let (namespace, names) = (name()?, [name()?, name()?, name()?]);
            let mut number = || decode_varint(&mut bytes);
            let (state, held_slot, lateness) = (number()? as i32, number()? != 0, number()?);
            let started = number()? as i64;
            let ended = started.saturating_add_unsigned(number()?);
            take(Fact { namespace, names, state, held_slot, lateness, started, ended });
        }
        Ok(())
    }
}

fn read_name<'a>(bytes: &mut &'a [u8]) -> Result<&'a str, Fault> {
    let length = decode_varint(bytes)? as usize;
    let name = bytes.split_off(..length).and_then(|name| std::str::from_utf8(name).ok());
    name.ok_or_else(|| Fault::Damaged("a name in the log of trends is not text".into()))
}
