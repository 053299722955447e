//! Small changes to inputs that were sound.

use crate::dice::Dice;
use crate::fields::{self, Value};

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
    "CRON_TZ=",
    "9998-12-31T23:59:59Z",
    "0000-01-01",
];

const NUMBERS: [u64; 10] =
    [0, 1, 2, 5, 1 << 31, u32::MAX as u64, 1 << 34, i64::MAX as u64, 1 << 63, u64::MAX];

/// A few edits to the bytes, as they might befall a text.
pub fn text(dice: &mut Dice, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..dice.of(&[1, 1, 2, 4]) {
        let at = dice.below(bytes.len() + 1);
        let reach = dice.of(&[1, 3, 12, 80]);
        let end = bytes.len().min(at + dice.below(reach + 1));
        let new = match dice.below(40) {
            0 => dice.of(WORDS).repeat(dice.below(20_000)).into_bytes(),
            1..3 => dice.bytes()[..dice.below(4)].to_vec(),
            3..8 => Vec::new(),
            8..12 => bytes[at..end].repeat(2 + dice.below(3)),
            12..18 => {
                let from = dice.below(bytes.len() + 1);
                bytes[from..bytes.len().min(from + reach)].to_vec()
            }
            _ => dice.of(WORDS).into(),
        };
        bytes.splice(at..end, new);
    }
    bytes
}

/// Changes one field, at any depth, and keeps the lengths around it true.
pub fn message(dice: &mut Dice, bytes: Vec<u8>) -> Vec<u8> {
    let Some(mut all) = fields::split(&bytes).filter(|all| !all.is_empty() && dice.percent(97))
    else {
        return text(dice, bytes);
    };
    let at = dice.below(all.len());
    match (dice.below(20), &mut all[at].1) {
        (0, _) => drop(all.remove(at)),
        (1, _) => all.push(all[at].clone()),
        (2, _) => all[at].0 = dice.between(1, 34).into(),
        (3 | 4, _) => all.push((dice.between(1, 16).into(), Value::Number(dice.of(&NUMBERS)))),
        (5..10, Value::Number(number)) => *number = number.wrapping_add(dice.of(&[1, u64::MAX])),
        (_, Value::Number(number)) => *number = dice.of(&NUMBERS),
        (_, Value::Fixed(fixed)) => *fixed = dice.of(&NUMBERS).to_le_bytes(),
        (_, Value::Bytes(inner)) => *inner = message(dice, std::mem::take(inner)),
    }
    fields::join(all)
}
