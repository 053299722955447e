//! Protobuf messages as bare fields, whatever their type.

use prost::encoding::{decode_varint, encode_varint};

#[derive(Clone, Debug)]
pub enum Value {
    Number(u64),
    Fixed([u8; 8]),
    Bytes(Vec<u8>),
}

/// Each field's number and value, or `None` if the bytes are no message.
pub fn split(mut bytes: &[u8]) -> Option<Vec<(u64, Value)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok()?;
        let value = match key & 7 {
            0 => Value::Number(decode_varint(&mut bytes).ok()?),
            1 => Value::Fixed(bytes.split_off(..8)?.try_into().ok()?),
            2 => Value::Bytes(delimited(&mut bytes)?.to_vec()),
            _ => return None,
        };
        fields.push((key >> 3, value));
    }
    Some(fields)
}

/// Takes a length, and that many bytes, off the front.
pub fn delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = decode_varint(bytes).ok()?;
    bytes.split_off(..usize::try_from(length).ok()?)
}

/// Splits a run of messages that each follow their length.
pub fn undelimit(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| delimited(&mut bytes).map(<[u8]>::to_vec)).collect()
}

pub fn delimit(messages: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for message in messages {
        encode_varint(message.len() as u64, &mut bytes);
        bytes.extend(message);
    }
    bytes
}

pub fn join(fields: Vec<(u64, Value)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (number, value) in fields {
        let (kind, body) = match value {
            Value::Number(value) => {
                let mut body = Vec::new();
                encode_varint(value, &mut body);
                (0, body)
            }
            Value::Fixed(body) => (1, body.to_vec()),
            Value::Bytes(body) => (2, delimit(&[body])),
        };
        encode_varint(number << 3 | kind, &mut bytes);
        bytes.extend(body);
    }
    bytes
}
