//! Who changed what.

use duely_proto::time::Micros;
use duely_proto::v1::{AuditEntry, ListAuditRequest, ListAuditResponse};
use rusqlite::Connection;

use super::{decode, page_size, token};
use crate::error::Fault;
use crate::journal::schema::namespace_key;

pub(super) fn search(
    db: &Connection,
    mut request: ListAuditRequest,
    mut last: [i64; 2],
) -> Result<ListAuditResponse, Fault> {
    let namespace = namespace_key(request.namespace.as_bytes());
    for text in [&mut request.actor, &mut request.action, &mut request.search] {
        *text = text.trim().to_lowercase();
    }
    let mut entries = db.prepare_cached(
        "SELECT offset, event, body FROM audit
                 WHERE namespace = ? AND (offset, event) < (?, ?) ORDER BY offset DESC, event DESC",
    )?;
    let mut rows = entries.query((namespace, last[0], last[1]))?;
    let mut page = ListAuditResponse::default();
    while let Some(row) = rows.next()? {
        let entry = decode(row, 2)?;
        if !matches(&request, &entry) {
            continue;
        }
        if page.entries.len() == page_size(request.limit) {
            page.next_page = token(last);
            break;
        }
        last = [row.get(0)?, row.get(1)?];
        page.entries.push(entry);
    }
    Ok(page)
}

/// The filter's texts are in lower case. Both of its times are inclusive.
fn matches(filter: &ListAuditRequest, entry: &AuditEntry) -> bool {
    let ListAuditRequest { actor, action, search, since, until, .. } = filter;
    let first_word = entry.action.split('.').next().unwrap_or_default();
    let mentions = |text: &str| text.to_lowercase().contains(search);
    since.is_none_or(|since| entry.time.micros() >= since.micros())
        && until.is_none_or(|until| entry.time.micros() <= until.micros())
        && (action.is_empty() || *action == entry.action || action == first_word)
        && (actor.is_empty() || *actor == entry.actor.to_lowercase())
        && (search.is_empty() || mentions(&entry.subject) || mentions(&entry.detail))
}
