//! The files of `--webhook-secrets`. Each is `NAMESPACE/NAME` there, and is read at every use.

use std::io::Read;
use std::path::{Component, Path};

const MOST_BYTES: usize = 4_096;

/// What is wrong with a secret's file, for any viewer of the namespace.
pub(crate) fn fault(namespace: &str, name: &str, cause: &str) -> String {
    format!("{namespace}/{name} in the leader's --webhook-secrets {cause}")
}

/// The file's lines that are not blank. There is at least one.
///
/// It blocks. An error holds nothing of the file.
pub(crate) fn lines(
    dir: Option<&Path>,
    namespace: &str,
    name: &str,
) -> Result<Vec<String>, String> {
    let dir = dir.ok_or("the leader was started without --webhook-secrets")?;
    if !is_file_name(namespace) || !is_file_name(name) {
        return Err(format!("{name:?} cannot be the name of a secret's file"));
    }
    let fault = |cause: &str| fault(namespace, name, cause);
    let text = read(&dir.join(namespace).join(name))
        .map_err(|error| fault(&format!("cannot be read: {error}")))?;
    if text.len() > MOST_BYTES {
        return Err(fault(&format!("is over the limit of {MOST_BYTES} bytes")));
    }
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|it| !it.trim().is_empty());
    let lines = Vec::from_iter(lines.map(String::from));
    if lines.is_empty() { Err(fault("is empty")) } else { Ok(lines) }
}

/// Whether it names one entry of a directory, and no hidden one.
fn is_file_name(name: &str) -> bool {
    let first = Path::new(name).components().next();
    !name.starts_with('.') && matches!(first, Some(Component::Normal(part)) if part == name)
}

fn read(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(MOST_BYTES as u64 + 1).read_to_string(&mut text)?;
    Ok(text)
}
