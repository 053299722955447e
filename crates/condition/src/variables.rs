//! What expressions read, and how JSON becomes CEL's values.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

type Value = Box<dyn Val>;

/// Named values. Each is read once, however many expressions use it.
#[derive(Default)]
pub struct Variables(BTreeMap<String, Result<Value, String>>);

impl Variables {
    /// An empty text is `null`, and one that is not JSON is a string. A whole number that fits in
    /// 64 bits is an integer, and any other number is a double.
    pub fn add_json(&mut self, name: &str, text: &str) {
        let json = if text.is_empty() { "null" } else { text };
        let value = match serde_json::from_str::<Json>(json) {
            Ok(Json(value)) => Ok(value),
            // It is JSON, but it nests too deep or has a number such as 1e999.
            Err(cause) if serde_json::from_str::<IgnoredAny>(json).is_ok() => {
                Err(format!("`{name}` cannot be read: {cause}"))
            }
            Err(_) => Ok(string(text)),
        };
        self.0.insert(name.to_owned(), value);
    }

    /// Adds a map whose values are strings.
    pub fn add_strings(&mut self, name: &str, strings: &BTreeMap<String, String>) {
        let entries =
            strings.iter().map(|(key, text)| (CelMapKey::from(key.clone()), string(text)));
        self.0.insert(name.to_owned(), Ok(map(entries.collect())));
    }

    /// Why the variable cannot be read, if it was given and cannot.
    pub(crate) fn fault(&self, name: &str) -> Option<&String> {
        self.0.get(name)?.as_ref().err()
    }
}

impl VariableResolver for Variables {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let value: &'b Value = self.0.get(variable)?.as_ref().ok()?;
        Some(CowVal::Borrowed(&**value))
    }
}

fn string(text: &str) -> Value {
    Box::new(CelString::from(text.to_owned()))
}

fn map(entries: HashMap<CelMapKey<'static>, Value>) -> Value {
    Box::new(CelMap::from(entries))
}

struct Json(Value);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Json, E> {
        Ok(Json(Box::new(CelNull)))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Json, E> {
        Ok(Json(Box::new(CelBool::from(value))))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Json, E> {
        Ok(Json(Box::new(CelInt::from(value))))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Json, E> {
        match i64::try_from(value) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => Ok(Json(Box::new(CelUInt::from(value)))),
        }
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Json, E> {
        Ok(Json(Box::new(CelDouble::from(value))))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Json, E> {
        Ok(Json(string(value)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut elements: Vec<Value> = Vec::new();
        while let Some(Json(element)) = access.next_element::<Json>()? {
            elements.push(element);
        }
        Ok(Json(Box::new(CelList::from(elements))))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut entries = HashMap::new();
        while let Some((key, Json(value))) = access.next_entry::<String, Json>()? {
            entries.insert(CelMapKey::from(key), value);
        }
        Ok(Json(map(entries)))
    }
}
