//! Reading a worker's caps for its handlers, such as `encode=2,shell=4`.

use std::collections::BTreeMap;

use crate::limits;

/// Each cap, by the one of the worker's `capabilities` that it names. A name that is both an
/// action's and a handler's means the action, and `handler:NAME` the handler.
pub fn parse(text: &str, capabilities: &[String]) -> Result<BTreeMap<String, u32>, String> {
    if text.len() > limits::TEXT {
        return Err(format!("{} bytes is over the limit of {}", text.len(), limits::TEXT));
    }
    let mut caps = BTreeMap::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (name, slots) =
            part.rsplit_once('=').ok_or_else(|| format!("{part:?}: write it as NAME=N"))?;
        let slots = slots.trim().parse().ok().filter(|slots| (1..=limits::SLOTS).contains(slots));
        let slots =
            slots.ok_or_else(|| format!("{part:?}: N must be from 1 to {}", limits::SLOTS))?;
        let name = name.trim();
        let capability = [name.to_owned(), format!("handler:{name}")]
            .into_iter()
            .find(|it| capabilities.contains(it))
            .ok_or_else(|| {
                let known: Vec<&str> = capabilities.iter().map(|it| short_name(it)).collect();
                format!("this worker does not run {name:?}, only {}", known.join(", "))
            })?;
        if caps.insert(capability, slots).is_some() {
            return Err(format!("{name:?} is given twice"));
        }
    }
    Ok(caps)
}

/// A capability as users write it.
pub fn short_name(capability: &str) -> &str {
    capability.strip_prefix("handler:").unwrap_or(capability)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(String, u32)>, String> {
        let capabilities = ["http", "handler:http", "handler:encode"].map(String::from);
        parse(text, &capabilities).map(Vec::from_iter)
    }

    #[test]
    fn caps_name_actions_and_handlers() {
        assert_eq!(read(" "), Ok(vec![]));
        let caps = [("handler:encode", 2), ("handler:http", 3), ("http", 1)];
        let caps = caps.map(|(name, slots)| (name.to_owned(), slots)).to_vec();
        assert_eq!(read("http=1, encode = 2,handler:http=3,\r\n"), Ok(caps));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("encode", "write it as NAME=N"),
            ("encode=0", "N must be from 1"),
            ("encode=two", "N must be from 1"),
            ("shell=1", "does not run \"shell\""),
            ("encode=1,handler:encode=2", "given twice"),
        ] {
            assert!(read(text).is_err_and(|error| error.contains(cause)), "{text}");
        }
    }
}
