//! Webhooks' secrets. Each is the file `NAMESPACE/NAME` in one directory, and is read at every use.

use std::io::Read;
use std::path::{Component, Path};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use duely_proto::v1::{Webhook, WebhookScheme};

const MOST_BYTES: usize = 4_096;

/// The keys that a call may be signed with, one for each line of the file. There is at least one.
///
/// It blocks. An error is for any viewer of the namespace, and holds nothing of the file.
pub(super) fn keys(
    dir: Option<&Path>,
    namespace: &str,
    webhook: &Webhook,
) -> Result<Vec<Vec<u8>>, String> {
    let name = webhook.secret.as_str();
    let dir = dir.ok_or("the leader was started without --webhook-secrets")?;
    if !is_file_name(namespace) || !is_file_name(name) {
        return Err(format!("{name:?} cannot be the name of a secret's file"));
    }
    let fault =
        |cause: &str| format!("{namespace}/{name} in the leader's --webhook-secrets {cause}");
    let text = read(&dir.join(namespace).join(name))
        .map_err(|error| fault(&format!("cannot be read: {error}")))?;
    if text.len() > MOST_BYTES {
        return Err(fault(&format!("is over the limit of {MOST_BYTES} bytes")));
    }
    let mut keys = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines().filter(|it| !it.trim().is_empty()) {
        let key = match webhook.scheme() {
            WebhookScheme::Standard => decode(line.trim()),
            _ => Some(line.as_bytes().to_vec()),
        };
        keys.push(key.ok_or_else(|| fault("has a line that is not whsec_ and base64"))?);
    }
    if keys.is_empty() { Err(fault("is empty")) } else { Ok(keys) }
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

fn decode(secret: &str) -> Option<Vec<u8>> {
    let encoded = secret.strip_prefix("whsec_").unwrap_or(secret);
    STANDARD_PAD_INDIFFERENT.decode(encoded).ok().filter(|key| !key.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys_of(scheme: WebhookScheme, name: &str, content: &str) -> Result<Vec<Vec<u8>>, String> {
        let dir = tempfile::tempdir().unwrap();
        for namespace in ["shop", "bank"] {
            std::fs::create_dir(dir.path().join(namespace)).unwrap();
            std::fs::write(dir.path().join(namespace).join(namespace), content).unwrap();
        }
        keys(Some(dir.path()), "shop", &Webhook { scheme: scheme.into(), secret: name.into() })
    }

    #[test]
    fn each_line_is_a_key_as_its_scheme_writes_it() {
        let github = keys_of(WebhookScheme::Github, "shop", "\u{feff}old one\r\n\nnew\n");
        assert_eq!(github, Ok(vec![b"old one".to_vec(), b"new".to_vec()]));
        let standard = keys_of(WebhookScheme::Standard, "shop", " whsec_YWI= \nYWI");
        assert_eq!(standard, Ok(vec![b"ab".to_vec(); 2]));
    }

    #[test]
    fn a_secret_is_only_the_namespaces_own_and_never_empty() {
        let long = "hunter2".repeat(1_000);
        for (name, content, cause) in [
            ("bank", "YWI=", "cannot be read"),
            ("../bank/bank", "YWI=", "cannot be the name"),
            ("shop/", "YWI=", "cannot be the name"),
            ("", "YWI=", "cannot be the name"),
            ("shop", " \n", "is empty"),
            ("shop", "whsec_", "not whsec_ and base64"),
            ("shop", "hunter2!", "not whsec_ and base64"),
            ("shop", long.as_str(), "over the limit"),
        ] {
            let error = keys_of(WebhookScheme::Standard, name, content).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{name}: {error}");
        }
    }
}
