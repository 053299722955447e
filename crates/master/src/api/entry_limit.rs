//! Counts a large request's parts before it is decoded.
//!
//! An empty job takes two bytes in a request and hundreds in memory, so the limit on a request's
//! size does not bound what decoding it costs.

use prost::encoding::{WireType, decode_key, decode_varint};
use tonic::Status;

use super::error::Result;

/// The jobs, calendars and runs of one request. Its namespace and its owner count as one each.
const ENTRIES: usize = 250_000;
/// Their fields and steps together.
const PARTS: usize = 4_000_000;

fn check(entries: usize, parts: usize) -> Result<()> {
    let (limit, what) = match (entries > ENTRIES, parts > PARTS) {
        (false, false) => return Ok(()),
        (true, _) => (ENTRIES, "entries"),
        (false, true) => (PARTS, "fields"),
    };
    Err(Status::out_of_range(format!("the request has more than {limit} {what}: split it")))
}

pub(super) fn protobuf(bytes: &[u8]) -> Result<()> {
    let mut parts = 0;
    for (index, entry) in delimited(bytes).enumerate() {
        parts += delimited(entry).count();
        check(index + 1, parts)?;
    }
    Ok(())
}

/// The length-delimited fields of a message, as far as it is well formed.
fn delimited(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let fixed = match decode_key(&mut bytes).ok()?.1 {
                WireType::LengthDelimited => {
                    let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                    return bytes.split_off(..length);
                }
                WireType::Varint => decode_varint(&mut bytes).map(|_| 0).ok()?,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::StartGroup | WireType::EndGroup => 0,
            };
            bytes.split_off(..fixed)?;
        }
    })
}

pub(super) fn json(bytes: &[u8]) -> Result<()> {
    let (mut entries, mut parts, mut depth) = (0, 0, 0_usize);
    let (mut quoted, mut escaped) = (false, false);
    for byte in bytes {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = quoted,
            b'"' => quoted = !quoted,
            b'{' if !quoted => {
                depth += 1;
                entries += usize::from(depth == 2);
                parts += usize::from(depth > 2);
            }
            b'}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    check(entries, parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_empty_jobs_is_refused() {
        assert!(protobuf(&[0x12, 0].repeat(ENTRIES)).is_ok());
        assert!(protobuf(&[0x12, 0].repeat(ENTRIES + 1)).is_err());
        let jobs = |count| format!(r#"{{"jobs":[{}]}}"#, vec!["{}"; count].join(","));
        assert!(json(jobs(ENTRIES).as_bytes()).is_ok());
        assert!(json(jobs(ENTRIES + 1).as_bytes()).is_err());
    }

    #[test]
    fn an_apply_of_200_000_jobs_passes_with_its_other_fields() {
        let (namespace, owner) = ("shop".into(), "git".into());
        let jobs = vec![<_>::default(); 200_000];
        let request = duely_proto::v1::ApplyRequest { namespace, owner, jobs, ..<_>::default() };
        assert!(protobuf(&prost::Message::encode_to_vec(&request)).is_ok());
    }

    #[test]
    fn braces_in_text_do_not_count() {
        let text = format!(r#"{{"text":"\"{}"}}"#, "{}".repeat(ENTRIES + 1));
        assert!(json(text.as_bytes()).is_ok());
    }
}
