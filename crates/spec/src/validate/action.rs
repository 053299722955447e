//! What a task runs. These messages never repeat a URL or a value, which may hold a credential.

use std::collections::BTreeSet;

use duely_proto::limits;
use duely_proto::v1::action::Kind;
use duely_proto::v1::{Action, Http};

use super::pod::check_pod;
use crate::Invalid;
use crate::error::clip;
use crate::rules::{Checked, Report, check, check_argument, check_line, check_name, require};

const URL: usize = 8 * 1024;

/// The variables that a worker sets, without their prefix `DUELY_`.
const CONTEXT: [&str; 20] = [
    "JOB",
    "RUN_ID",
    "WORKER",
    "TASK_KEY",
    "ATTEMPT",
    "DUE_MS",
    "PARAMS",
    "SHARD",
    "SHARDS",
    "FENCING_TOKEN",
    "PHASE",
    "INPUT_FILE",
    "ITEMS_FILE",
    "RESULT_FILE",
    "STATE_FILE",
    "CHECKPOINT_FILE",
    "PROGRESS_FILE",
    "NAMESPACE",
    "TASK",
    "STEP",
];

pub(super) fn check_action(report: &mut Report, action: &Action) {
    match &action.kind {
        Some(Kind::Shell(command)) => {
            check!(report, !command.trim().is_empty(), "shell", "the command is empty");
            report.add(check_argument("shell", command));
        }
        Some(Kind::Exec(exec)) => {
            let has_program = exec.argv.first().is_some_and(|program| !program.is_empty());
            check!(report, has_program, "exec", "the first element must name a program");
            for (index, argument) in exec.argv.iter().enumerate() {
                report.add(check_argument(&format!("exec[{index}]"), argument));
            }
        }
        Some(Kind::Http(http)) => report.within("http", |report| check_http(report, http)),
        Some(Kind::Handler(name)) => {
            report.add(check_name("handler", name, limits::NAME, "-_.:/"));
        }
        Some(Kind::Pod(pod)) => report.within("pod", |report| check_pod(report, pod)),
        None => {
            report.add(Err(Invalid::new("", "needs one of shell, exec, http, handler, pod")));
        }
    }
    if matches!(action.kind, Some(Kind::Http(_) | Kind::Handler(_))) {
        let cause = "only `shell`, `exec` and `pod` take it";
        check!(report, action.env.is_empty(), "env", "{cause}");
        check!(report, action.workdir.is_empty(), "workdir", "{cause}");
    }
    for (name, value) in &action.env {
        report.add(check_variable(name, value));
    }
    report.add(check_line("workdir", &action.workdir, limits::TEXT));
}

pub(crate) fn check_variable(name: &str, value: &str) -> Checked {
    let field = format!("env.{}", clip(name));
    require!(
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        field,
        "a variable's name has only ASCII letters, digits and `_`, with no digit first"
    );
    let is_context = name.strip_prefix("DUELY_").is_some_and(|name| CONTEXT.contains(&name));
    require!(!is_context, field, "the worker sets this variable");
    check_argument(&field, &format!("{name}={value}"))
}

pub(super) fn check_http(report: &mut Report, http: &Http) {
    report.add(check_url(&http.url));
    check!(
        report,
        http.method.len() <= 32 && http.method.chars().all(|c| c.is_ascii_alphabetic() || c == '-'),
        "method",
        "`{}` is not an HTTP method such as GET or POST",
        clip(&http.method)
    );
    let mut seen = BTreeSet::new();
    for (name, value) in &http.headers {
        report.add(check_header(name, value, &mut seen));
    }
}

fn check_header(name: &str, value: &str, seen: &mut BTreeSet<String>) -> Checked {
    let (field, name) = (format!("headers.{}", clip(name)), name.to_ascii_lowercase());
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    require!(!name.is_empty() && name.chars().all(is_token), field, "is not a header's name");
    let frames_body = matches!(name.as_str(), "content-length" | "transfer-encoding");
    require!(!frames_body, field, "the worker sets this header");
    require!(seen.insert(name), field, "is given twice, in different letter case");
    check_line(&field, &value.replace('\t', " "), 2 * URL)
}

fn check_url(url: &str) -> Checked {
    check_line("url", url, URL)?;
    // Many webhooks' whole URL is a secret. The worker checks it once it is filled in.
    if url.starts_with("${secret.") {
        return Ok(());
    }
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    require!(is_http, "url", "must start with http:// or https://");
    require!(!url.contains(char::is_whitespace), "url", "must not hold a space; write %20");
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let address = authority.rsplit('@').next().unwrap_or_default();
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port),
        _ => (address, "80"),
    };
    require!(!host.is_empty(), "url", "has no host");
    require!(port.parse::<u16>().is_ok(), "url", "the port must be a number up to 65535");
    Ok(())
}
