//! Making jobs' processes die with the worker, however it dies.
//!
//! One shell waits on a pipe that only the worker holds open. When the pipe closes, it kills the
//! process groups listed in a file, and then every process that has one of the worker's tags. The
//! worker keeps that list current with one small write as each process starts and ends, so the
//! guardian itself does nothing until then.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::environment::{DEFAULT_PATH, SHELL};
use super::tag::{Tag, Tags};
use crate::Error;
use crate::host::lock;

/// The list is its standard output, so that it needs no name that a cleaner could remove. It looks
/// for tags at least twice, since a process shows no environment while it is in an `exec`.
const SCRIPT: &str = r#"trap '' HUP INT TERM; read -r end
while read -r group; do [ -z "$group" ] || kill -9 "-$group"; done <&1
last=none
for round in 1 2 3 4 5 6 7 8 9 10; do
    found=$(grep -lsE "$2" /proc/[0-9]*/limits /proc/[0-9]*/environ)
    [ "$found" != "$last" ] || break
    for file in $found; do pid=${file#/proc/}; kill -9 "${pid%/*}"; done
    last=$found
done
rm -rf -- "$1""#;
/// A line of the list: ten digits or spaces, and a line break.
const LINE: u64 = 11;

pub(super) struct Guardian {
    dir: PathBuf,
    list: File,
    tags: Tags,
    inner: Mutex<Inner>,
}

struct Inner {
    process: Child,
    lines: u64,
    blank_lines: Vec<u64>,
    /// The groups in the list.
    groups: HashSet<u32>,
}

fn spawn(dir: &Path, list: &File, tags: &Tags) -> io::Result<Child> {
    Command::new(SHELL)
        .args(["-c", SCRIPT, "duely-guardian"])
        .arg(dir)
        .arg(tags.pattern())
        .env_clear()
        .env("PATH", DEFAULT_PATH)
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(list.try_clone()?)
        .stderr(Stdio::null())
        // Apart from the worker's group, so that a kill of that group leaves it to do its work.
        .process_group(0)
        .spawn()
}

impl Guardian {
    /// Makes a directory for attempts' files under `temp`, which the guardian removes too.
    pub fn start(temp: &Path) -> Result<Guardian, Error> {
        let unwritable = || Error::system(format!("write in --temp-dir {}", temp.display()));
        std::fs::create_dir_all(temp).map_err(unwritable())?;
        let mut dir = tempfile::Builder::new();
        dir.prefix("duely-worker-").permissions(Permissions::from_mode(0o700));
        let dir = dir.tempdir_in(temp).map_err(unwritable())?;
        let list = tempfile::tempfile_in(&dir).map_err(unwritable())?;
        let tags = Tags::new();
        let process = spawn(dir.path(), &list, &tags)
            .map_err(Error::system(format!("start {SHELL}, which --allow-shell needs")))?;
        let inner = Mutex::new(Inner {
            process,
            lines: 0,
            blank_lines: Vec::new(),
            groups: HashSet::new(),
        });
        Ok(Guardian { dir: dir.keep(), list, tags, inner })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A tag for a new attempt, which the guardian will recognise.
    pub fn next_tag(&self) -> Tag {
        self.tags.next()
    }

    /// Replaces a guardian that someone has killed.
    pub fn revive(&self) -> io::Result<()> {
        let mut inner = lock(&self.inner);
        if inner.process.try_wait()?.is_some() {
            inner.process = spawn(&self.dir, &self.list, &self.tags)?;
        }
        Ok(())
    }

    /// Lists the group that this process leads. If that fails, the group is killed.
    pub fn adopt(&self, leader: u32) -> io::Result<Group<'_>> {
        let (line, written) = {
            let mut inner = lock(&self.inner);
            let line = inner.blank_lines.pop().unwrap_or(inner.lines);
            inner.groups.insert(leader);
            inner.lines = inner.lines.max(line + 1);
            (line, self.list.write_all_at(format!("{leader:10}\n").as_bytes(), line * LINE))
        };
        let group = Group { guardian: self, leader, line };
        written.map(|()| group)
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = lock(&self.inner).process.wait();
    }
}

/// A job's process group. Dropping it kills whatever is left of it.
pub(super) struct Group<'a> {
    guardian: &'a Guardian,
    leader: u32,
    line: u64,
}

impl Group<'_> {
    pub fn id(&self) -> u32 {
        self.leader
    }

    /// Whether `group`, which is not this one, belongs to another attempt.
    pub fn is_other_attempts(&self, group: u32) -> bool {
        lock(&self.guardian.inner).groups.contains(&group)
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only when the group is empty already.
        let _ = killpg(Pid::from_raw(self.leader.cast_signed()), signal);
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.guardian.list.write_all_at(b"          \n", self.line * LINE);
        let mut inner = lock(&self.guardian.inner);
        inner.blank_lines.push(self.line);
        inner.groups.remove(&self.leader);
    }
}
