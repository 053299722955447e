//! The backup file: its records, and the check that a row of them is one whole backup.

use std::io::{self, Read};

use sha2::{Digest, Sha256};

use crate::frame::{self, FrameError};
use crate::limits;
use crate::store::{BackupRecord, event};
use crate::v1::BackupPart;

/// The first format that has backups.
pub const FIRST_FORMAT: u32 = 2;
const MAGIC: [u8; 4] = *b"DUEB";
const LENGTH: usize = 4;
/// A record must fit into one request.
const LARGEST: usize = limits::REQUEST - 1024;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a backup of Duely")]
    Foreign,
    #[error("the backup is torn: {0}")]
    Torn(String),
    #[error(
        "the backup has format {0}, and this release reads only up to format {newest}",
        newest = frame::FORMAT
    )]
    Newer(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A record as it stands in the file.
pub fn encode(format: u32, record: &BackupRecord) -> Vec<u8> {
    let framed = frame::encode_as(format, MAGIC, record);
    [&(framed.len() as u32).to_be_bytes()[..], &framed].concat()
}

/// Reads what [`encode`] gave.
pub fn decode(bytes: &[u8]) -> Result<BackupRecord, BackupError> {
    let (length, framed) = bytes.split_first_chunk::<LENGTH>().ok_or_else(cut_short)?;
    if checked_length(*length)? != framed.len() {
        return Err(cut_short());
    }
    frame::decode(MAGIC, framed).map_err(|error| match error {
        FrameError::Corrupt(cause) => BackupError::Torn(format!("a record is damaged: {cause}")),
        FrameError::Newer(format) => BackupError::Newer(format),
    })
}

fn cut_short() -> BackupError {
    BackupError::Torn("it ends within a record".into())
}

fn checked_length(length: [u8; LENGTH]) -> Result<usize, BackupError> {
    match u32::from_be_bytes(length) as usize {
        length @ ..=LARGEST => Ok(length),
        length => Err(BackupError::Torn(format!(
            "a record has {length} bytes, which is over the limit of {LARGEST}"
        ))),
    }
}

/// The bytes of a file's next record, or `None` at its end.
pub fn read_record(file: &mut impl Read) -> Result<Option<Vec<u8>>, BackupError> {
    let mut bytes = Vec::new();
    if file.take(LENGTH as u64).read_to_end(&mut bytes)? == 0 {
        return Ok(None);
    }
    let length = checked_length(*bytes.first_chunk().ok_or_else(cut_short)?)?;
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// The secret that stands for an attempt's own once it is restored. The backup names a log only by
/// the hash of the old secret, and whoever still holds that secret must not be able to use it.
pub fn restored_secret(salt: &[u8], log_id: u64) -> Vec<u8> {
    Sha256::digest([salt, &log_id.to_be_bytes()].concat())[..16].to_vec()
}

/// What a backup holds. It is filled record by record, and refuses one that is out of place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// One for each partition.
    pub parts: Vec<BackupPart>,
    pub finished_runs: u64,
    pub bytes: u64,
    /// The index of the next record: 0 between two parts.
    next: u64,
}

impl Contents {
    /// Reads a whole file, and checks every byte of it.
    pub fn read(mut file: impl Read) -> Result<Contents, BackupError> {
        let mut start = Vec::new();
        file.by_ref().take((LENGTH + MAGIC.len()) as u64).read_to_end(&mut start)?;
        if start.get(LENGTH..).is_some_and(|magic| !MAGIC.starts_with(magic)) {
            return Err(BackupError::Foreign);
        }
        let (mut file, mut contents) = (start.as_slice().chain(file), Contents::default());
        while let Some(bytes) = read_record(&mut file)? {
            contents.take(&bytes)?;
        }
        contents.check_whole().map(|()| contents)
    }

    /// Takes the bytes of the next record.
    pub fn take(&mut self, bytes: &[u8]) -> Result<(), BackupError> {
        let record = decode(bytes)?;
        let begins_part = self.next == 0;
        let partition = self.parts.len() as u32 - u32::from(!begins_part);
        let first = self.parts.first().or(record.summary.as_ref());
        let is_in_place = (record.partition, record.index) == (partition, self.next)
            && record.summary.is_some() == begins_part
            && first.is_some_and(|first| first.backup == record.backup)
            && first.is_some_and(|first| partition < first.partitions);
        if !is_in_place {
            let at = self.bytes;
            return Err(BackupError::Torn(format!("the record at byte {at} is out of place")));
        }
        let events = record.history.iter().flat_map(|batch| &batch.events);
        let ends = events.filter(|event| matches!(event.kind, Some(event::Kind::RunEnded(_))));
        self.finished_runs += ends.count() as u64;
        self.bytes += bytes.len() as u64;
        self.parts.extend(record.summary);
        self.next = if record.last { 0 } else { self.next + 1 };
        Ok(())
    }

    /// Fails unless the last record of the last part has been taken.
    pub fn check_whole(&self) -> Result<(), BackupError> {
        match self.parts.first() {
            Some(first) if self.next == 0 && self.parts.len() == first.partitions as usize => {
                Ok(())
            }
            Some(_) => Err(BackupError::Torn("its end is missing".into())),
            None => Err(BackupError::Torn("it is empty".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two parts of three records each.
    fn records(backup: u64) -> Vec<Vec<u8>> {
        let record = |number: u32| {
            let (partition, index) = (number / 3, u64::from(number % 3));
            let part = BackupPart { backup, partition, partitions: 2, ..<_>::default() };
            let (summary, last) = ((index == 0).then_some(part), index == 2);
            let record = BackupRecord { backup, partition, index, summary, last, ..<_>::default() };
            encode(FIRST_FORMAT, &record)
        };
        (0..6).map(record).collect()
    }

    fn refusal(file: &[u8]) -> String {
        Contents::read(file).unwrap_err().to_string()
    }

    #[test]
    fn a_file_that_is_cut_or_changed_anywhere_is_refused() {
        let file = records(7).concat();
        let contents = Contents::read(&file[..]).unwrap();
        assert_eq!((contents.parts.len(), contents.bytes), (2, file.len() as u64));
        for at in 0..file.len() {
            assert!(refusal(&file[..at]).starts_with("the backup is torn"), "cut at {at}");
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert!(Contents::read(&changed[..]).is_err(), "changed at {at}");
        }
    }

    #[test]
    fn a_record_that_is_missing_repeated_or_of_another_backup_is_refused() {
        for at in 0..6 {
            let [mut missing, mut repeated, mut mixed] = [7; 3].map(records);
            missing.remove(at);
            repeated.insert(at, repeated[at].clone());
            mixed[at] = records(8).remove(at);
            for file in [missing, repeated, mixed] {
                assert!(refusal(&file.concat()).starts_with("the backup is torn"), "at {at}");
            }
        }
        assert!(refusal(&[records(7), records(7)].concat().concat()).ends_with("out of place"));
    }

    #[test]
    fn another_kind_of_file_and_a_newer_format_are_told_from_damage() {
        assert_eq!(refusal(b"name: nightly\n"), "it is not a backup of Duely");
        assert!(refusal(&encode(99, &<_>::default())).starts_with("the backup has format 99"));
    }
}
