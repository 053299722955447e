//! One-off runs, from the API and from the `submit` topic.

mod accept;
mod topic;

pub(crate) use accept::{expire_keys, submit};
pub(crate) use topic::SubmitTopic;
