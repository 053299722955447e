//! `apply`: every file goes in one request, which takes effect whole or not at all.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use duely_proto::v1::{self, ChangeAction};
use duely_spec::JobFile;

use crate::context::Context;
use crate::out::json::word;
use crate::out::style::{self, paint};
use crate::usage::Usage;
use crate::{files, values};

#[derive(clap::Args)]
pub struct Apply {
    /// A job file, a directory of them, or - for standard input; may be repeated
    #[arg(short, long = "file", value_name = "FILE|DIR|-", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// A label for these jobs, such as their repository; other owners cannot overwrite them
    #[arg(long, value_name = "LABEL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    owner: Option<String>,
    /// Delete the jobs and calendars of --owner that the files lack
    #[arg(long)]
    prune: bool,
    /// Take over jobs that have another owner, or that code declares
    #[arg(long)]
    force: bool,
    /// Refuse unless the job is at this version; 0 means that it must not exist
    #[arg(long, value_name = "NAME=VERSION", value_parser = expectation)]
    expect: Vec<(String, u32)>,
}

fn expectation(text: &str) -> Result<(String, u32)> {
    let (name, version) = values::pair(text).context("expected NAME=VERSION")?;
    Ok((name, version.parse().context("the version must be a number")?))
}

impl Apply {
    pub async fn run(self, cx: &Context) -> Result<()> {
        if self.prune && self.owner.is_none() {
            let cause =
                "--prune needs --owner LABEL: it deletes only what was applied with that label";
            bail!(Usage(cause.into()));
        }
        let (JobFile { jobs, calendars }, warned) = files::read_jobs(&self.files)?;
        let request = v1::ApplyRequest {
            jobs,
            calendars,
            dry_run: self.dry_run,
            prune: self.prune,
            owner: self.owner.unwrap_or_default(),
            force: self.force,
            expected_versions: self.expect.into_iter().collect(),
            ..Default::default()
        };
        let v1::ApplyResponse { changes, warnings } = cx.api().apply(request).await?;
        warned.print_others(&warnings);
        cx.print(&&changes[..], || {
            // A new job's diff only repeats the file, so it is kept for a dry run.
            let told = |c: &v1::Change| match c.action() {
                ChangeAction::Unchanged => String::new(),
                ChangeAction::Created | ChangeAction::Deleted if !self.dry_run => heading(c),
                _ => change(c),
            };
            let dry_run =
                if self.dry_run { " This was a dry run: nothing was changed." } else { "" };
            format!(
                "{}{}.{dry_run}\n",
                changes.iter().map(told).collect::<String>(),
                summary(&changes)
            )
        })
    }
}

fn heading(change: &v1::Change) -> String {
    let action = word!(ChangeAction, change.action());
    let version = match (change.version, change.action()) {
        (0, _) | (_, ChangeAction::Deleted) => String::new(),
        (version, _) => format!(", version {version}"),
    };
    format!(
        "{} {} {}{version}\n",
        change.kind,
        change.name,
        paint(style::of_word(&action), &action)
    )
}

/// A line that says what happened, and the diff.
pub fn change(change: &v1::Change) -> String {
    heading(change) + &style::diff(&change.diff)
}

/// `2 created, 1 unchanged`.
pub fn summary(changes: &[v1::Change]) -> String {
    use ChangeAction::{Created, Deleted, Unchanged, Updated};
    let counts = [Created, Updated, Deleted, Unchanged].into_iter().filter_map(|action| {
        let count = changes.iter().filter(|change| change.action() == action).count();
        (count > 0).then(|| format!("{count} {}", word!(ChangeAction, action)))
    });
    match counts.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "Nothing to apply".into(),
        counts => counts,
    }
}
