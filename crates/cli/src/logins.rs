//! The sessions that `duely login` has stored, in a file that only their owner can read.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use duely_proto::ServerAddress;
use tempfile::NamedTempFile;

use crate::global::Global;

/// Each secret by its server's URL, so that none goes to another server, or without its TLS.
#[derive(Default)]
pub struct Logins(BTreeMap<String, String>);

fn path() -> Option<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let dir = set("XDG_CONFIG_HOME").or_else(|| Some(set("HOME")?.join(".config")))?;
    Some(dir.join("duely/logins.json"))
}

fn servers(global: &Global) -> Vec<String> {
    let parse = |text: &String| ServerAddress::parse(text.trim(), global.tls_ca.is_some()).ok();
    global.server.iter().filter_map(parse).map(|server| server.url().to_lowercase()).collect()
}

impl Logins {
    pub fn read() -> Result<Logins> {
        let Some(path) = path() else { return Ok(Logins::default()) };
        let unusable = || format!("cannot read {}; delete it, and log in again", path.display());
        match std::fs::read(&path).map_err(|cause| (cause.kind(), cause)) {
            Ok(bytes) => Ok(Logins(serde_json::from_slice(&bytes).with_context(unusable)?)),
            // A program that runs as another user often keeps the first one's HOME.
            Err((
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied,
                _,
            )) => Ok(Logins::default()),
            Err((_, cause)) => Err(cause).with_context(unusable),
        }
    }

    /// The one that is stored for every server of `--server`.
    pub fn secret(&self, global: &Global) -> Option<String> {
        let servers = servers(global);
        let secret = self.0.get(servers.first()?)?;
        servers.iter().all(|server| self.0.get(server) == Some(secret)).then(|| secret.clone())
    }

    /// Gives the file's path.
    pub fn store(mut self, global: &Global, secret: &str) -> Result<PathBuf> {
        self.0.extend(servers(global).into_iter().map(|server| (server, secret.into())));
        self.write()
    }

    pub fn forget(mut self, secret: &str) -> Result<PathBuf> {
        self.0.retain(|_, stored| stored != secret);
        self.write()
    }

    fn write(&self) -> Result<PathBuf> {
        let path = path().context("set HOME or XDG_CONFIG_HOME, for the session to be stored")?;
        let write = || -> Result<()> {
            let dir = path.parent().unwrap_or(&path);
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            // Only its owner can read a temporary file.
            let mut draft = NamedTempFile::new_in(dir)?;
            writeln!(draft, "{}", serde_json::to_string_pretty(&self.0)?)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
