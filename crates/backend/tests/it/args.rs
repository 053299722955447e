//! Flags, and the refusal of wrong ones.

use clap::{CommandFactory, Parser};
use duely_backend::BackendArgs;
use duely_harness::free_port;

const COMMAND: &str = "--kafka-token-command=echo hunter2";

#[derive(Debug, Parser)]
struct Program {
    #[command(flatten)]
    backend: BackendArgs,
}

/// Parses the flags, with ports of our own on which nothing listens for those left out.
fn parse(flags: &[&str]) -> BackendArgs {
    let address = format!("127.0.0.1:{}", free_port());
    let defaults = ["--etcd", "--kafka"].into_iter().filter(|flag| !flags.contains(flag));
    let words = ["test"].into_iter().chain(defaults.flat_map(|flag| [flag, &address]));
    Program::try_parse_from(words.chain(flags.iter().copied())).unwrap().backend
}

#[test]
fn every_flag_has_a_variable_and_help_hides_the_secret_ones() {
    for arg in Program::command().get_arguments() {
        let long = arg.get_long().unwrap();
        let variable = format!("DUELY_{}", long.to_uppercase().replace('-', "_"));
        assert_eq!(arg.get_env().unwrap(), variable.as_str());
        if ["password", "option", "command"].iter().any(|end| long.ends_with(end)) {
            assert!(arg.is_hide_env_values_set(), "{long}");
        }
    }
}

#[tokio::test]
async fn lists_may_be_untidy_and_connecting_does_not_wait() {
    let (a, b) = (free_port(), free_port());
    let args = parse(&[
        "--etcd",
        &format!("HTTP://127.0.0.1:{a}/, 127.0.0.1:{b},"),
        "--kafka-option",
        "client.rack = a,b\r\n\r\nlinger.ms=1",
    ]);
    let outage = args.connect().unwrap().health().etcd.unwrap();
    assert!(outage.starts_with(&format!("etcd at http://127.0.0.1:{a},http://127.0.0.1:{b} ")));
}

#[tokio::test]
async fn a_wrong_setting_is_named_without_its_secret() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str, content: &str| {
        std::fs::write(dir.path().join(name), content).unwrap();
        dir.path().join(name).display().to_string()
    };
    let (text, pem) = (file("text", "hunter2"), file("pem", "-----BEGIN X-----\nhunter2"));
    let absent = dir.path().join("absent").display().to_string();
    let cases: [(&[&str], &str); 18] = [
        (&["--cluster", "a.b"], "--cluster \"a.b\": use"),
        (&["--kafka", " ,"], "--kafka: give at least one address"),
        (&["--kafka", "localhost"], "--kafka localhost: expected HOST:PORT"),
        (&["--etcd", "ftp://localhost:1"], "expected http://HOST:PORT"),
        (&["--etcd", "https://localhost:1,http://localhost:2"], "must be https://"),
        (&["--etcd", "http://root:hunter2@localhost:1"], "use --etcd-user and --etcd-password"),
        (&["--etcd-ca", &absent], "absent: No such file"),
        (&["--etcd-ca", &pem, "--etcd-cert", &pem, "--etcd-key", &pem], "etcd's TLS settings"),
        (&["--kafka-ca", &text], "text: not a PEM file"),
        (&["--kafka-option", "hunter2"], "--kafka-option number 1: expected KEY=VALUE"),
        (&["--kafka-option", "sasl.pasword=hunter2"], "sasl.pasword: No such configuration"),
        (&["--kafka-option", "security.protocol=hunter2"], "security.protocol: Invalid value"),
        (&["--kafka-option", "acks=0"], "--kafka-option acks: Duely's guarantees"),
        (&["--kafka-option", "sasl.mechanism=gssapi"], "Kerberos (GSSAPI) is not supported"),
        (&["--kafka-option", "security.protocol=SASL_SSL"], "SASL needs a mechanism"),
        (&["--kafka-option", "sasl.mechanisms=OAUTHBEARER"], "OAUTHBEARER needs tokens"),
        (&[COMMAND, "--kafka-option=sasl.oauthbearer.method=oidc"], "source of tokens"),
        (&[COMMAND, "--kafka-option=sasl.oauthbearer.extensions=hunter2"], "expected KEY=VALUE"),
    ];
    for (flags, expected) in cases {
        let error = parse(flags).connect().unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{flags:?}: {error}");
    }
    let args = parse(&["--etcd-user=u", "--etcd-password=hunter2", "--kafka-option=k=hunter2"]);
    assert!(!format!("{args:?}").contains("hunter2"));
}
