//! The ids that cross between programs, and their text forms.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::wire::{AttemptRef, Phase};

/// A run's number: its partition in the top 16 bits, and a counter below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

impl RunId {
    pub const MIN: RunId = RunId(0);
    pub const MAX: RunId = RunId(u64::MAX);

    /// The number before the first run of a partition.
    pub fn origin(partition: u32) -> RunId {
        RunId(u64::from(partition) << 48)
    }

    pub fn partition(self) -> u32 {
        (self.0 >> 48) as u32
    }

    /// Reads `r-42`, or a bare `42`.
    pub fn parse(text: &str) -> Option<RunId> {
        let text = text.trim();
        text.strip_prefix("r-").or(text.strip_prefix("R-")).unwrap_or(text).parse().ok().map(RunId)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "r-{}", self.0)
    }
}

/// A task's number within its run: stage, then phase, then index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u64);

impl TaskId {
    pub const MIN: TaskId = TaskId(0);
    pub const MAX: TaskId = TaskId(u64::MAX);

    pub fn new(stage: usize, phase: Phase, index: u32) -> TaskId {
        TaskId((stage as u64) << 34 | (phase as u64) << 32 | u64::from(index))
    }

    pub fn stage(self) -> usize {
        (self.0 >> 34) as usize
    }

    pub fn phase(self) -> Phase {
        Phase::try_from((self.0 >> 32 & 3) as i32).unwrap_or_default()
    }

    pub fn index(self) -> u32 {
        self.0 as u32
    }
}

/// The public name of the log that a grant's secret writes to. It does not give the secret away.
pub fn log_id(secret: &[u8]) -> u64 {
    Sha256::digest(secret).iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte))
}

/// What an asynchronous HTTP job heartbeats and completes with.
pub struct AttemptToken;

impl AttemptToken {
    pub fn encode(attempt: &AttemptRef) -> String {
        let secret: String = attempt.secret.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{}.{}.{secret}", attempt.run, attempt.task)
    }

    pub fn decode(token: &str) -> Option<AttemptRef> {
        let mut parts = token.trim().splitn(3, '.');
        let (run, task) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let secret = parts.next().filter(|hex| hex.len() == 32)?;
        let secret = u128::from_str_radix(secret, 16).ok()?.to_be_bytes().to_vec();
        Some(AttemptRef { run, task, secret })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_survive_their_text_and_packed_forms() {
        let run = RunId(RunId::origin(3).0 + 7);
        assert_eq!((RunId::parse(&run.to_string()), run.partition()), (Some(run), 3));
        assert_eq!(RunId::parse("nightly"), None);

        let task = TaskId::new(199, Phase::Reduce, u32::MAX);
        assert_eq!((task.stage(), task.phase(), task.index()), (199, Phase::Reduce, u32::MAX));

        let attempt = AttemptRef { run: 1, task: 2, secret: (0..16).collect() };
        assert_eq!(AttemptToken::decode(&AttemptToken::encode(&attempt)), Some(attempt));
        assert_eq!(AttemptToken::decode("1.2.short"), None);
    }
}
