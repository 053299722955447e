//! A process's command line and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use duely_proto::v1::action::Kind;
use duely_proto::wire::Phase;

use super::files::{self, Files};
use super::tag::{self, Tag};
use crate::attempt::{Attempt, variables};
use crate::{Failure, Settings};

pub(super) const SHELL: &str = "/bin/sh";
pub(super) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What every process inherits from the worker.
const HARMLESS: [&str; 10] =
    ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_*", "TZ", "TMPDIR", "HOSTNAME"];
/// Linux takes 128 KiB in one argument. A longer script goes in a file.
const LONGEST_ARGUMENT: usize = 100_000;

pub(super) struct Environment {
    inherited: BTreeMap<OsString, OsString>,
}

impl Environment {
    pub fn new(
        settings: &Settings,
        own: impl Iterator<Item = (OsString, OsString)>,
    ) -> Environment {
        let passes = |name: &str| {
            // The worker's settings and secrets pass only when they are asked for by name.
            let private = name.starts_with("DUELY_") || settings.secrets.iter().any(|s| s == name);
            let mut patterns = settings.pass_env.iter().map(String::as_str).chain(HARMLESS);
            patterns.any(|pattern| match pattern.strip_suffix('*') {
                Some(prefix) => !private && name.starts_with(prefix),
                None => name == pattern,
            })
        };
        let mut inherited: BTreeMap<_, _> =
            own.filter(|(name, _)| name.to_str().is_some_and(passes)).collect();
        inherited.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        Environment { inherited }
    }

    pub fn command(&self, attempt: &Attempt, files: &Files, tag: Tag) -> Result<Command, Failure> {
        let action =
            attempt.grant.action.as_ref().ok_or_else(|| Failure::permanent("no action"))?;
        let workdir = &self.expand_home(&action.workdir);
        let mut command = match &action.kind {
            Some(Kind::Shell(script)) => {
                let (mut command, script) = (Command::new(SHELL), &tag.in_script(script));
                if script.len() > LONGEST_ARGUMENT {
                    command.arg(files.write(files::SCRIPT, script)?);
                } else {
                    command.args(["-c", "--", script]);
                }
                command
            }
            Some(Kind::Exec(exec)) if let [program, arguments @ ..] = &exec.argv[..] => {
                let path = action.env.get("PATH").map(OsStr::new);
                let path = path.unwrap_or(&self.inherited[OsStr::new("PATH")]);
                let mut command = Command::new(find(program, path, workdir)?);
                std::os::unix::process::CommandExt::arg0(&mut command, program).args(arguments);
                command
            }
            _ => return Err(Failure::permanent("`exec` names no program")),
        };
        if !action.workdir.is_empty() {
            if !workdir.is_dir() {
                return Err(Failure::new(format!(
                    "the workdir {} is no directory",
                    workdir.display()
                )));
            }
            command.current_dir(workdir);
        }
        command.env_clear().envs(&self.inherited).envs(&action.env).envs(attempt.secrets().iter());
        describe(&mut command, attempt, files);
        command.env(tag::VARIABLE, tag.to_string());
        Ok(command)
    }

    /// A leading `~` is the worker's home, where an imported crontab's commands expect to start.
    fn expand_home(&self, workdir: &str) -> PathBuf {
        let home = self.inherited.get(OsStr::new("HOME")).map_or(Path::new("."), Path::new);
        Path::new(workdir).strip_prefix("~").map_or_else(|_| workdir.into(), |rest| home.join(rest))
    }
}

/// Looks the program up here, because leaving that to `Command` makes it fork.
fn find(program: &str, path: &OsStr, workdir: &Path) -> Result<PathBuf, Failure> {
    if program.contains('/') {
        return Ok(program.into());
    }
    let runs = |file: &PathBuf| {
        let found = workdir.join(file).metadata();
        found.is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let mut files = std::env::split_paths(path).map(|dir| Path::new(".").join(dir).join(program));
    files
        .find(runs)
        .ok_or_else(|| Failure::new(format!("cannot start {program}: it is not in PATH")))
}

fn describe(command: &mut Command, attempt: &Attempt, files: &Files) {
    let grant = &attempt.grant;
    command
        .envs(variables(attempt))
        .env("DUELY_INPUT_FILE", files.path(files::INPUT))
        .env("DUELY_RESULT_FILE", files.path(files::RESULT))
        .env("DUELY_PROGRESS_FILE", files.path(files::PROGRESS))
        .env("DUELY_CHECKPOINT_FILE", files.path(files::CHECKPOINT))
        .env("DUELY_STOP_FILE", files.path(files::STOP));
    if grant.phase() == Phase::Split {
        command.env("DUELY_ITEMS_FILE", files.path(files::ITEMS));
    }
    if grant.state.is_some() {
        command.env("DUELY_STATE_FILE", files.path(files::STATE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inherited(pass_env: &[&str]) -> Vec<String> {
        let settings = Settings {
            pass_env: pass_env.iter().map(|name| name.to_string()).collect(),
            secrets: vec!["APP_KEY".into()],
            ..Settings::default()
        };
        let own = ["APP_KEY", "APP_MODE", "DUELY_SERVER", "DUELY_TOKEN", "HOME", "LC_ALL", "OTHER"];
        let environment =
            Environment::new(&settings, own.iter().map(|name| (name.into(), "1".into())));
        environment.inherited.into_keys().map(|name| name.into_string().unwrap()).collect()
    }

    #[test]
    fn a_tilde_in_the_workdir_is_the_workers_home() {
        let own = [("HOME".into(), "/home/ops".into())];
        let environment = Environment::new(&Settings::default(), own.into_iter());
        for (given, meant) in [("~", "/home/ops"), ("~/a", "/home/ops/a"), ("~a", "~a"), ("", "")] {
            assert_eq!(environment.expand_home(given), Path::new(meant));
        }
    }

    #[test]
    fn only_harmless_and_named_variables_pass() {
        assert_eq!(inherited(&[]), ["HOME", "LC_ALL", "PATH"]);
        let named = inherited(&["APP_*", "DUELY_SERVER"]);
        assert_eq!(named, ["APP_MODE", "DUELY_SERVER", "HOME", "LC_ALL", "PATH"]);
        assert_eq!(inherited(&["*"]), ["APP_MODE", "HOME", "LC_ALL", "OTHER", "PATH"]);
    }
}
