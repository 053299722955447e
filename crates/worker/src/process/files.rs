//! The files through which a process talks to the worker.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use duely_proto::limits;
use duely_proto::wire::Phase;
use nix::fcntl::OFlag;
use tokio::io::AsyncWriteExt;

use super::dirs::Dirs;
use crate::Failure;
use crate::attempt::{Attempt, Done, HandlerResult, OutcomeReader, Splitter, ending_word, values};

pub(super) const INPUT: &str = "input";
pub(super) const RESULT: &str = "result";
pub(super) const ITEMS: &str = "items";
pub(super) const STATE: &str = "state";
pub(super) const CHECKPOINT: &str = "checkpoint";
pub(super) const PROGRESS: &str = "progress";
pub(super) const STOP: &str = "stop";
pub(super) const SCRIPT: &str = "script";
/// The files that are there even when they are empty.
const ALWAYS: &[&str] = &[INPUT, CHECKPOINT];
/// How much of the end of the progress file is read.
const PROGRESS_TAIL: u64 = 4096;

/// When a file was last written, and its size.
type Stamp = Option<(SystemTime, u64)>;

/// One attempt's directory, which goes when this is dropped.
pub(super) struct Files {
    dirs: Arc<Dirs>,
    dir: PathBuf,
    checkpoint: Stamp,
    progress: Stamp,
}

fn unreadable(what: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("cannot read {what}: {cause}"))
}

/// Opens a plain file, if there is one. A pipe in its place must not hang the worker.
fn open(what: &str, path: &Path) -> Result<Option<File>, Failure> {
    match File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path) {
        Ok(file) if file.metadata().is_ok_and(|found| found.is_file()) => Ok(Some(file)),
        Ok(_) => Err(unreadable(what, "it is not a plain file")),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(unreadable(what, cause)),
    }
}

/// Reads a file of at most `limit` bytes, if there is one.
pub(crate) fn read_file(what: &str, path: &Path, limit: usize) -> Result<Option<Vec<u8>>, Failure> {
    let bytes = read_start(what, path, limit + 1)?;
    values::check_size(what, bytes.as_ref().map_or(0, Vec::len), limit)?;
    Ok(bytes)
}

fn read_start(what: &str, path: &Path, most: usize) -> Result<Option<Vec<u8>>, Failure> {
    let Some(file) = open(what, path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(most as u64).read_to_end(&mut bytes).map_err(|cause| unreadable(what, cause))?;
    Ok(Some(bytes))
}

impl Files {
    pub async fn create(
        dirs: &Arc<Dirs>,
        root: &Path,
        attempt: &Attempt,
    ) -> Result<Files, Failure> {
        let grant = &attempt.grant;
        let (dirs, dir) = (dirs.clone(), root.join(grant.claim.to_string()));
        let files = Files { dirs, dir, checkpoint: None, progress: None };
        files.dirs.take(&files.dir, ALWAYS).map_err(|cause| files.unwritable("", cause))?;
        if !grant.checkpoint.is_empty() {
            files.write(CHECKPOINT, &grant.checkpoint)?;
        }
        if let Some(state) = &grant.state {
            files.write(STATE, state)?;
        }
        match grant.phase() {
            Phase::Main | Phase::Split => {
                let input = attempt.input().await?;
                if !input.is_empty() {
                    files.write(INPUT, &input)?;
                }
            }
            Phase::Map => drop(files.write(INPUT, &(attempt.items().await?.join("\n") + "\n"))?),
            Phase::Reduce => files.write_outcomes(attempt).await?,
        }
        Ok(files)
    }

    async fn write_outcomes(&self, attempt: &Attempt) -> Result<(), Failure> {
        let failed = |cause| self.unwritable(INPUT, cause);
        let mut file = tokio::fs::File::create(self.path(INPUT)).await.map_err(failed)?;
        let mut outcomes = OutcomeReader::default();
        while let Some(bytes) = outcomes.next(attempt).await? {
            file.write_all(&bytes).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, Failure> {
        let path = self.path(name);
        std::fs::write(&path, text).map_err(|cause| self.unwritable(name, cause))?;
        Ok(path)
    }

    /// Says why the process is about to get TERM.
    pub fn announce_stop(&self, attempt: &Arc<Attempt>) {
        let why = attempt.stopped_as().map(ending_word).unwrap_or_default();
        if let Err(failure) = self.write(STOP, &format!("{why}\n")) {
            attempt.remark(&failure.message);
        }
    }

    fn unwritable(&self, name: &str, cause: std::io::Error) -> Failure {
        Failure::new(format!("cannot write {}: {cause}", self.path(name).display()))
    }

    fn stamp(&self, name: &str) -> Stamp {
        let found = self.path(name).metadata().ok()?;
        Some((found.modified().ok()?, found.len()))
    }

    /// Passes on the checkpoint and the progress, if they have changed.
    pub fn watch(&mut self, attempt: &Arc<Attempt>) {
        let (checkpoint, progress) = (self.stamp(CHECKPOINT), self.stamp(PROGRESS));
        if std::mem::replace(&mut self.checkpoint, checkpoint) != checkpoint {
            // One that is too large is reported when the process ends, if it still is.
            let _ = self.read_checkpoint(attempt);
        }
        if std::mem::replace(&mut self.progress, progress) != progress {
            attempt.touch();
            if let Some(line) = self.last_progress() {
                let (fraction, message) = parse_progress(&line);
                attempt.progress(fraction, message);
            }
        }
    }

    pub fn read_checkpoint(&self, attempt: &Arc<Attempt>) -> Result<(), Failure> {
        let what = "the checkpoint";
        match read_file(what, &self.path(CHECKPOINT), limits::VALUE)? {
            // `>` empties a file before it writes, and a process can die in between.
            Some(bytes) if !bytes.is_empty() => {
                attempt.checkpoint(values::text(what, &bytes)?.into())
            }
            _ => Ok(()),
        }
    }

    fn last_progress(&self) -> Option<String> {
        let (mut file, mut bytes) = (open(PROGRESS, &self.path(PROGRESS)).ok()??, Vec::new());
        let size = file.metadata().ok()?.len();
        file.seek(SeekFrom::Start(size.saturating_sub(PROGRESS_TAIL))).ok()?;
        file.take(PROGRESS_TAIL).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(values::without_bom(&bytes));
        text.lines().map(str::trim).rfind(|line| !line.is_empty()).map(String::from)
    }

    /// Gathers what a process that succeeded has written.
    pub async fn collect(&self, attempt: &Attempt) -> HandlerResult {
        let what = "the result in DUELY_RESULT_FILE";
        let bytes =
            read_start(what, &self.path(RESULT), values::RAW_RESULT + 1)?.unwrap_or_default();
        let result = match attempt.batch() {
            Some(items) if bytes.len() <= values::RAW_RESULT => {
                values::batch(bytes.split(|byte| *byte == b'\n'), items)?
            }
            _ => values::result(what, &bytes)?,
        };
        if let Some(old) = &attempt.grant.state {
            let what = "the state in DUELY_STATE_FILE";
            let bytes = read_start(what, &self.path(STATE), values::RAW_VALUE + 1)?;
            let new = values::json(what, &bytes.unwrap_or_default())?;
            if new != *old {
                attempt.set_job_state(new);
            }
        }
        let split = attempt.grant.phase() == Phase::Split;
        let items = if split { self.send_items(attempt).await? } else { 0 };
        Ok(Done { result, items, ..Done::default() })
    }

    async fn send_items(&self, attempt: &Attempt) -> Result<u32, Failure> {
        let Some(file) = open("DUELY_ITEMS_FILE", &self.path(ITEMS))? else { return Ok(0) };
        let (mut file, mut splitter, mut line) =
            (BufReader::new(file), Splitter::default(), Vec::new());
        for number in 1_u64.. {
            let what = format!("line {number} of DUELY_ITEMS_FILE");
            line.clear();
            let read =
                file.by_ref().take(values::RAW_VALUE as u64 + 1).read_until(b'\n', &mut line);
            if read.map_err(|cause| unreadable(&what, cause))? == 0 {
                break;
            }
            splitter.push(attempt, &what, &line).await?;
            tokio::task::consume_budget().await;
        }
        splitter.flush(attempt).await
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        self.dirs.give_back(&self.dir, ALWAYS);
    }
}

/// Reads `0.4`, `40%` or `4/10`, and any words after it. Other lines are only words.
fn parse_progress(line: &str) -> (f64, &str) {
    let (first, words) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let number = |text: &str| text.parse::<f64>().ok();
    let fraction = match (first.strip_suffix('%'), first.split_once('/')) {
        (Some(percent), _) => number(percent).map(|percent| percent / 100.0),
        (_, Some((done, all))) => number(done).zip(number(all)).map(|(done, all)| done / all),
        _ => number(first),
    };
    match fraction {
        Some(fraction @ 0.0..=1.0) => (fraction, words.trim_start()),
        _ => (0.0, line),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_read_in_each_of_its_forms() {
        assert_eq!(parse_progress("0.25"), (0.25, ""));
        assert_eq!(parse_progress("50%  half way"), (0.5, "half way"));
        assert_eq!(parse_progress("3/4 files"), (0.75, "files"));
        for words in ["copying", "1200 rows", "1/0", "NaN"] {
            assert_eq!(parse_progress(words), (0.0, words));
        }
    }
}
