//! The queries on `runs.db`. Their page tokens are good on any master.

mod among;
mod api;
mod attempts;
mod audit;
mod bodies;
mod candidates;
mod events;
mod items;
mod runs;
mod search;
mod stages;
mod stale;

use duely_proto::limits;
use prost::Message;
use rusqlite::Row;

pub use api::{Expansion, Outcomes, StaleChunks};
pub use stages::StageTimes;

use crate::error::{Error, Fault, Result};

/// A page ends early once it holds this much.
const PAGE_BYTES: usize = 16 << 20;

/// A part of a list, and where the next begins, if there is one.
#[derive(Clone, Debug, PartialEq)]
pub struct Page<T, Next> {
    pub rows: Vec<T>,
    pub next: Option<Next>,
}

pub(crate) fn decode<M: Message + Default>(row: &Row, column: usize) -> Result<M, Fault> {
    let blob = row.get_ref(column)?.as_blob().map_err(|error| Fault::Damaged(error.to_string()))?;
    Ok(M::decode(blob)?)
}

/// A request's `limit`, where 0 means the default.
fn page_size(limit: u32) -> usize {
    if limit == 0 { 100 } else { limits::PAGE.min(limit as usize) }
}

/// Reads a page token. An empty one lies above every row.
fn parse_token<const N: usize>(token: &str) -> Result<[i64; N]> {
    if token.is_empty() {
        return Ok([i64::MAX; N]);
    }
    let numbers: Option<Vec<i64>> = token.split('.').map(|part| part.parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| {
        Error::Invalid("page: use the `next_page` of the last answer, or leave it empty".into())
    })
}

fn token<const N: usize>(key: [i64; N]) -> String {
    key.map(|number| number.to_string()).join(".")
}
