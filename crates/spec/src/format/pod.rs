//! The fields of `run.pod`.

use duely_proto::v1::Pod;
use serde_json::{Value, json};

use super::record::{Definitions, Field, Fields, Form, Record, field};
use super::values::{Exact, List, Text};
use crate::error::{Fault, Faults};
use crate::yaml::{Entry, Kind, Node, typed};

/// A template's own keys, which may stand directly in `pod`.
pub(crate) const INLINE: [&str; 2] = ["metadata", "spec"];
/// The fields that a template says in its own way.
pub(crate) const WITH_IMAGE: [&str; 5] =
    ["image", "command", "args", "resources", "service_account"];

impl Record for Pod {
    const NAME: &str = "pod";
    const EXAMPLE: &str = "a mapping such as {image: \"alpine:3\", command: [date]}";
    const ONE_OF: &[&str] = &["image", "template"];
    const ELSEWHERE: &[(&str, &str)] = &[
        ("serviceAccountName serviceAccount", "service_account"),
        ("containers volumes nodeSelector tolerations", "template: {spec: ...}"),
        ("env", "run.env"),
        ("workdir workingDir", "run.workdir"),
    ];
    const FIELDS: &[Field<Self>] = &[
        field!(namespace: Text, "A Kubernetes namespace. Default: the worker's first."),
        field!(image: Text, "The image of the pod's one container."),
        field!(command: List<Exact>, "With `image`: replaces its entry point."),
        field!(args: List<Exact>, "With `image`: the command's arguments."),
        field!(resources: Object, "With `image`: the container's `requests` and `limits`."),
        field!(service_account: Text, "With `image`: the pod's service account."),
        field!(template: Object, "A whole pod template. Its first container is the task's."),
    ];
}

/// A part of a Kubernetes manifest, which is stored as JSON text.
struct Object;

impl Form for Object {
    type Value = String;

    fn read(node: &Node, _: &mut Faults) -> Result<String, Fault> {
        node.map().ok_or_else(|| node.expected("a mapping, as in a Kubernetes manifest"))?;
        Ok(typed(node).to_string())
    }

    fn write(text: &String) -> Option<Value> {
        serde_json::from_str(text).ok().or_else(|| Text::write(text))
    }

    fn schema(_: &mut Definitions) -> Value {
        json!({"type": "object"})
    }
}

/// A pod, whose template may be written without `template:`.
pub(super) struct PodOrTemplate;

impl Form for PodOrTemplate {
    type Value = Box<Pod>;

    fn read(node: &Node, faults: &mut Faults) -> Result<Box<Pod>, Fault> {
        let entries = node.map().ok_or_else(|| node.expected(Pod::EXAMPLE))?.iter().cloned();
        let (mut inline, mut own): (Vec<_>, Vec<_>) =
            entries.partition(|it| INLINE.contains(&&*it.key));
        inline.retain(|entry| !entry.value.is_null());
        if let Some(Entry { key, location, .. }) = inline.first().cloned() {
            if let Some(other) = Pod::ONE_OF.iter().find(|other| node.get(other).is_some()) {
                let cause = format!("begins a template, so it cannot go with `{other}`");
                return Err(location.fault(cause).within(&key));
            }
            let value = Node { location, kind: Kind::Map(inline.into()) };
            own.push(Entry { key: "template".into(), location, value });
        }
        Fields::read(&Node { kind: Kind::Map(own.into()), ..*node }, faults).map(Box::new)
    }

    fn write(pod: &Box<Pod>) -> Option<Value> {
        Fields::<Pod>::write(pod)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let reference = Fields::<Pod>::schema(definitions);
        for key in INLINE {
            let doc = format!("Short for `template.{key}`.");
            definitions[Pod::NAME]["properties"][key] =
                json!({"description": doc, "anyOf": [{"type": "object"}, {"type": "null"}]});
        }
        reference
    }
}
