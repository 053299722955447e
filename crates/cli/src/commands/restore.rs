//! `restore`: loads a backup into a server or a cluster that has no job or run.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use duely_proto::backup::{Contents, FIRST_FORMAT, read_record};
use duely_proto::time::SECOND;
use duely_proto::v1::restore_request::Step;
use duely_proto::v1::{Everything, RestoreBegin, RestoreFinish, RestoreRequest, RestoreResponse};
use tokio::time::{Instant, timeout};

use super::backup::{describe, holdings, insist, taken, total};
use crate::context::Context;
use crate::out::progress;
use crate::out::text::{self, count};

/// Well within the minute after which a partition drops a silent restore.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);
/// How long a restore that has failed tries to say so. The partitions drop it anyway.
const FOR_ABANDONING: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Restore {
    /// A file that `duely backup` wrote, or - for standard input
    file: PathBuf,
    /// Leave every job paused, so that nothing runs until you resume it
    #[arg(long)]
    paused: bool,
    /// Check the file and the target, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Restore {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let name = || format!("cannot restore {}", self.file.display());
        let mut file = BufReader::new(open(&self.file).with_context(name)?);
        let contents = Contents::read(&mut file).with_context(name)?;
        file.rewind().with_context(name)?;

        cx.client.require_format(FIRST_FORMAT, "restore").await?;
        let target = Target::check(cx, &contents).await?;
        if !self.dry_run {
            let stop = duely_service::stop_on_signal()?;
            let staged = stop.run_until_cancelled(target.stage(&mut file, self.paused)).await;
            match staged.unwrap_or_else(|| Err(anyhow!("interrupted"))) {
                Ok(warnings) => cx.warn(&warnings),
                Err(error) => {
                    let _ = timeout(FOR_ABANDONING, target.abandon()).await;
                    return Err(error.context("nothing was restored"));
                }
            }
            target.finish(self.paused).await.context(
                "the restore may be done only in part; run the same command again to complete it",
            )?;
        }
        let age = text::now() - taken(&contents);
        let mut json = describe(&contents);
        json["age_ms"] = (age / 1000).into();
        json["paused"] = self.paused.into();
        json["dry_run"] = self.dry_run.into();
        cx.print(&json, || self.report(&contents, age))
    }

    fn report(&self, contents: &Contents, age: i64) -> String {
        let mut lines = vec![
            format!(
                "{} {}.",
                if self.dry_run { "Would restore" } else { "Restored" },
                holdings(contents)
            ),
            format!(
                "The backup is {} old: it was taken at {:.0}. It knows of nothing since then.",
                text::span((age / SECOND).max(1) * SECOND),
                text::instant(taken(contents)),
            ),
        ];
        let effects = [
            (
                total(contents, |part| part.unfinished_runs),
                "unfinished run",
                "may have run since, and can run again",
            ),
            (
                total(contents, |part| part.running_attempts),
                "running attempt",
                "now lost, and tried again if the job's `retry.lost` allows",
            ),
            (
                if self.paused { 0 } else { total(contents, |part| part.schedules) },
                "schedule",
                "`misfire` decides which instants since then run, perhaps for a second time",
            ),
        ];
        for (number, noun, effect) in effects.into_iter().filter(|(number, ..)| *number > 0) {
            lines.push(format!("  {}: {effect}.", count(number, noun)));
        }
        if self.paused {
            lines.push("Every job is left paused; `duely job resume JOB` lets one go on.".into());
        }
        lines.join("\n") + "\n"
    }
}

/// The file is read twice, to check it and to send it. So what comes from a pipe is kept first.
fn open(path: &Path) -> std::io::Result<File> {
    let keep = |pipe: &mut dyn std::io::Read| {
        let mut copy = tempfile::tempfile()?;
        std::io::copy(pipe, &mut copy)?;
        copy.rewind().map(|()| copy)
    };
    if path == Path::new("-") {
        return keep(&mut std::io::stdin().lock());
    }
    let mut file = File::open(path)?;
    if file.stream_position().is_ok() { Ok(file) } else { keep(&mut file) }
}

/// The server or cluster that takes the backup.
struct Target<'a> {
    cx: &'a Context,
    contents: &'a Contents,
    /// Names this restore.
    id: u64,
    /// Those that have yet to take their part.
    partitions: Vec<u32>,
}

impl<'a> Target<'a> {
    /// Asks every partition whether it would take the backup.
    async fn check(cx: &'a Context, contents: &'a Contents) -> Result<Target<'a>> {
        let id = rand::random_range(1..=u64::MAX);
        let mut target = Target { cx, contents, id, partitions: vec![0] };
        let first = target.send(0, true, target.begin(false)).await?;
        // The first partition finishes last. So if it lacks this backup and another has it, an
        // earlier restore stopped between the two.
        let resume = !first.restored;
        for partition in 1..first.partitions {
            let answer = target.send(partition, true, target.begin(resume)).await?;
            if !(resume && answer.restored) {
                target.partitions.push(partition);
            }
        }
        Ok(target)
    }

    fn begin(&self, resume: bool) -> Step {
        Step::Begin(RestoreBegin { parts: self.contents.parts.clone(), resume })
    }

    async fn send(&self, partition: u32, dry_run: bool, step: Step) -> Result<RestoreResponse> {
        let request = RestoreRequest { partition, id: self.id, dry_run, step: Some(step) };
        Ok(insist(|| self.cx.api().restore(request.clone())).await?)
    }

    /// Gives the warnings.
    async fn send_to_all(&self, dry_run: bool, step: Step) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for partition in self.partitions.iter().rev() {
            warnings.extend(self.send(*partition, dry_run, step.clone()).await?.warnings);
        }
        Ok(warnings)
    }

    /// Sends the whole backup, and checks that every partition can finish. Gives the warnings.
    async fn stage(&self, file: &mut BufReader<File>, paused: bool) -> Result<Vec<String>> {
        self.send_to_all(false, self.begin(false)).await?;
        let (mut sent, mut kept_alive, bar) =
            (Contents::default(), Instant::now(), progress::spinner());
        while let Some(record) = read_record(file)? {
            sent.take(&record)?;
            let partition = sent.parts.len() as u32 - 1;
            // A part that the target has no partition for has no namespace, or it was refused.
            if self.partitions.contains(&partition) {
                self.send(partition, false, Step::Record(record)).await?;
            }
            progress::set(&bar, sent.bytes, self.contents.bytes);
            if kept_alive.elapsed() >= KEEP_ALIVE_EVERY {
                self.send_to_all(false, Step::KeepAlive(Everything {})).await?;
                kept_alive = Instant::now();
            }
        }
        self.send_to_all(true, Step::Finish(RestoreFinish { paused })).await
    }

    async fn finish(&self, paused: bool) -> Result<()> {
        let step = Step::Finish(RestoreFinish { paused });
        self.send_to_all(false, step.clone()).await?;
        // Each leader hands over when it has finished. The next answers once it leads.
        self.send_to_all(true, step).await.map(drop)
    }

    async fn abandon(&self) -> Result<()> {
        self.send_to_all(false, Step::Abandon(Everything {})).await.map(drop)
    }
}
