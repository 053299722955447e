//! Works out how clients sign in, from the flags and the operator's own settings.

use std::ffi::CString;

use rdkafka::ClientConfig;

use crate::{BackendArgs, Error, Result, SaslMechanism};

const OAUTH: &str = "OAUTHBEARER";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";

type Options = [(String, String)];

/// The value that the operator gave last for `key`.
fn option<'a>(options: &'a Options, key: &str) -> Option<&'a str> {
    options.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

/// Sets the protocol and the mechanism, and refuses a way of signing in that cannot work.
pub(super) fn configure(
    config: &mut ClientConfig,
    args: &BackendArgs,
    options: &Options,
    tls: bool,
) -> Result<()> {
    let is = |key, value: &str| option(options, key).is_some_and(|v| v.eq_ignore_ascii_case(value));
    let (oidc, command) =
        (is("sasl.oauthbearer.method", "oidc"), args.kafka_token_command.is_some());
    let mut mechanism = (oidc || command || is("sasl.mechanisms", OAUTH)).then_some(OAUTH);
    if let (Some(user), Some(password)) = (&args.kafka_user, &args.kafka_password) {
        mechanism.get_or_insert(match args.kafka_sasl_mechanism {
            SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
            SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
            SaslMechanism::Plain => "PLAIN",
        });
        config.set("sasl.username", user).set("sasl.password", &password.0);
    }
    if let Some(mechanism) = mechanism {
        config.set("sasl.mechanisms", mechanism);
    }
    let protocol = match (tls, mechanism.is_some()) {
        (false, false) => "plaintext",
        (true, false) => "ssl",
        (false, true) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);

    let protocol = option(options, "security.protocol").unwrap_or(protocol);
    let uses_sasl = protocol.to_ascii_lowercase().starts_with("sasl_");
    let mechanism = option(options, "sasl.mechanisms").or(mechanism);
    let for_tests = is("enable.sasl.oauthbearer.unsecure.jwt", "true");
    let refusal = match mechanism {
        Some("GSSAPI") => {
            "--kafka-option sasl.mechanisms: Kerberos (GSSAPI) is not supported; sign in with \
             SCRAM, PLAIN, OAUTHBEARER or a client certificate"
        }
        None if uses_sasl => {
            "--kafka-option security.protocol: SASL needs a mechanism, and the default, Kerberos \
             (GSSAPI), is not supported; give --kafka-user, --kafka-token-command or sasl.mechanisms"
        }
        _ if command && (oidc || for_tests || mechanism != Some(OAUTH) || !uses_sasl) => {
            "--kafka-token-command signs in by SASL/OAUTHBEARER, but a --kafka-option sets another \
             protocol, mechanism or source of tokens"
        }
        Some(OAUTH) if uses_sasl && !(oidc || command || for_tests) => {
            "--kafka-option sasl.mechanisms: OAUTHBEARER needs tokens; give --kafka-token-command, \
             or --kafka-option sasl.oauthbearer.method=oidc"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(refusal.into()))
}

/// The SASL extensions to send with a command's tokens: each key, and then its value.
pub(super) fn extensions(options: &Options) -> Result<Vec<CString>> {
    let pairs = option(options, EXTENSIONS).unwrap_or_default().split(',').map(str::trim);
    let parse = |pair: &str| {
        let (key, value) = pair.split_once('=')?;
        let is_valid = !["", "auth"].contains(&key)
            && key.bytes().all(|byte| byte.is_ascii_alphabetic())
            && value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        is_valid.then_some([CString::new(key).ok()?, CString::new(value).ok()?])
    };
    let parsed: Option<Vec<_>> = pairs.filter(|pair| !pair.is_empty()).map(parse).collect();
    let expected = "expected KEY=VALUE,.., with only letters in each key";
    let invalid = || Error::Invalid(format!("--kafka-option {EXTENSIONS}: {expected}"));
    Ok(parsed.ok_or_else(invalid)?.concat())
}
