//! What a table of fields is made of, and how a mapping is read, checked and written by it.

use std::marker::PhantomData;

use serde_json::{Map, Value, json};

use crate::error::{Fault, Faults, closest, suggest};
use crate::rules::{Checked, Report};
use crate::yaml::{Entry, Node};

/// The schemas of the records that were met so far, by name.
pub(crate) type Definitions = Map<String, Value>;

/// How one kind of value stands in a file.
pub(crate) trait Form {
    type Value;

    /// Fails if nothing of the node can be read. A bad part of it goes to `faults`, and is left unset.
    fn read(node: &Node, faults: &mut Faults) -> Result<Self::Value, Fault>;
    /// `None` for a value that is left out.
    fn write(value: &Self::Value) -> Option<Value>;
    fn schema(definitions: &mut Definitions) -> Value;
}

pub(crate) struct Field<T> {
    pub name: &'static str,
    pub doc: &'static str,
    pub read: fn(&mut T, &Node, &mut Faults) -> Result<(), Fault>,
    /// The rule for the value alone, whether it came from a file or through the API.
    pub check: fn(&T) -> Checked,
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
    /// Fields that others depend on, and so are read before them.
    const FIRST: &[&str] = &[];

    /// Checks each field by the rule in its row. It does not look into the records within.
    fn check_fields(&self, report: &mut Report) {
        for field in Self::FIELDS {
            report.add((field.check)(self));
        }
    }
}

/// A field that has the message's own name: its form, its description, and perhaps a rule. A rule
/// takes the field's name and a reference to its value.
macro_rules! field {
    ($name:ident: $form:ty, $doc:literal, $check:expr) => {
        Field {
            check: |record| $check(stringify!($name), &record.$name),
            ..field!($name: $form, $doc)
        }
    };
    ($name:ident: $form:ty, $doc:literal) => {
        field!(stringify!($name), $name: $form, $doc)
    };
    ($key:expr, $name:ident: $form:ty, $doc:literal) => {
        Field {
            name: $key,
            doc: $doc,
            read: |record, node, faults| <$form>::read(node, faults).map(|value| record.$name = value),
            write: |record| <$form>::write(&record.$name),
            check: |_| Ok(()),
            schema: <$form>::schema,
        }
    };
}

/// A field that is one case of the message's `kind`, or of the `oneof` that is named after `in`.
macro_rules! case {
    ($key:literal, $case:path: $form:ty, $doc:literal) => {
        case!($key in kind, $case: $form, $doc)
    };
    ($key:literal in $oneof:ident, $case:path: $form:ty, $doc:literal) => {
        Field {
            name: $key,
            doc: $doc,
            read: |record, node, faults| {
                <$form>::read(node, faults).map(|value| record.$oneof = Some($case(value)))
            },
            write: |record| match &record.$oneof {
                Some($case(value)) => <$form>::write(value),
                _ => None,
            },
            check: |_| Ok(()),
            schema: <$form>::schema,
        }
    };
}
pub(super) use {case, field};

/// The form of a [`Record`]. A field whose value is null is unset.
pub(crate) struct Fields<T>(PhantomData<T>);

impl<T: Record> Form for Fields<T> {
    type Value = T;

    fn read(node: &Node, faults: &mut Faults) -> Result<T, Fault> {
        let entries = node.map().ok_or_else(|| node.expected(T::EXAMPLE))?;
        let mut given = Vec::with_capacity(entries.len());
        let mut chosen = None;
        for entry in entries {
            let key = &*entry.key;
            match T::FIELDS.iter().position(|field| field.name == key) {
                None if faults.is_full() => break,
                None => faults.push(unknown_field::<T>(entry)),
                Some(_) if entry.value.is_null() => {}
                Some(_) if T::ONE_OF.contains(&key) && *chosen.get_or_insert(key) != key => {
                    let (other, choices) = (chosen.unwrap_or_default(), T::ONE_OF.join(", "));
                    let cause = format!("cannot go with `{other}`; give only one of {choices}");
                    faults.push(entry.location.fault(cause).within(key));
                }
                Some(index) => given.push((!T::FIRST.contains(&key), index, &entry.value)),
            }
        }
        given.sort_by_key(|&(is_later, index, _)| (is_later, index));
        let mut record = T::default();
        for (_, index, value) in given {
            let field = &T::FIELDS[index];
            faults.within(field.name, |faults| (field.read)(&mut record, value, faults));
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

fn unknown_field<T: Record>(entry: &Entry) -> Fault {
    let (key, names) = (&*entry.key, T::FIELDS.iter().map(|field| field.name));
    let elsewhere = T::ELSEWHERE.iter().find(|(words, _)| words.split(' ').any(|word| word == key));
    let (hint, meant) = match elsewhere {
        Some((_, ours)) => (format!("did you mean `{ours}`?"), ours.split(':').next()),
        None => (suggest(key, names.clone()), closest(key, names)),
    };
    Fault { meant, ..entry.location.fault(format!("unknown field; {hint}")).within(key) }
}
