//! Writing to standard output and standard error, and asking at the terminal.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result, bail};

use super::{style, text};

/// The reader of standard output has gone, as `head` does. The command ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn note(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Says on standard error that something was accepted, but may not do what was meant.
pub fn warning(text: impl Display) {
    let text = text::neutral(&text.to_string());
    note(format_args!("{} {text}", style::paint_stderr(style::WARN, "warning:")));
}

/// Succeeds only if someone at a terminal answers yes.
pub fn confirm(question: &str) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        bail!("{question} There is no terminal to ask on, so nothing was changed: add --yes");
    }
    write!(std::io::stderr(), "{} [y/N] ", text::neutral(question))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("nothing was changed"),
    }
}
