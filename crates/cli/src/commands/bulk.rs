//! An action on many runs or jobs: a dry run, a question, and then the change.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use duely_proto::{limits, v1};
use serde_json::json;

use crate::context::Context;
use crate::out::{self, text::count, text::neutral};

/// How many one command changes at most.
const MOST: usize = 10_000_000;

pub struct Consent {
    pub dry_run: bool,
    pub yes: bool,
}

/// `call` takes whether it is a dry run, the ids to act on, and a dry run's page.
pub async fn in_bulk(
    cx: &Context,
    [verb, noun, done]: [&str; 3],
    Consent { dry_run, yes }: Consent,
    call: impl AsyncFn(bool, Vec<String>, String) -> duely_client::Result<v1::BulkResponse>,
) -> Result<()> {
    // They are fixed before the question, so that exactly what was counted is changed.
    let (mut ids, mut page, mut left_out) = (Vec::new(), String::new(), BTreeMap::new());
    let mut leave_out = |more: Vec<v1::LeftOut>| {
        for v1::LeftOut { reason, count: number } in more {
            out::note(format_args!("{} left out: {}.", count(number, noun), neutral(&reason)));
            *left_out.entry(reason).or_insert(0) += number;
        }
    };
    let more = loop {
        let answer = call(true, Vec::new(), page).await?;
        if answer.matched > 0 && answer.ids.is_empty() {
            bail!("the masters cannot say which {noun}s match: upgrade them, or name a {noun}");
        }
        ids.extend(answer.ids);
        leave_out(answer.left_out);
        page = answer.next_page;
        if page.is_empty() || ids.len() >= MOST {
            break !page.is_empty();
        }
    };
    let (chosen, mut changed) = (count(ids.len(), noun), 0);
    let is_acting = !dry_run && !ids.is_empty();
    if is_acting && !yes {
        out::confirm(&format!("{verb} {chosen} in namespace {}?", cx.client.namespace()))?;
    }
    for ids in ids.chunks(limits::RUNS_A_REQUEST).filter(|_| is_acting) {
        let answer = call(false, ids.into(), String::new()).await?;
        changed += answer.changed;
        leave_out(answer.left_out);
    }
    let rest = if more { " More match: repeat the command for the rest." } else { "" };
    let sentence = match is_acting {
        true => format!("{} {done}.{rest}", count(changed, noun)),
        false => format!("{chosen} would be {done}.{rest}"),
    };
    let matched = ids.len();
    let json = json!({"matched": matched, "changed": changed, "more": more, "left_out": left_out});
    cx.done(json, sentence)
}
