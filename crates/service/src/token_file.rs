//! A token in a file that may change while the program runs.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

const MOST_BYTES: u64 = 8 * 1024;

/// The text of a file with a secret in it, without a byte-order mark or space around it.
pub fn read_secret(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_BYTES).read_to_end(&mut bytes)?;
    // A secret is ASCII, so in UTF-16, as PowerShell writes it, every other byte is zero.
    if let [0xFF, 0xFE, rest @ ..] | [0xFE, 0xFF, rest @ ..] = &bytes[..] {
        bytes = rest.iter().copied().filter(|byte| *byte != 0).collect();
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().into())
}

/// The file of `--token-file`.
pub struct TokenFile {
    path: PathBuf,
    /// The last good token, and whether the file has been unusable since.
    last: Mutex<(String, bool)>,
}

impl TokenFile {
    /// Fails unless the file holds a token now.
    pub fn open(path: &Path) -> Result<TokenFile, String> {
        Ok(TokenFile { path: path.into(), last: Mutex::new((read_token(path)?, false)) })
    }

    /// Reads the file again. While it is missing or half written, the last token stands.
    pub fn token(&self) -> String {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        match read_token(&self.path) {
            Ok(token) => *last = (token, false),
            Err(_) if last.1 => {}
            Err(cause) => {
                tracing::warn!("{cause}; the last token stays in use");
                last.1 = true;
            }
        }
        last.0.clone()
    }
}

fn read_token(path: &Path) -> Result<String, String> {
    let wrong = |cause: &str| format!("--token-file {}: {cause}", path.display());
    match read_secret(path).map_err(|cause| wrong(&cause.to_string()))? {
        token if token.is_empty() => Err(wrong("it is empty")),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token),
        _ => Err(wrong("the token must be one line of ASCII, without spaces")),
    }
}
