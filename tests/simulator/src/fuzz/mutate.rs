//! Small changes to inputs that were sound.

use crate::fields::{self, Value};
use crate::random::Random;

const WORDS: &[&str] = &[
    "*",
    "/",
    "-",
    ",",
    "?",
    "L",
    "W",
    "#",
    "LW",
    "L-",
    "0",
    "1",
    "7",
    "29",
    "31",
    "59",
    "60",
    "MON",
    "DEC",
    "@daily",
    "@reboot",
    "9999",
    "4294967296",
    "9223372036854775807",
    "-1",
    "1e308",
    ".",
    "d",
    "ms",
    "%",
    "\\",
    "=",
    "\"",
    "'",
    "{",
    "}",
    "[",
    "]",
    ":",
    ": ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "!!",
    "|",
    ">",
    "---\n",
    "\n",
    "\r\n",
    "\t",
    " ",
    "  ",
    "~",
    "null",
    "\0",
    "é",
    "\u{feff}",
    "\u{2028}",
    "😀",
    "{item.k}",
    r#"[ "duely-body", "0000000000000007", 7 ]"#,
    "CRON_TZ=",
    "9998-12-31T23:59:59Z",
    "0000-01-01",
];

const NUMBERS: [u64; 10] =
    [0, 1, 2, 5, 1 << 31, u32::MAX as u64, 1 << 34, i64::MAX as u64, 1 << 63, u64::MAX];

/// A few edits to the bytes, as they might befall a text.
pub fn text(rng: &mut Random, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.of(&[1, 1, 2, 4]) {
        let at = rng.below(bytes.len() + 1);
        let reach = rng.of(&[1, 3, 12, 80]);
        let end = bytes.len().min(at + rng.below(reach + 1));
        let new = match rng.below(40) {
            0 => rng.of(WORDS).repeat(rng.below(20_000)).into_bytes(),
            1..3 => rng.bytes()[..rng.below(4)].to_vec(),
            3..8 => Vec::new(),
            8..12 => bytes[at..end].repeat(2 + rng.below(3)),
            12..18 => {
                let from = rng.below(bytes.len() + 1);
                bytes[from..bytes.len().min(from + reach)].to_vec()
            }
            _ => rng.of(WORDS).into(),
        };
        bytes.splice(at..end, new);
    }
    bytes
}

/// Changes one field, at any depth, and keeps the lengths around it true.
pub fn message(rng: &mut Random, bytes: Vec<u8>) -> Vec<u8> {
    let Some(mut all) = fields::split(&bytes).filter(|all| !all.is_empty() && rng.percent(97))
    else {
        return text(rng, bytes);
    };
    let at = rng.below(all.len());
    match (rng.below(20), &mut all[at].1) {
        (0, _) => drop(all.remove(at)),
        (1, _) => all.push(all[at].clone()),
        (2, _) => all[at].0 = rng.between(1, 45).into(),
        (3 | 4, _) => all.push((rng.between(1, 18).into(), Value::Number(rng.of(&NUMBERS)))),
        (5..10, Value::Number(number)) => *number = number.wrapping_add(rng.of(&[1, u64::MAX])),
        (_, Value::Number(number)) => *number = rng.of(&NUMBERS),
        (_, Value::Fixed(fixed)) => *fixed = rng.of(&NUMBERS).to_le_bytes(),
        (_, Value::Bytes(inner)) => *inner = message(rng, std::mem::take(inner)),
    }
    fields::join(all)
}
