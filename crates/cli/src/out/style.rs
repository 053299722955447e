//! Colour, which is used on a terminal only, and not with `NO_COLOR`.

use std::io::IsTerminal;
use std::sync::LazyLock;

use clap::builder::styling::{AnsiColor, Style};

use super::text::neutral_lines;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();
pub const CALM: Style = AnsiColor::Blue.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

fn has_colour(stream: impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn paint_if(colour: bool, style: Style, text: &str) -> String {
    if colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

/// Styles text for standard output.
pub fn paint(style: Style, text: &str) -> String {
    static COLOUR: LazyLock<bool> = LazyLock::new(|| has_colour(std::io::stdout()));
    paint_if(*COLOUR, style, text)
}

pub fn paint_stderr(style: Style, text: &str) -> String {
    paint_if(has_colour(std::io::stderr()), style, text)
}

/// The colour of a state, a health level or a change.
pub fn of_word(word: &str) -> Style {
    match word {
        "succeeded" | "ok" | "ready" | "active" | "created" | "joined" | "started" => GOOD,
        "running" | "queued" | "updated" => BUSY,
        "waiting" => CALM,
        "failed" | "error" | "timed_out" | "rejected" | "lost" | "stalled" | "silent"
        | "broken" | "refused" => BAD,
        "missed" | "warning" | "self-paused" | "interrupted" | "draining" | "starved"
        | "paused" | "deleted" => WARN,
        "cancelled" | "skipped" | "suspended" | "unchanged" | "finished" | "filtered" => DIM,
        _ => PLAIN,
    }
}

/// A unified diff, indented and coloured.
pub fn diff(diff: &str) -> String {
    let line = |line: &str| {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            _ => DIM,
        };
        format!("    {}\n", paint(style, line))
    };
    neutral_lines(diff).lines().map(line).collect()
}
