use std::time::Duration;

use clap::Parser;
use duely_service::{parse_duration, try_parse_from};

#[derive(Debug, Parser, PartialEq)]
struct Flags {
    #[arg(long, required = true, value_delimiter = ',')]
    brokers: Vec<String>,
    #[arg(long, default_value = "1s", value_parser = parse_duration)]
    drain_timeout: Duration,
    #[arg(long)]
    allow_shell: bool,
    /// Cargo sets this variable for every test.
    #[arg(long, env = "CARGO_PKG_NAME")]
    package: String,
}

#[derive(Debug, Parser)]
enum Program {
    Dev(Flags),
    Status,
}

fn parse<T: Parser>(subcommand: Option<&str>, file: &[u8], flags: &[&str]) -> Result<T, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("duely.toml");
    std::fs::write(&path, file).unwrap();
    let args = ["x"].into_iter().chain(subcommand).chain(["--config", path.to_str().unwrap()]);
    try_parse_from(subcommand, args.chain(flags.iter().copied())).map_err(|error| {
        assert_eq!(error.exit_code(), 2);
        error.to_string()
    })
}

const FILE: &str =
    "brokers = ['a', 'b']\ndrain_timeout = '2m'\nallow-shell = true\npackage = 'f'\n";

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let expected = Flags {
        brokers: vec!["a".into(), "b".into()],
        drain_timeout: Duration::from_secs(120),
        allow_shell: true,
        package: "duely-service".into(),
    };
    assert_eq!(parse::<Flags>(None, FILE.as_bytes(), &[]).unwrap(), expected);
    let flags: Flags = parse(None, FILE.as_bytes(), &["--brokers=c", "--package=p"]).unwrap();
    assert_eq!((flags.brokers, flags.package.as_str()), (vec!["c".to_owned()], "p"));
}

#[test]
fn a_subcommand_can_have_the_file() {
    let program = parse(Some("dev"), FILE.as_bytes(), &[]).unwrap();
    assert!(matches!(program, Program::Dev(Flags { allow_shell: true, .. })), "{program:?}");
    assert!(matches!(try_parse_from(Some("dev"), ["x", "status"]), Ok(Program::Status)));
}

#[test]
fn help_names_each_variable() {
    let help = try_parse_from::<Flags>(None, ["x", "--help"]).unwrap_err().to_string();
    assert!(help.contains("DUELY_DRAIN_TIMEOUT") && help.contains("DUELY_CONFIG"), "{help}");
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean: Flags = parse(None, FILE.as_bytes(), &[]).unwrap();
    let windows = format!("\u{feff}\r\n{}", FILE.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [windows.as_bytes(), &utf16] {
        assert_eq!(parse::<Flags>(None, file, &[]).unwrap(), clean);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_the_cause() {
    for (file, cause) in [
        ("borkers = 'a'", "unknown key `borkers`; did you mean `brokers`?"),
        ("allow_shell = 'maybe'", "allow_shell: expected true or false"),
        ("drain_timeout = ['1s']", "drain_timeout: expected one value"),
        ("brokers = 'a'\ndrain_timeout = 5", "needs a unit"),
        ("brokers = 'a'\npassword = hunter2", "line 2"),
    ] {
        let error = parse::<Flags>(None, file.as_bytes(), &[]).unwrap_err();
        assert!(error.contains("duely.toml: ") && error.contains(cause), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
