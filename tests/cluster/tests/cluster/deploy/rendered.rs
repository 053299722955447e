//! The chart's objects, read without an API server.

use serde_json::Value;

use super::{list, render, tool};

pub struct Rendered(pub Vec<Value>);

impl Rendered {
    pub fn with(values: Value) -> Rendered {
        let unchanged = ["patch", "--local", "--type=merge", "-p={}", "-f=-", "-o=json"];
        let json = tool("kubectl", &unchanged, &render(&values).ok()).ok();
        let objects = serde_json::Deserializer::from_str(&json).into_iter();
        Rendered(objects.map(Result::unwrap).collect())
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    /// The template of a Deployment's pods.
    #[track_caller]
    pub fn pod(&self, name: &str) -> &Value {
        &self.get("Deployment", name)["spec"]["template"]
    }

    /// A variable of a Deployment's container, as its value or as where that comes from.
    #[track_caller]
    pub fn variable(&self, deployment: &str, name: &str) -> Option<&Value> {
        let env = list(&self.pod(deployment)["spec"]["containers"][0]["env"]);
        let found = env.iter().find(|variable| variable["name"] == name)?;
        found.get("value").or(found.get("valueFrom"))
    }

    /// One of a ScaledObject's triggers, or null.
    #[track_caller]
    pub fn trigger(&self, name: &str, kind: &str) -> &Value {
        let triggers = list(&self.get("ScaledObject", name)["spec"]["triggers"]);
        triggers.iter().find(|trigger| trigger["type"] == kind).unwrap_or(&Value::Null)
    }
}
