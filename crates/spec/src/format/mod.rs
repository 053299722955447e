//! The job file's fields, each defined once. Reading, export and the JSON Schema all come from
//! these definitions, so they cannot disagree.

mod job;
mod parts;
mod values;

use std::marker::PhantomData;

use serde_json::{Map, Value, json};

use crate::error::{Fault, suggest};
use crate::yaml::Node;

/// The schemas of the records that were met so far, by name.
pub(crate) type Definitions = Map<String, Value>;

/// How one kind of value stands in a file.
pub(crate) trait Form {
    type Value;

    fn read(node: &Node) -> Result<Self::Value, Fault>;
    /// `None` for a value that is left out.
    fn write(value: &Self::Value) -> Option<Value>;
    fn schema(definitions: &mut Definitions) -> Value;
}

pub(crate) struct Field<T> {
    pub name: &'static str,
    pub doc: &'static str,
    pub read: fn(&mut T, &Node) -> Result<(), Fault>,
    pub write: fn(&T) -> Option<Value>,
    pub schema: fn(&mut Definitions) -> Value,
}

/// A message that is a mapping with fixed keys.
pub(crate) trait Record: Default + 'static {
    const NAME: &str;
    /// What the mapping looks like, for someone who wrote something else.
    const EXAMPLE: &str;
    /// In the order of reading and of export.
    const FIELDS: &[Field<Self>];
    /// Fields that exclude each other.
    const ONE_OF: &[&str] = &[];
    /// Fields that no default can supply.
    const REQUIRED: &[&str] = &[];
    /// Other schedulers' words for fields, and what to write instead.
    const ELSEWHERE: &[(&str, &str)] = &[];

    /// What the fields are read into.
    fn begin(_node: &Node) -> Result<Self, Fault> {
        Ok(Self::default())
    }
}

/// A field that has the message's own name.
macro_rules! field {
    ($name:ident: $form:ty, $doc:literal) => {
        field!(stringify!($name), $name: $form, $doc)
    };
    ($key:expr, $name:ident: $form:ty, $doc:literal) => {
        Field {
            name: $key,
            doc: $doc,
            read: |record, node| <$form>::read(node).map(|value| record.$name = value),
            write: |record| <$form>::write(&record.$name),
            schema: <$form>::schema,
        }
    };
}

/// A field that is one case of the message's `kind`.
macro_rules! case {
    ($key:literal, $case:path: $form:ty, $doc:literal) => {
        Field {
            name: $key,
            doc: $doc,
            read: |record, node| <$form>::read(node).map(|value| record.kind = Some($case(value))),
            write: |record| match &record.kind {
                Some($case(value)) => <$form>::write(value),
                _ => None,
            },
            schema: <$form>::schema,
        }
    };
}
use {case, field};

/// The form of a [`Record`]. A field whose value is null is unset.
pub(crate) struct Fields<T>(PhantomData<T>);

impl<T: Record> Form for Fields<T> {
    type Value = T;

    fn read(node: &Node) -> Result<T, Fault> {
        let entries = node.map().ok_or_else(|| node.expected(T::EXAMPLE))?;
        let mut given = vec![None; T::FIELDS.len()];
        let mut chosen = None;
        for entry in entries {
            let key = &*entry.key;
            let refuse = |cause: String| Err(entry.place.fault(cause).within(key));
            let Some(index) = T::FIELDS.iter().position(|field| field.name == key) else {
                return refuse(format!("unknown field; {}", hint::<T>(key)));
            };
            if entry.value.is_null() {
                continue;
            }
            if T::ONE_OF.contains(&key)
                && let Some(other) = chosen.replace(key)
            {
                let choices = T::ONE_OF.join(", ");
                return refuse(format!("cannot go with `{other}`; give only one of {choices}"));
            }
            given[index] = Some(&entry.value);
        }
        let mut record = T::begin(node)?;
        for (field, value) in T::FIELDS.iter().zip(given) {
            if let Some(value) = value {
                (field.read)(&mut record, value).map_err(|fault| fault.within(field.name))?;
            }
        }
        Ok(record)
    }

    fn write(record: &T) -> Option<Value> {
        let members =
            T::FIELDS.iter().filter_map(|field| Some((field.name, (field.write)(record)?)));
        Some(members.collect())
    }

    fn schema(definitions: &mut Definitions) -> Value {
        if !definitions.contains_key(T::NAME) {
            let mut properties = Map::new();
            for field in T::FIELDS {
                let form = (field.schema)(definitions);
                let schema = json!({"description": field.doc, "anyOf": [form, {"type": "null"}]});
                properties.insert(field.name.to_owned(), schema);
            }
            let mut schema =
                json!({"type": "object", "properties": properties, "additionalProperties": false});
            if !T::REQUIRED.is_empty() {
                schema["required"] = json!(T::REQUIRED);
            }
            definitions.insert(T::NAME.to_owned(), schema);
        }
        json!({"$ref": format!("#/definitions/{}", T::NAME)})
    }
}

fn hint<T: Record>(key: &str) -> String {
    match T::ELSEWHERE.iter().find(|(words, _)| words.split(' ').any(|word| word == key)) {
        Some((_, ours)) => format!("did you mean `{ours}`?"),
        None => suggest(key, T::FIELDS.iter().map(|field| field.name)),
    }
}
