//! Who changed what.

use duely_proto::v1::ListAuditResponse;

use super::{decode, page_size, parse_token, token};
use crate::journal::schema::namespace_key;
use crate::{History, Result};

impl History {
    /// The entries whose namespace is exactly this one, newest first. `limit` and `page` are those
    /// of a `ListAuditRequest`.
    pub async fn audit(
        &self,
        namespace: &str,
        limit: u32,
        page: &str,
    ) -> Result<ListAuditResponse> {
        let (namespace, mut last) = (namespace_key(namespace.as_bytes()), parse_token::<2>(page)?);
        self.read("list the audit trail", move |db| {
            let mut entries = db.prepare_cached(
                "SELECT offset, event, body FROM audit
                 WHERE namespace = ? AND (offset, event) < (?, ?) ORDER BY offset DESC, event DESC",
            )?;
            let mut rows = entries.query((namespace, last[0], last[1]))?;
            let mut page = ListAuditResponse::default();
            while let Some(row) = rows.next()? {
                if page.entries.len() == page_size(limit) {
                    page.next_page = token(last);
                    break;
                }
                last = [row.get(0)?, row.get(1)?];
                page.entries.push(decode(row, 2)?);
            }
            Ok(page)
        })
        .await
    }
}
