//! The keys that webhooks are signed with.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use duely_proto::v1::{Webhook, WebhookScheme};

use crate::secret_files;

/// The keys that a call may be signed with, one for each line of the file. There is at least one.
///
/// It blocks. An error is for any viewer of the namespace, and holds nothing of the file.
pub(super) fn keys(
    dir: Option<&Path>,
    namespace: &str,
    webhook: &Webhook,
) -> Result<Vec<Vec<u8>>, String> {
    let name = webhook.secret.as_str();
    let key = |line: String| match webhook.scheme() {
        WebhookScheme::Standard => decode(line.trim()),
        _ => Some(line.into_bytes()),
    };
    let keys =
        secret_files::lines(dir, namespace, name)?.into_iter().map(key).collect::<Option<_>>();
    keys.ok_or_else(|| {
        secret_files::fault(namespace, name, "has a line that is not whsec_ and base64")
    })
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
