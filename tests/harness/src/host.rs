//! Where a program runs.

use std::path::PathBuf;
use std::process::Command;

/// An address, and the network namespace that has it. The default is this machine's loopback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// Its IP address.
    pub address: String,
    /// The namespace's file, unless it is this process's own.
    pub namespace: Option<PathBuf>,
}

impl Default for Host {
    fn default() -> Self {
        Self { address: "127.0.0.1".into(), namespace: None }
    }
}

impl Host {
    /// The same command, to run on this host.
    pub fn enter(&self, command: Command) -> Command {
        let Some(namespace) = &self.namespace else { return command };
        let mut outer = Command::new("nsenter");
        outer.arg(format!("--net={}", namespace.display()));
        outer.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => outer.env(name, value),
                None => outer.env_remove(name),
            };
        }
        if let Some(dir) = command.get_current_dir() {
            outer.current_dir(dir);
        }
        outer
    }
}

/// The host of a service's node, of those that its options name.
pub(crate) fn nth(hosts: &[Host], index: usize) -> Host {
    hosts.get(index).cloned().unwrap_or_default()
}
