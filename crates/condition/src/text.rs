//! A value as a parameter's text.

use cel::Value;
use cel::objects::Key;
use serde_json::{Number, Value as Json};

use crate::error::type_words;

/// A string stands for itself, and any other value for its JSON, with a map's keys in order.
pub(crate) fn text_of(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.to_string()),
        other => json_of(other).map(|json| json.to_string()),
    }
}

fn json_of(value: &Value) -> Result<Json, String> {
    Ok(match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => Json::from(*flag),
        Value::Int(number) => Json::from(*number),
        Value::UInt(number) => Json::from(*number),
        Value::Float(number) => match Number::from_f64(*number) {
            Some(finite) => Json::Number(finite),
            None => return Err(format!("it gives {number}, which JSON cannot hold")),
        },
        Value::String(text) => Json::from(text.as_str()),
        Value::List(list) => Json::Array(list.iter().map(json_of).collect::<Result<_, _>>()?),
        Value::Map(map) => {
            let mut entries: Vec<(&Key, &Value)> = map.map.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            let mut members = serde_json::Map::new();
            for (key, value) in entries {
                members.insert(key.to_string(), json_of(value)?);
            }
            Json::Object(members)
        }
        other => return Err(format!("it gives {}, which JSON cannot hold", kind_of(other))),
    })
}

/// Such as "a string".
pub(crate) fn kind_of(value: &Value) -> String {
    type_words(&value.type_of().to_string())
}
