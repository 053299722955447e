//! `logs`: a run's output, as the handlers wrote it.

use anyhow::Result;
use duely_proto::time::{SECOND, duration};
use duely_proto::v1;

use crate::context::Context;
use crate::global::Format;
use crate::out::json::ToJson;
use crate::out::style::{DIM, paint_stderr};
use crate::out::{self, text::neutral};

#[derive(clap::Args)]
pub struct Logs {
    /// A run's id, such as r-42
    run: String,
    /// Keep printing until the run has finished
    #[arg(short, long)]
    follow: bool,
    /// Only this task's output
    #[arg(long)]
    task: Option<String>,
    /// Only this attempt's output
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

impl Logs {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let mut request = v1::GetLogsRequest {
            id: self.run,
            task: self.task.unwrap_or_default(),
            attempt: self.attempt.unwrap_or(0),
            wait: self.follow.then(|| duration(20 * SECOND)),
            ..Default::default()
        };
        // The first attempt of a plain run needs no heading.
        let mut source = ("main".to_owned(), 1);
        let (mut line_open, mut notice) = (false, String::new());
        loop {
            let answer = cx.api().get_logs(request.clone()).await?;
            for log in answer.logs.iter().filter(|log| !log.text.is_empty()) {
                if cx.format == Format::Json {
                    out::print(format!("{}\n", log.to_json()))?;
                    continue;
                }
                if (&log.task, log.attempt) != (&source.0, source.1) {
                    source = (log.task.clone(), log.attempt);
                    out::print(if line_open { "\n" } else { "" })?;
                    let heading = format!("--- {}, attempt {}", neutral(&log.task), log.attempt);
                    out::note(paint_stderr(DIM, &heading));
                }
                out::print(&log.text)?;
                line_open = !log.text.ends_with('\n');
            }
            if !answer.notice.is_empty() && answer.notice != notice {
                notice = answer.notice;
                // Standard output stays exactly what the handler wrote.
                let line_break = if line_open { "\n" } else { "" };
                out::note(paint_stderr(DIM, &format!("{line_break}--- {}", neutral(&notice))));
            }
            if !answer.more && (answer.finished || !self.follow) {
                return Ok(());
            }
            request.cursor = answer.cursor;
        }
    }
}
