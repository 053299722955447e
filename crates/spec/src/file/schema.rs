//! The JSON Schema of job files.

use duely_proto::v1::{Calendar, JobSpec};
use serde_json::{Value, json};

use crate::format::{Definitions, Fields, Form, Record};

/// The JSON Schema of a job file's document, as text. It knows the fields and their forms; the
/// rules between fields are [`validate`](crate::validate)'s.
pub fn json_schema() -> String {
    let mut definitions = Definitions::new();
    let job = Fields::<JobSpec>::schema(&mut definitions);
    let calendar = Fields::<Calendar>::schema(&mut definitions);
    let extras = json!({"^x-": true, "^\\$schema$": true});
    definitions[JobSpec::NAME]["patternProperties"] = extras.clone();
    // Defaults are a job's fields but its name.
    let fields = JobSpec::FIELDS.iter().filter(|field| field.name != "name").map(|field| {
        (field.name, json!({"$ref": format!("#/definitions/job/properties/{}", field.name)}))
    });
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Duely job file",
        "anyOf": [
            job,
            {"type": "array", "items": job},
            {
                "type": "object",
                "properties": {
                    "defaults": {
                        "description": "Fields for each job of this document that does not set them.",
                        "type": "object",
                        "properties": fields.collect::<Value>(),
                        "additionalProperties": false,
                    },
                    "calendars": {"type": "array", "items": calendar},
                    "jobs": {"type": "array", "items": job},
                },
                "patternProperties": extras,
                "additionalProperties": false,
            },
            {"type": "null"},
        ],
        "definitions": definitions,
    });
    format!("{schema:#}\n")
}
