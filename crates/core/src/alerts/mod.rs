//! Which alerts fire, which routes are told, and which notices have yet to be delivered.

mod firing;
mod notices;
mod overheard;
pub(crate) mod routes;
mod subject;

pub(crate) use firing::{clear, raise};
pub(crate) use notices::ROOM as ROOM_FOR_NOTICES;
pub(crate) use overheard::Overheard;
pub(crate) use subject::{Alerts, self_pause};
