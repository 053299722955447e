//! Events, and what each has started.

use std::ops::RangeInclusive;

use duely_proto::store::EventTaken;
use duely_proto::v1::{ListEventsRequest, ListEventsResponse};
use prost::Message;
use rusqlite::Connection;

use super::{PAGE_BYTES, decode, page_size, parse_token, token};
use crate::error::{Error, Fault, Result};
use crate::journal::schema::{job_key, namespace_key};

/// The numbers of the events that the request's `id` and `page` leave.
pub(super) fn numbers(request: &ListEventsRequest) -> Result<RangeInclusive<i64>> {
    let [below] = parse_token::<1>(&request.page)?;
    let (id, highest) = (request.id.trim(), below.saturating_sub(1));
    if id.is_empty() {
        return Ok(0..=highest);
    }
    match id.strip_prefix("e-").unwrap_or(id).parse::<i64>() {
        Ok(number) => Ok(number..=number.min(highest)),
        Err(_) => Err(Error::Invalid(format!("id: {id:?} is not an event's, such as e-42"))),
    }
}

pub(super) fn list(
    db: &Connection,
    request: &ListEventsRequest,
    numbers: RangeInclusive<i64>,
) -> Result<ListEventsResponse, Fault> {
    let namespace = request.namespace.as_bytes();
    let key = |name: &str| (!name.is_empty()).then(|| job_key(namespace, name.as_bytes()));
    let (name, job) = (key(&request.name), key(&request.job));
    // The index that is likely to leave the fewest events, and its column for their numbers.
    let (source, number) = if request.failed {
        ("events INDEXED BY failed_events WHERE failed = 1 AND", "id")
    } else if job.is_some() {
        (
            "event_jobs AS own CROSS JOIN events ON id = own.event WHERE own.job = ?5 AND",
            "own.event",
        )
    } else if name.is_some() {
        ("events INDEXED BY events_of_name WHERE name = ?4 AND", "id")
    } else {
        ("events INDEXED BY events_of_namespace WHERE", "id")
    };
    let mut events = db.prepare_cached(&format!(
        "SELECT id, body FROM {source} {number} BETWEEN ?1 AND ?2 AND namespace = ?3
         AND (?4 ISNULL OR name = ?4)
         AND (?5 ISNULL OR EXISTS (
            SELECT 1 FROM event_jobs AS other WHERE other.event = events.id AND other.job = ?5))
         ORDER BY {number} DESC"
    ))?;
    let (lowest, highest) = numbers.into_inner();
    let mut rows = events.query((lowest, highest, namespace_key(namespace), name, job))?;
    let (mut page, mut bytes, mut last) = (ListEventsResponse::default(), 0, highest);
    while let Some(row) = rows.next()? {
        if page.events.len() == page_size(request.limit) || bytes >= PAGE_BYTES {
            page.next_page = token([last]);
            break;
        }
        let taken: EventTaken = decode(row, 1)?;
        (bytes, last) = (bytes + taken.encoded_len(), row.get::<_, i64>(0)?);
        page.events.extend(taken.event);
    }
    Ok(page)
}
