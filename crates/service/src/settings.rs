//! Gives every flag a `DUELY_*` variable and a key in a config file.
//!
//! A flag beats a variable, which beats the file. The file's values become extra arguments, so
//! they pass the very checks that flags do.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, value_parser};
use toml::Value;

const CONFIG: &str = "config";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Parses the process's arguments. Wrong usage exits with 2.
pub fn parse<T: Parser>() -> T {
    try_parse_from(None, std::env::args_os()).unwrap_or_else(|error| error.exit())
}

/// Like [`parse`], for a program of which only this subcommand gets variables and `--config`.
pub fn parse_in<T: Parser>(subcommand: &str) -> T {
    try_parse_from(Some(subcommand), std::env::args_os()).unwrap_or_else(|error| error.exit())
}

/// Like [`parse_in`], for several such subcommands.
pub fn parse_in_any<T: Parser>(subcommands: &[&str]) -> T {
    // With no flag for help, a request for it does not hide which subcommand it is about.
    let lenient = T::command().ignore_errors(true).disable_help_flag(true);
    let given = lenient.try_get_matches().unwrap_or_default();
    // `help NAME` gives no matches either.
    let last = std::env::args_os().last().and_then(|word| word.into_string().ok());
    let named = given.subcommand_name().or(last.as_deref());
    parse_in(named.filter(|name| subcommands.contains(name)).unwrap_or(subcommands[0]))
}

/// What [`parse`] and [`parse_in`] do, with given arguments and without exiting.
pub fn try_parse_from<T: Parser>(
    subcommand: Option<&str>,
    args: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<T, clap::Error> {
    let mut args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let mut command = match subcommand {
        None => with_variables(T::command()),
        Some(name) => T::command().mut_subcommand(name, with_variables),
    };

    let mut lenient = command.clone().ignore_errors(true);
    let given = lenient.try_get_matches_from_mut(&args).unwrap_or_default();
    let scope = match subcommand {
        None => Some((&lenient, &given)),
        // A request for help gives empty matches, which panic in a debug build if asked by name.
        Some(name) if given.subcommand_name() != Some(name) => None,
        Some(name) => lenient.find_subcommand(name).zip(given.subcommand_matches(name)),
    };
    let mut from_file = None;
    if let Some((flags, given)) = scope
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>(CONFIG)
    {
        let extra = file_arguments(path, flags, given).map_err(|cause| in_file(path, &cause))?;
        let end = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
        args.splice(end..end, extra.iter().map(OsString::from));
        from_file = Some((path, extra));
    }

    let mut matches = command.try_get_matches_from_mut(args).map_err(|error| match &from_file {
        Some((path, extra)) if blames(&error, extra) => {
            let text = error.to_string();
            in_file(path, text.trim_start_matches("error: ").trim_end())
        }
        _ => error,
    })?;
    T::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut command))
}

fn with_variables(command: Command) -> Command {
    let config = Arg::new(CONFIG)
        .long(CONFIG)
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help_heading(None)
        .help("TOML file with a key for any flag, such as log-level = \"debug\"");
    command.arg(config).mut_args(|arg| {
        let Some(long) = arg.get_long().filter(|_| is_setting(&arg)) else { return arg };
        let variable = match arg.get_env() {
            Some(name) => name.to_owned(),
            None => format!("DUELY_{}", long.to_uppercase().replace('-', "_")).into(),
        };
        // Compose files and charts set a variable to nothing when they mean to leave it unset.
        let arg = match std::env::var_os(&variable) {
            Some(value) if value.is_empty() => arg.env(None),
            _ => arg.env(variable).hide_env_values(true),
        };
        match arg.get_action() {
            ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
            _ => arg,
        }
    })
}

fn is_setting(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Set | ArgAction::Append | ArgAction::SetTrue)
}

/// The arguments that stand for the file's keys, less those that a flag or a variable has set.
fn file_arguments(path: &Path, flags: &Command, given: &ArgMatches) -> Result<Vec<String>, String> {
    let settings = || {
        let all = flags.get_arguments().filter(|arg| is_setting(arg) && arg.get_id() != CONFIG);
        all.filter_map(|arg| Some((arg.get_long()?, arg)))
    };
    let mut arguments = Vec::new();
    for (key, value) in read_table(path)? {
        let long = key.to_lowercase().replace('_', "-");
        let Some((_, arg)) = settings().find(|(name, _)| *name == long) else {
            let near = settings().map(|(name, _)| (strsim::jaro(name, &long), name));
            return Err(match near.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((0.75.., name)) => format!("unknown key `{key}`; did you mean `{name}`?"),
                _ => format!("unknown key `{key}`; the keys are the flags that --help lists"),
            });
        };
        let source = given.value_source(arg.get_id().as_str());
        if matches!(source, Some(ValueSource::CommandLine | ValueSource::EnvVariable)) {
            continue;
        }
        match (arg.get_action(), value) {
            (ArgAction::SetTrue, Value::Boolean(true)) => arguments.push(format!("--{long}")),
            (ArgAction::SetTrue, Value::Boolean(false)) => {}
            (ArgAction::SetTrue, _) => return Err(format!("{key}: expected true or false")),
            (ArgAction::Append, Value::Array(values)) => {
                for value in &values {
                    arguments.push(format!("--{long}={}", scalar(&key, value)?));
                }
            }
            (ArgAction::Append, Value::Table(pairs)) => {
                for (name, value) in &pairs {
                    arguments.push(format!("--{long}={name}={}", scalar(&key, value)?));
                }
            }
            (_, value) => arguments.push(format!("--{long}={}", scalar(&key, &value)?)),
        }
    }
    Ok(arguments)
}

fn scalar(key: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Table(_) => {
            Err(format!("{key}: expected one value, and found a whole {}", value.type_str()))
        }
        other => Ok(other.to_string()),
    }
}

fn read_table(path: &Path) -> Result<toml::Table, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read it: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is over the limit of 1 MiB".into());
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    let text = text.ok_or("it is neither UTF-8 nor UTF-16")?;
    // The parser's own report quotes the line, which may hold a password.
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(before).filter(|byte| *byte == b'\n').count();
        format!("line {line}: {}", error.message())
    })
}

/// Whether the flag that the error names is among these arguments.
fn blames(error: &clap::Error, arguments: &[String]) -> bool {
    let Some(named) = error.get(ContextKind::InvalidArg).map(ToString::to_string) else {
        return false;
    };
    arguments.iter().any(|argument| argument.split('=').next() == named.split(' ').next())
}

fn in_file(path: &Path, cause: &str) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{}: {cause}\n", path.display()))
}
