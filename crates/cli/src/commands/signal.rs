//! `signal`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use duely_proto::{limits, v1};

use crate::context::Context;
use crate::out::text::neutral;
use crate::{files, values};

#[derive(clap::Args)]
#[command(override_usage = "duely signal [OPTIONS] <RUN> <NAME>\n       \
                            duely signal [OPTIONS] --job <JOB> --key <KEY> <NAME>")]
pub struct Signal {
    /// A run's id, such as r-42. With --job and --key, give only the signal's name
    #[arg(value_name = "RUN")]
    first: String,
    /// The name that a step waits for
    #[arg(required_unless_present_any = ["job", "key"], conflicts_with_all = ["job", "key"])]
    name: Option<String>,
    /// With --key: the run's job
    #[arg(long, requires = "key")]
    job: Option<String>,
    /// With --job: the key that the run was submitted with
    #[arg(long, requires = "job")]
    key: Option<String>,
    /// What the step gets as its result
    #[arg(long, value_name = "JSON", value_parser = values::json, allow_negative_numbers = true)]
    data: Option<String>,
    /// The same, from a file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    data_file: Option<PathBuf>,
    /// An idempotency key: a run takes only the first signal with this id
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
}

impl Signal {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let (run, name) = match self.name {
            Some(name) => (self.first, name),
            None => (String::new(), self.first),
        };
        let read = |path: PathBuf| values::json(&files::read_text(&path, limits::BODY)?);
        let from_file = self.data_file.map(read).transpose().context("--data-file")?;
        let signal = v1::Signal {
            run,
            job: self.job.unwrap_or_default(),
            key: self.key.unwrap_or_default(),
            name: name.clone(),
            data: self.data.or(from_file).unwrap_or_default(),
            // With an id, the client can send it again when an answer is lost.
            id: self.id.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>())),
        };
        let request = v1::SendSignalRequest { signal: Some(signal), ..Default::default() };
        let answer = cx.api().send_signal(request).await?;
        cx.print(&answer, || match answer.duplicate {
            true => format!("Run {} has had this signal already.\n", answer.run),
            false => format!("Signal {} is sent to run {}.\n", neutral(&name), answer.run),
        })
    }
}
