//! Reading what the command line names: files, directories and standard input.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use duely_proto::limits;
use duely_spec::{JobFile, Source, warnings};

use crate::out;

/// How deep directories may nest. It also ends a loop of symbolic links.
const DEPTH: usize = 16;
/// How many mistakes are shown.
const MISTAKES: usize = 200;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What to call a file in a message.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".into() } else { path.display().to_string() }
}

/// Reads no further than `limit` bytes, so that an endless file is refused at once.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(limit as u64 + 1).read_to_end(&mut bytes);
    let filled = match is_stdin(path) {
        true => fill(&mut std::io::stdin()),
        false => std::fs::File::open(path).and_then(|mut file| fill(&mut file)),
    };
    filled.with_context(|| format!("cannot read {}", name(path)))?;
    if bytes.len() > limit {
        let (size, unit) =
            if limit < 1 << 20 { (limit >> 10, "KiB") } else { (limit >> 20, "MiB") };
        bail!("{}: the file is over the limit of {size} {unit}", name(path));
    }
    Ok(bytes)
}

/// A file's text, in whatever encoding it was saved.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    Ok(duely_spec::decode_text(&name(path), &read(path, limit)?)?)
}

/// The warnings that were printed with their lines, as a master would word them.
#[derive(Default)]
pub struct Warned(HashSet<String>);

impl Warned {
    /// Prints those of a master's warnings that are new.
    pub fn print_others(&self, warnings: &[String]) {
        warnings.iter().filter(|warning| !self.0.contains(*warning)).for_each(out::warning);
    }
}

/// Everything that these files and directories define, or else every mistake in them. It prints
/// their warnings.
pub fn read_jobs(paths: &[PathBuf]) -> Result<(JobFile, Warned)> {
    let mut files = Vec::new();
    for path in paths {
        match !is_stdin(path) && path.is_dir() {
            true => find_job_files(path, DEPTH, &mut files)?,
            false => files.push(path.clone()),
        }
    }
    let (mut all, mut mistakes) = (JobFile::default(), Vec::new());
    let mut homes = HashMap::new();
    let (mut all_blank, mut warned) = (true, Warned::default());
    for path in &files {
        let (name, bytes) = (name(path), read(path, limits::FILE)?);
        let file = match Source::read(&name, &bytes) {
            Ok((file, source)) => {
                warn(&file, &source, &mut warned);
                file
            }
            Err(errors) => {
                mistakes.extend(errors.iter().map(ToString::to_string));
                JobFile::default()
            }
        };
        let jobs = file.jobs.iter().map(|job| ("job", job.name.clone()));
        for key in jobs.chain(file.calendars.iter().map(|c| ("calendar", c.name.clone()))) {
            if let Some(other) = homes.insert(key.clone(), path) {
                let ((kind, twice), other) = (key, self::name(other));
                mistakes.push(format!("{name}: name: the {kind} `{twice}` is also in {other}"));
            }
        }
        all_blank = all_blank && is_blank(&bytes);
        all.jobs.extend(file.jobs);
        all.calendars.extend(file.calendars);
    }
    if !mistakes.is_empty() {
        return Err(refusal(&mistakes));
    }
    // A generator that failed leaves nothing behind, and that must not prune every job.
    if all_blank {
        let paths = paths.iter().map(|path| name(path)).collect::<Vec<_>>().join(", ");
        let cause =
            if files.is_empty() { "it has no .yaml, .yml or .json file" } else { "it is empty" };
        bail!("{paths}: {cause}; to say that there are no jobs, write `jobs: []`");
    }
    Ok((all, warned))
}

fn warn(file: &JobFile, source: &Source, warned: &mut Warned) {
    source.warnings().iter().for_each(out::warning);
    // Jobs that share a default share its warning.
    let mut printed = HashSet::new();
    for (index, job) in file.jobs.iter().enumerate() {
        for warning in warnings::of_job(job) {
            warned.0.insert(warnings::sentence(&job.name, &warning));
            let located = source.locate(index, warning).to_string();
            if printed.insert(located.clone()) {
                out::warning(located);
            }
        }
    }
}

/// One error for many mistakes, with a line for each.
pub fn refusal(mistakes: &[impl Display]) -> anyhow::Error {
    let lines: String = mistakes.iter().take(MISTAKES).map(|line| format!("\n{line}")).collect();
    match mistakes.len() {
        1 => anyhow!("{}", mistakes[0]),
        count @ ..=MISTAKES => anyhow!("there are {count} mistakes:{lines}"),
        count => anyhow!("there are {count} mistakes, and these are the first {MISTAKES}:{lines}"),
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    let blank = |line: &str| matches!(line, "" | "---" | "...") || line.starts_with('#');
    duely_spec::decode_text("", bytes).is_ok_and(|text| text.lines().map(str::trim).all(blank))
}

/// In the order of their names. Hidden entries are passed over, which also keeps a mounted
/// ConfigMap from being read twice.
fn find_job_files(dir: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if depth == 0 {
        bail!("{}: directories nest more than {DEPTH} deep", dir.display());
    }
    let entries = std::fs::read_dir(dir).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", dir.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(|entry| entry.file_name());
    for path in entries.iter().map(|entry| entry.path()) {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if path.is_dir() {
            find_job_files(&path, depth - 1, files)?;
        } else if matches!(extension.to_str(), Some("yaml" | "yml" | "json")) {
            files.push(path);
        }
    }
    Ok(())
}
