//! The envelope of a stored record: four bytes of magic, the format, a checksum, and a message.
//!
//! The envelope itself never changes, so that every release can tell a record that is damaged from
//! one that is too new for it.

use prost::Message;

use crate::formats;

/// The newest format that this release reads.
pub const FORMAT: u32 = formats::NEWEST;
/// The magic of a journal record.
pub const JOURNAL: [u8; 4] = *b"DUEJ";
/// The magic of a snapshot chunk.
pub const SNAPSHOT: [u8; 4] = *b"DUES";
/// The most that one record carries, which keeps it under Kafka's default limit.
pub const PIECE: usize = 900_000;

const HEADER: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("the record is corrupt: {0}")]
    Corrupt(&'static str),
    #[error(
        "the record has format {0}, and this release reads only up to format {FORMAT}: \
         upgrade this master"
    )]
    Newer(u32),
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&bytes[..8]);
    hasher.update(&bytes[HEADER..]);
    hasher.finalize().to_be_bytes()
}

/// Frames a message that every release can read.
pub fn encode(magic: [u8; 4], message: &impl Message) -> Vec<u8> {
    encode_as(formats::FIRST, magic, message)
}

/// Like [`encode`], with any format number.
pub fn encode_as(format: u32, magic: [u8; 4], message: &impl Message) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(HEADER + message.encoded_len());
    bytes.extend(magic);
    bytes.extend(format.to_be_bytes());
    bytes.extend([0; 4]);
    message.encode(&mut bytes).expect("a vector grows as needed");
    let sum = checksum(&bytes);
    bytes[8..HEADER].copy_from_slice(&sum);
    bytes
}

pub fn decode<M: Message + Default>(magic: [u8; 4], bytes: &[u8]) -> Result<M, FrameError> {
    if bytes.len() < HEADER || bytes[..4] != magic {
        return Err(FrameError::Corrupt("it does not begin as Duely's records do"));
    }
    if bytes[8..HEADER] != checksum(bytes) {
        return Err(FrameError::Corrupt("its checksum is wrong"));
    }
    match u32::from_be_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]) {
        format if format > FORMAT => Err(FrameError::Newer(format)),
        _ => M::decode(&bytes[HEADER..]).map_err(|_| FrameError::Corrupt("it does not decode")),
    }
}

/// What a damaged record seems to hold. None of it can be trusted.
pub(crate) fn decode_unchecked<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    M::decode(bytes.get(HEADER..)?).ok()
}

/// Whether a damaged record's checksum is that of this message, which it then held at first.
pub(crate) fn has_checksum_of(bytes: &[u8], message: &impl Message) -> bool {
    let Some(header) = bytes.get(..HEADER) else { return false };
    header[8..] == checksum(&[header, &message.encode_to_vec()].concat())
}
