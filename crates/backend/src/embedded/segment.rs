//! The format of a segment file.
//!
//! ```text
//! file:   "DUELYLOG" | version: u32 | frame...
//! frame:  length: u32 | append time in ms: i64 | CRC of payload: u32 | CRC of those 16 bytes: u32
//!         | payload
//! ```
//!
//! Numbers are little-endian. A file is named after the offset of its first record.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Error, MAX_MESSAGE_BYTES, Result};

const MAGIC: &[u8; 8] = b"DUELYLOG";
const VERSION: u32 = 1;
pub(super) const FILE_HEADER_LEN: usize = 12;
const FRAME_HEADER_LEN: usize = 20;

pub(super) fn path(dir: &Path, base: u64) -> PathBuf {
    dir.join(format!("{base:020}.log"))
}

/// The base offset of the segment with this file name, if it is one.
pub(super) fn base_of(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(".log")?.parse().ok()
}

pub(super) fn file_header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

pub(super) fn frame(append_ms: i64, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(FRAME_HEADER_LEN + payload.len());
    frame.extend((payload.len() as u32).to_le_bytes());
    frame.extend(append_ms.to_le_bytes());
    frame.extend(crc32fast::hash(payload).to_le_bytes());
    frame.extend(crc32fast::hash(&frame).to_le_bytes());
    frame.extend_from_slice(payload);
    frame
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// Fails with `UnexpectedEof` for a frame cut short, and `InvalidData` for a damaged one.
fn read_frame(input: &mut impl Read) -> io::Result<(i64, Vec<u8>)> {
    let mut header = [0; FRAME_HEADER_LEN];
    input.read_exact(&mut header)?;
    let length = u32::from_le_bytes(field(&header, 0)) as usize;
    if length > MAX_MESSAGE_BYTES
        || crc32fast::hash(&header[..16]).to_le_bytes() != field(&header, 16)
    {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut payload = vec![0; length];
    input.read_exact(&mut payload)?;
    if crc32fast::hash(&payload).to_le_bytes() != field(&header, 12) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok((i64::from_le_bytes(field(&header, 4)), payload))
}

fn read_file_header(path: &Path, input: &mut impl Read) -> Result<()> {
    let mut header = [0; FILE_HEADER_LEN];
    if input.read_exact(&mut header).is_err() || !header.starts_with(MAGIC) {
        return Err(Error::storage(path, "not a log segment"));
    }
    match u32::from_le_bytes(field(&header, MAGIC.len())) {
        VERSION => Ok(()),
        version => Err(super::newer_format(path, version)),
    }
}

fn damaged(path: &Path, offset: u64) -> Error {
    Error::storage(path, format!("the record at offset {offset} is damaged"))
}

/// The whole records at the start of a segment.
pub(super) struct Intact {
    pub(super) records: u64,
    pub(super) bytes: u64,
}

/// Measures the segment that was being written. What follows its whole records is a torn tail,
/// unless a whole record comes later still: cutting that would lose acknowledged data.
pub(super) fn scan(path: &Path, base: u64) -> Result<Intact> {
    let content = std::fs::read(path).map_err(|error| Error::storage(path, error))?;
    let mut rest = &content[..];
    read_file_header(path, &mut rest)?;
    let mut records = 0;
    loop {
        let tail = rest;
        if let Err(error) = read_frame(&mut rest) {
            if error.kind() == io::ErrorKind::InvalidData
                && (1..tail.len()).any(|skip| read_frame(&mut &tail[skip..]).is_ok())
            {
                return Err(damaged(path, base + records));
            }
            return Ok(Intact { records, bytes: (content.len() - tail.len()) as u64 });
        }
        records += 1;
    }
}

/// Reads one segment from its start. The caller knows how many records it holds.
pub(super) struct SegmentReader {
    path: PathBuf,
    input: BufReader<File>,
    pub(super) base: u64,
    /// The offset of the record that `read` returns.
    pub(super) next: u64,
}

impl SegmentReader {
    pub(super) fn open(dir: &Path, base: u64) -> Result<Self> {
        let path = path(dir, base);
        let file = File::open(&path).map_err(|error| Error::storage(&path, error))?;
        let mut input = BufReader::with_capacity(64 << 10, file);
        read_file_header(&path, &mut input)?;
        Ok(Self { path, input, base, next: base })
    }

    /// The next record's append time and payload.
    pub(super) fn read(&mut self) -> Result<(i64, Bytes)> {
        let (append_ms, payload) =
            read_frame(&mut self.input).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
                    damaged(&self.path, self.next)
                }
                _ => Error::storage(&self.path, error),
            })?;
        self.next += 1;
        Ok((append_ms, payload.into()))
    }
}
