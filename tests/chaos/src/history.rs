//! What Duely says happened.

use std::collections::BTreeMap;

use duely_client::{Client, v1};
use duely_proto::time::Micros;
use duely_proto::{RunId, limits};

use crate::witness::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub job: Box<str>,
    pub key: Box<str>,
    pub state: v1::RunState,
    pub trigger: v1::Trigger,
    pub due: i64,
    pub ended: i64,
    /// How many instants a skipped or missed record stands for, and the last of them.
    pub span: Option<(u64, i64)>,
    pub has_reason: bool,
    pub result: Box<str>,
    pub parent: Option<RunId>,
    /// Its parameter `n`.
    pub order: Option<u64>,
    pub input: Box<str>,
}

#[derive(Clone, Default, PartialEq)]
pub struct History {
    pub runs: BTreeMap<RunId, Run>,
    /// In order of name. One that is listed twice is here twice.
    pub attempts: Vec<(Name, v1::AttemptState)>,
}

fn id(text: &str) -> RunId {
    RunId::parse(text).expect("a run's id")
}

impl History {
    /// Reads all that the leader's index holds.
    pub async fn read(client: &Client) -> duely_client::Result<History> {
        let (mut history, limit) = (History::default(), limits::PAGE as u32);
        let mut page = Some(String::new());
        while let Some(from) = page {
            let request = v1::ListRunsRequest { limit, page: from, ..<_>::default() };
            let answer = client.api().list_runs(request).await?;
            history.runs.extend(answer.runs.into_iter().map(|run| (id(&run.id), Run::of(run))));
            page = Some(answer.next_page).filter(|next| !next.is_empty());
        }
        page = Some(String::new());
        while let Some(from) = page {
            let request = v1::ListAttemptsRequest { limit, page: from, ..<_>::default() };
            let answer = client.api().list_attempts(request).await?;
            let attempts = answer.attempts.iter();
            let named =
                attempts.map(|it| ((id(&it.run), it.task[..].into(), it.number), it.state()));
            history.attempts.extend(named);
            page = Some(answer.next_page).filter(|next| !next.is_empty());
        }
        history.attempts.sort();
        Ok(history)
    }
}

impl Run {
    fn of(run: v1::Run) -> Run {
        Run {
            state: run.state(),
            trigger: run.trigger(),
            due: run.due.micros(),
            ended: run.ended.micros(),
            span: (run.instants > 0).then(|| (run.instants, run.last_instant.micros())),
            has_reason: !run.reason.is_empty(),
            parent: RunId::parse(&run.parent),
            order: run.params.get("n").and_then(|n| n.parse().ok()),
            input: run.input.into(),
            job: run.job.into(),
            key: run.key.into(),
            result: run.result.into(),
        }
    }
}
