//! Attempts' directories.
//!
//! Making and removing a directory with two files in it costs half as much as starting a shell. So
//! one that an attempt leaves as it found it is renamed for the next.

use std::fs::{DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::host::lock;

const MOST_SPARE: usize = 64;
const MODE: u32 = 0o700;

#[derive(Default)]
pub(super) struct Dirs {
    spare: Mutex<Vec<PathBuf>>,
}

fn is_blank(file: &Metadata) -> bool {
    file.is_file() && file.len() == 0 && file.nlink() == 1 && file.mode() & 0o600 == 0o600
}

impl Dirs {
    /// Makes `dir` a private directory that holds only empty files with these names.
    pub fn take(&self, dir: &Path, names: &[&str]) -> io::Result<()> {
        // Cleaners of temporary directories take the files, and the root, of an idle worker.
        let spare = lock(&self.spare).pop();
        if spare.is_none_or(|spare| std::fs::rename(spare, dir).is_err()) {
            DirBuilder::new().recursive(true).mode(MODE).create(dir)?;
        }
        let mut missing = names.iter().map(|name| dir.join(name)).filter(|file| !file.exists());
        missing.try_for_each(|file| std::fs::write(file, ""))
    }

    /// Nothing is left under the directory's name, so a process that has outlived its attempt
    /// cannot write to the next one's files.
    pub fn give_back(&self, dir: &Path, names: &[&str]) {
        let spare = dir.with_extension("spare");
        let has_room = lock(&self.spare).len() < MOST_SPARE;
        if has_room && std::fs::rename(dir, &spare).is_ok() {
            match clear(&spare, names) {
                Ok(()) => lock(&self.spare).push(spare),
                Err(_) => drop(std::fs::remove_dir_all(spare)),
            }
        } else {
            let _ = std::fs::remove_dir_all(dir);
        }
    }
}

/// Removes all but the blank files with these names. It fails on anything that is not a file.
fn clear(dir: &Path, names: &[&str]) -> io::Result<()> {
    let found = dir.symlink_metadata()?;
    if !found.is_dir() || found.mode() & 0o7777 != MODE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    for entry in std::fs::read_dir(dir)? {
        let entry = entry?;
        if !(names.iter().any(|name| entry.file_name() == **name) && is_blank(&entry.metadata()?)) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_one_attempt_leaves_reaches_the_next() {
        let (root, dirs) = (tempfile::tempdir().unwrap(), Dirs::default());
        let outside = root.path().join("outside");
        std::fs::write(&outside, "").unwrap();
        type Mess<'a> = &'a dyn Fn(&Path) -> io::Result<()>;
        let messes: [Mess; 6] = [
            &|_| Ok(()),
            &|dir| std::fs::write(dir.join("input"), "secret"),
            &|dir| std::fs::write(dir.join("result"), ""),
            &|dir| std::fs::create_dir(dir.join("nested")),
            &|dir| {
                std::fs::remove_file(dir.join("input"))?;
                std::os::unix::fs::symlink(&outside, dir.join("input"))
            },
            &|_| Ok(()),
        ];
        for (number, mess) in messes.into_iter().enumerate() {
            let dir = root.path().join(number.to_string());
            dirs.take(&dir, &["input"]).unwrap();
            let files: Vec<_> = std::fs::read_dir(&dir).unwrap().map(Result::unwrap).collect();
            assert!(
                matches!(&files[..], [only] if is_blank(&only.metadata().unwrap())),
                "{number}"
            );
            mess(&dir).unwrap();
            dirs.give_back(&dir, &["input"]);
            assert!(!dir.exists() && outside.exists());
        }
    }
}
