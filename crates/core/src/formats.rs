//! Raising the journal's format, once something needs it and every master can read it.

use duely_proto::formats::{self, NewerField};
use duely_proto::store::event::Kind;
use duely_proto::wire::MasterInfo;

use crate::context::Context;
use crate::refusal::Refusal;
use crate::time::{Mono, Span};

/// For how long a list of the live masters is trusted.
const LIST_LASTS: Span = Span::secs(10);

/// Knows which formats the live masters can read.
#[derive(Default)]
pub(crate) struct Formats {
    live: Vec<MasterInfo>,
    listed: Mono,
}

impl Formats {
    pub fn take_masters(&mut self, cx: &Context, live: Vec<MasterInfo>) {
        (self.live, self.listed) = (live, cx.mono());
    }

    /// Refuses to store a field that some live master does not know.
    pub fn check(&self, cx: &Context, field: Option<&NewerField>) -> Result<(), Refusal> {
        let Some(field) = field.filter(|field| field.format > cx.state().format()) else {
            return Ok(());
        };
        let Formats { live, listed } = self;
        // A list without this master was made while etcd had lost its keys.
        let is_whole = live.iter().any(|master| master.id == cx.config().me.id);
        let older = live.iter().filter(|master| master.format.max(formats::FIRST) < field.format);
        let older: Vec<&str> = older.map(|master| master.name.as_str()).collect();
        let cause = match &older[..] {
            [] if is_whole && cx.mono() - *listed <= LIST_LASTS => return Ok(()),
            [] => "etcd did not say which masters are alive: try again".into(),
            names => format!("{} must be upgraded first", names.join(" and ")),
        };
        Err(Refusal::precondition(format!(
            "{}: every master must know this field before it is first used, and {cause}",
            field.path
        )))
    }

    /// From this batch on, a master that does not know the field stops instead of misreading it.
    pub fn raise(&self, cx: &mut Context, field: Option<&NewerField>) {
        if let Some(field) = field.filter(|field| field.format > cx.state().format()) {
            cx.record(Kind::FormatRaised(field.format));
        }
    }
}
