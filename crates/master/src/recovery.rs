//! The values of `--recover`, with which an operator lets a master go on after a loss.
//!
//! Each names one loss, so a flag that is left on does nothing for the next.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Go on without the damaged record at this offset of the journal.
    SkipRecord,
    /// Set aside the history index whose last epoch has this barrier.
    NewJournal,
    /// Read `submit` from its start, not from this offset.
    RereadSubmit,
    /// Read `submit` from this offset, although it looks new.
    ResumeSubmit,
}

impl Action {
    const ALL: [Self; 4] =
        [Self::SkipRecord, Self::NewJournal, Self::RereadSubmit, Self::ResumeSubmit];

    fn word(self) -> &'static str {
        match self {
            Self::SkipRecord => "skip-record",
            Self::NewJournal => "new-journal",
            Self::RereadSubmit => "reread-submit",
            Self::ResumeSubmit => "resume-submit",
        }
    }
}

/// One value of `--recover`, written `ACTION:PARTITION:NUMBER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recovery {
    pub(crate) action: Action,
    pub(crate) partition: u32,
    pub(crate) number: u64,
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.action.word(), self.partition, self.number)
    }
}

impl FromStr for Recovery {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [word, partition, number] = text.trim().split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let action = Action::ALL.into_iter().find(|it| it.word().eq_ignore_ascii_case(word))?;
            Some(Self { action, partition: partition.parse().ok()?, number: number.parse().ok()? })
        };
        parse().ok_or("copy the value from the master's error, such as skip-record:0:1234")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_must_name_one_loss() {
        for action in Action::ALL {
            let recovery = Recovery { action, partition: 3, number: u64::MAX };
            assert_eq!(recovery.to_string().parse(), Ok(recovery));
        }
        for bad in ["", "true", "new-journal", "new-journal:0", "skip-record:0:-1", "all:0:1"] {
            assert!(bad.parse::<Recovery>().is_err(), "{bad}");
        }
    }
}
