//! What events carry.

use super::ACCOUNTS;
use crate::bodies::FALSE_REFERENCE;
use crate::world::World;

/// An event's data, with the fields that the oracle would otherwise have to parse.
#[derive(Clone, Debug, Default)]
pub struct Data {
    /// No other event has it, and the text begins with it.
    pub number: u64,
    pub bytes: Vec<u8>,
    pub is_readable: bool,
    pub account: Option<&'static str>,
    pub size: Option<u32>,
}

impl Data {
    /// Some lack a field, some must be bodies, and some cannot be read.
    pub fn any(world: &mut World) -> Data {
        let (number, rng) = (world.clients.next_number(), &mut world.rng);
        let account = rng.percent(90).then(|| rng.of(&ACCOUNTS[..2]));
        let size = rng.percent(85).then(|| rng.between(1, 9));
        let mut text = format!(r#"{{"n":{number},"#);
        text.extend(account.map(|account| format!(r#""account":"{account}","#)));
        text.extend(size.map(|size| format!(r#""size":{size},"#)));
        text += &match rng.below(25) {
            0 => format!(r#""note":"{}""#, "é".repeat(600)),
            1 => format!(r#""note":{FALSE_REFERENCE}"#),
            _ => r#""note":null"#.into(),
        };
        let is_readable = rng.percent(95);
        text.extend(is_readable.then_some('}'));
        Data { number, bytes: text.into(), is_readable, account, size }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }
}

/// The number of the data that begins with this text.
pub fn number_in(text: &str) -> Option<u64> {
    text.strip_prefix(r#"{"n":"#)?.split(',').next()?.parse().ok()
}
