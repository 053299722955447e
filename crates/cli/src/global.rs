//! The flags that all commands take.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The masters to talk to; any one will do
    #[arg(long, global = true, env = "DUELY_SERVER", value_name = "ADDR,..")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:7420")]
    pub server: Vec<String>,
    /// A token's secret, for a cluster that asks for one
    #[arg(long, global = true, env = "DUELY_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// File with that secret, which is read for each request; it goes before DUELY_TOKEN
    #[arg(long, global = true, env = "DUELY_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<OsString>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, global = true, env = "DUELY_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The namespace to work in [default: default]
    #[arg(short, long, global = true, env = "DUELY_NAMESPACE")]
    pub namespace: Option<String>,
    /// The form of the output
    #[arg(short, long, global = true, env = "DUELY_OUTPUT", value_name = "FORM")]
    #[arg(default_value = "table", ignore_case = true)]
    pub output: Format,
}

impl Global {
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref().filter(|token| !token.trim().is_empty())
    }

    /// `--token` on the command line goes before the file.
    pub fn token_file(&self) -> Option<&Path> {
        let inherited = std::env::var("DUELY_TOKEN").ok();
        let is_overruled = self.token().is_some() && self.token != inherited;
        self.token_file.as_ref().filter(|path| !path.is_empty() && !is_overruled).map(Path::new)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}
