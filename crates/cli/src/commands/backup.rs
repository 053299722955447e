//! `backup`: all that a running server or cluster holds, in one file.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use duely_client::{Code, Error};
use duely_proto::backup::{Contents, FIRST_FORMAT};
use duely_proto::time::Micros;
use duely_proto::v1::{BackupPart, BackupRequest};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::context::Context;
use crate::out::text::count;
use crate::out::{self, progress};

/// How often a backup is begun, and how often one request is sent.
const TRIES: u32 = 5;

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write, or - for standard output. It is replaced only by a whole backup
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let stop = duely_service::stop_on_signal()?;
        let is_piped = self.file == Path::new("-");
        let cannot_write = || format!("cannot write {}", self.file.display());
        // An interrupted backup begins again, so even one that is piped is collected first.
        let (path, mut draft) = match is_piped {
            true => (None, NamedTempFile::new().context("cannot make a temporary file")?),
            false => {
                let (path, draft) = draft_of(&self.file).with_context(cannot_write)?;
                (Some(path), draft)
            }
        };
        let contents = stop.run_until_cancelled(download(cx, draft.as_file_mut())).await;
        let contents = contents.context("interrupted, so no backup was written")??;
        let summary =
            format!("Backed up {} ({}).", holdings(&contents), HumanBytes(contents.bytes));
        match path {
            Some(path) => {
                keep(draft, &path).with_context(cannot_write)?;
                cx.done(describe(&contents), summary)
            }
            None => {
                let (mut whole, mut stdout) = (draft.into_file(), std::io::stdout().lock());
                whole.rewind()?;
                (std::io::copy(&mut whole, &mut stdout).and_then(|_| stdout.flush()))
                    .context("cannot write to standard output")?;
                out::note(summary);
                Ok(())
            }
        }
    }
}

/// Where the file really is, and a temporary one beside it, which only its owner can read.
fn draft_of(file: &Path) -> Result<(PathBuf, NamedTempFile)> {
    let path = if file.exists() { file.canonicalize()? } else { std::path::absolute(file)? };
    ensure!(!path.exists() || path.is_file(), "it is not a plain file; - is standard output");
    let dir = path.parent().unwrap_or(&path);
    ensure!(dir.is_dir(), "there is no directory {}", dir.display());
    let draft = NamedTempFile::with_prefix_in(".duely-backup-", dir)?;
    Ok((path, draft))
}

fn keep(draft: NamedTempFile, path: &Path) -> Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
}

async fn download(cx: &Context, file: &mut File) -> Result<Contents> {
    cx.client.require_format(FIRST_FORMAT, "backup").await?;
    for _ in 1..TRIES {
        match download_once(cx, file).await {
            Err(error) if error.downcast_ref().and_then(Error::code) == Some(Code::Aborted) => {
                out::warning(format_args!("{error}; beginning again"));
            }
            outcome => return outcome,
        }
    }
    download_once(cx, file).await
}

async fn download_once(cx: &Context, file: &mut File) -> Result<Contents> {
    file.set_len(0).and_then(|()| file.rewind())?;
    let (mut contents, mut page, bar) = (Contents::default(), String::new(), progress::spinner());
    loop {
        let answer = insist(|| cx.api().backup(BackupRequest { page: page.clone() })).await?;
        contents.take(&answer.data)?;
        file.write_all(&answer.data).context("cannot write the backup")?;
        bar.set_message(HumanBytes(contents.bytes).to_string());
        page = answer.next_page;
        if page.is_empty() {
            contents.check_whole()?;
            return Ok(contents);
        }
    }
}

/// Sends a request again if its answer was lost. Those of backups and restores are safe to repeat.
pub(super) async fn insist<T, F: Future<Output = Result<T, Error>>>(
    send: impl Fn() -> F,
) -> Result<T, Error> {
    for _ in 1..TRIES {
        match send().await {
            Err(Error::Uncertain { .. }) => tokio::time::sleep(Duration::from_millis(500)).await,
            outcome => return outcome,
        }
    }
    send().await
}

pub(super) fn total(contents: &Contents, of: fn(&BackupPart) -> u64) -> u64 {
    contents.parts.iter().map(of).sum()
}

/// When the first partition was copied, in Unix microseconds.
pub(super) fn taken(contents: &Contents) -> i64 {
    contents.parts.first().map_or(0, |first| first.taken.micros())
}

/// `2 jobs, 1 unfinished run, 40 finished runs and 3 tokens`.
pub(super) fn holdings(contents: &Contents) -> String {
    format!(
        "{}, {}, {} and {}",
        count(total(contents, |part| part.jobs), "job"),
        count(total(contents, |part| part.unfinished_runs), "unfinished run"),
        count(contents.finished_runs, "finished run"),
        count(total(contents, |part| part.tokens), "token"),
    )
}

pub(super) fn describe(contents: &Contents) -> Value {
    let first = contents.parts.first();
    json!({
        "backup": first.map(|first| format!("{:016x}", first.backup)),
        "cluster": first.map(|first| &first.cluster),
        "taken": out::json::time(taken(contents)),
        "partitions": contents.parts.len(),
        "jobs": total(contents, |part| part.jobs),
        "schedules": total(contents, |part| part.schedules),
        "unfinished_runs": total(contents, |part| part.unfinished_runs),
        "running_attempts": total(contents, |part| part.running_attempts),
        "finished_runs": contents.finished_runs,
        "tokens": total(contents, |part| part.tokens),
        "bytes": contents.bytes,
    })
}
