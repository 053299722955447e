//! Raising the journal's format, once something needs it and every master can read it.

use duely_proto::formats::{self, NewerField};
use duely_proto::store::event::Kind;
use duely_proto::time::SECOND;
use duely_proto::wire::MasterInfo;

use super::Leader;
use crate::Refusal;

/// For how long a list of the live masters is trusted.
const LIST_LASTS: i64 = 10 * SECOND;

/// The live masters, and the monotonic time at which they were listed.
#[derive(Default)]
pub(super) struct Masters {
    pub live: Vec<MasterInfo>,
    pub listed: i64,
}

impl Leader {
    /// Refuses to store a field that some live master does not know.
    pub(super) fn check_format(&self, field: Option<&NewerField>) -> Result<(), Refusal> {
        let Some(field) = field.filter(|field| field.format > self.state.format()) else {
            return Ok(());
        };
        let Masters { live, listed } = &self.masters;
        // A list without this master was made while etcd had lost its keys.
        let is_whole = live.iter().any(|master| master.id == self.config.me.id);
        let older = live.iter().filter(|master| master.format.max(formats::FIRST) < field.format);
        let older: Vec<&str> = older.map(|master| master.name.as_str()).collect();
        let cause = match &older[..] {
            [] if is_whole && self.now.mono - listed <= LIST_LASTS => return Ok(()),
            [] => "etcd did not say which masters are alive: try again".into(),
            names => format!("{} must be upgraded first", names.join(" and ")),
        };
        Err(Refusal::precondition(format!(
            "{}: every master must know this field before it is first used, and {cause}",
            field.path
        )))
    }

    /// From this batch on, a master that does not know the field stops instead of misreading it.
    pub(super) fn raise_format(&mut self, field: Option<&NewerField>) {
        if let Some(field) = field.filter(|field| field.format > self.state.format()) {
            self.record(Kind::FormatRaised(field.format));
        }
    }
}
