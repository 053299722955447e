//! Raising the journal's format, once something needs it and every master can read it.

use duely_proto::formats::{self, NewerField};
use duely_proto::store::event::Kind;
use duely_proto::wire::MasterInfo;

use crate::context::Context;
use crate::refusal::Refusal;
use crate::time::{Mono, Span};

/// The format that direct workers, their locks and their jobs need.
pub const DIRECT_WORKERS: u32 = 2;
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
        match field.and_then(|field| Some((&field.path, self.obstacle(cx, field.format)?))) {
            Some((path, cause)) => Err(Refusal::precondition(format!(
                "{path}: every master must know this field before it is first used, and {cause}"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses the first use of `what`, which came with steps, while some master does not know it.
    pub fn check_steps(&self, cx: &Context, field: &str, what: &str) -> Result<(), Refusal> {
        self.obstacle(cx, formats::STEPS).map_or(Ok(()), |cause| {
            let message =
                format!("{field}: every master must know {what} before the first, and {cause}");
            Err(Refusal::precondition(message))
        })
    }

    /// Why the journal cannot have this format yet, if it cannot.
    pub fn obstacle(&self, cx: &Context, format: u32) -> Option<String> {
        if format <= cx.state().format() {
            return None;
        }
        let Formats { live, listed } = self;
        // A list without this master was made while etcd had lost its keys.
        let is_whole = live.iter().any(|master| master.id == cx.config().me.id);
        let older = live.iter().filter(|master| master.format.max(formats::FIRST) < format);
        let older: Vec<&str> = older.map(|master| master.name.as_str()).collect();
        match &older[..] {
            [] if is_whole && cx.mono() - *listed <= LIST_LASTS => None,
            [] => Some("etcd did not say which masters are alive: try again".into()),
            names => Some(format!("{} must be upgraded first", names.join(" and "))),
        }
    }

    /// From this batch on, a master that does not know the field stops instead of misreading it.
    pub fn raise(&self, cx: &mut Context, field: Option<&NewerField>) {
        field.into_iter().for_each(|field| raise_to(cx, field.format));
    }
}

pub(crate) fn raise_to(cx: &mut Context, format: u32) {
    if format > cx.state().format() {
        cx.record(Kind::FormatRaised(format));
        cx.journal_alerts();
    }
}
