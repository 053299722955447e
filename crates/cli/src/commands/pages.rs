//! Reads a list page by page.

use anyhow::Result;
use duely_proto::limits;

use crate::context::List;

/// Gathers up to `limit` rows of a list, or all of them for 0.
///
/// `fetch` takes a page's size and name, and gives its rows and the next page's name.
pub async fn pages<T>(
    limit: usize,
    fetch: impl AsyncFn(u32, String) -> duely_client::Result<(Vec<T>, String)>,
) -> Result<List<T>> {
    // A row can carry a large input or definition, so pages stay well under the server's limit.
    const PAGE: usize = limits::PAGE / 10;
    let limit = if limit == 0 { usize::MAX } else { limit };
    let (mut rows, mut page) = (Vec::new(), String::new());
    loop {
        let (more, next) = fetch((limit - rows.len()).min(PAGE) as u32, page).await?;
        rows.extend(more);
        if next.is_empty() || rows.len() >= limit {
            return Ok(List { rows, more: !next.is_empty() });
        }
        page = next;
    }
}
