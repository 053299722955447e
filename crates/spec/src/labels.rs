//! What a job's labels may be.

use std::collections::BTreeMap;

use duely_proto::limits;

use crate::Invalid;
use crate::error::clip;
use crate::rules::require;

const LONGEST_KEY: usize = 63;

/// Checks a job's labels, or those that a filter asks for; `field` becomes the refusal's field.
pub fn validate_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<(), Invalid> {
    let (count, most) = (labels.len(), limits::LABELS);
    require!(count <= most, field, "there are {count}, and the limit is {most}");
    for (key, value) in labels {
        validate_label_key(field, key)?;
        let (field, most) = (&format!("{field}.{key}"), limits::NAME);
        require!(!value.trim().is_empty(), field, "needs a value");
        require!(value.len() <= most, field, "has {} bytes, and the limit is {most}", value.len());
        require!(!value.contains(char::is_control), field, "must be one line of plain text");
    }
    Ok(())
}

/// Kubernetes' keys, such as `app.kubernetes.io/name`, are valid.
pub fn validate_label_key(field: &str, key: &str) -> Result<(), Invalid> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
    require!(
        (1..=LONGEST_KEY).contains(&key.len()) && key.chars().all(is_allowed),
        field,
        "the key {:?} must be 1 to {LONGEST_KEY} ASCII letters, digits, `-`, `_`, `.` and `/`",
        clip(key)
    );
    Ok(())
}
