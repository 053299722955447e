//! Fills the placeholders of a request, so that values stay values: `${secret.NAME}`,
//! `${param.NAME}`, and in a follow-up the fields of the outcome, such as `${job}`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;

use crate::Failure;

/// Everything but the characters that mean nothing anywhere in a URL.
pub(crate) const URL_UNSAFE: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
pub(super) const HEADER_UNSAFE: &AsciiSet = &CONTROLS.add(b'%');

/// The part of the request that the text goes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Escaping {
    Url,
    Form,
    Json,
    /// A secret or a parameter goes in as it is, and the header is checked afterwards.
    Header,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Secret,
    Param,
    Outcome,
}

/// What the placeholders of one attempt stand for.
pub(super) struct Values<'a> {
    pub secrets: BTreeMap<&'a str, &'a str>,
    pub params: &'a BTreeMap<String, String>,
    /// Empty unless the attempt is a follow-up.
    pub outcome: BTreeMap<&'a str, &'a RawValue>,
}

impl Values<'_> {
    /// Values are not looked into again, so a parameter cannot name a secret.
    pub fn fill(&self, template: &str, escaping: Escaping) -> Result<String, Failure> {
        let (mut filled, mut rest) = (String::new(), template);
        while let Some((before, from)) = rest.split_once("${") {
            filled.push_str(before);
            let (name, after) = from.split_once('}').unwrap_or_default();
            let Some((source, value)) = self.look_up(name)? else {
                filled.push_str("${");
                rest = from;
                continue;
            };
            match (escaping, source) {
                // Many webhooks' whole URL is the secret.
                (Escaping::Url, Source::Secret) if filled.is_empty() => filled.push_str(&value),
                (Escaping::Url, Source::Param | Source::Outcome) => {
                    check_in_url(&filled, name, &value)?;
                    filled.extend(utf8_percent_encode(&value, URL_UNSAFE));
                }
                (Escaping::Url | Escaping::Form, _) => {
                    filled.extend(utf8_percent_encode(&value, URL_UNSAFE));
                }
                (Escaping::Json, Source::Outcome)
                    if matches!(name, "result" | "params") && !ends_in_string(&filled) =>
                {
                    filled.push_str(self.outcome[name].get());
                }
                (Escaping::Json, _) => {
                    let quoted = serde_json::Value::from(value).to_string();
                    filled.push_str(&quoted[1..quoted.len() - 1]);
                }
                // A reason of several lines must not keep an alert from going out.
                (Escaping::Header, Source::Outcome) => {
                    filled.extend(utf8_percent_encode(&value, HEADER_UNSAFE));
                }
                (Escaping::Header | Escaping::Plain, _) => filled.push_str(&value),
            }
            rest = after;
        }
        Ok(filled + rest)
    }

    /// The value of `${name}`, or `None` if that is no placeholder.
    fn look_up(&self, name: &str) -> Result<Option<(Source, Cow<'_, str>)>, Failure> {
        Ok(match name.split_once('.') {
            Some(("secret", name)) => {
                let missing = || Failure::permanent(format!("`secrets` does not list {name}"));
                Some((Source::Secret, (*self.secrets.get(name).ok_or_else(missing)?).into()))
            }
            Some(("param", name)) => {
                let missing = || Failure::permanent(format!("the run has no parameter {name}"));
                Some((Source::Param, self.params.get(name).ok_or_else(missing)?.into()))
            }
            // A string gives its text, and any other value its JSON.
            _ => self.outcome.get(name).map(|json| {
                let text = serde_json::from_str::<String>(json.get());
                (Source::Outcome, text.map_or(json.get().into(), Cow::Owned))
            }),
        })
    }
}

/// Whether this start of a JSON text ends inside a string.
fn ends_in_string(json: &str) -> bool {
    let step = |(inside, escaped): (bool, bool), c| {
        (inside ^ (c == '"' && !escaped), c == '\\' && !escaped)
    };
    json.chars().fold((false, false), step).0
}

/// Whoever submits a run must not choose the host that gets the job's secrets, or climb its path.
fn check_in_url(before: &str, name: &str, value: &str) -> Result<(), Failure> {
    let what = match name.strip_prefix("param.") {
        Some(name) => format!("the parameter {name}"),
        None => format!("${{{name}}}"),
    };
    let past_host = before.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
    if !past_host {
        return Err(Failure::permanent(format!("{what} cannot be in the URL's host")));
    }
    if !before.contains('?') && matches!(value, "." | "..") {
        return Err(Failure::permanent(format!("{what} cannot be {value:?} in a path")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With `value` as the secret and the parameter `x`.
    fn filled(template: &str, escaping: Escaping, value: &str) -> Result<String, String> {
        let outcome = r#"{"reason":"a \"b\"\n${secret.x}","result":{"n":1.10}}"#;
        let values = Values {
            secrets: [("x", value)].into(),
            params: &[("x".into(), value.into())].into(),
            outcome: serde_json::from_str(outcome).unwrap(),
        };
        values.fill(template, escaping).map_err(|why| why.to_string())
    }

    #[test]
    fn the_outcome_is_escaped_for_where_it_stands() {
        let filled = |template, escaping| filled(template, escaping, "secret");
        assert_eq!(
            filled(r#"{"a":"\"${reason} ${result}","b":${result}}"#, Escaping::Json).unwrap(),
            r#"{"a":"\"a \"b\"\n${secret.x} {\"n\":1.10}","b":{"n":1.10}}"#
        );
        assert_eq!(
            filled("${reason} ${other}", Escaping::Header).unwrap(),
            "a \"b\"%0A${secret.x} ${other}"
        );
        assert_eq!(filled("r=${result}", Escaping::Form).unwrap(), "r=%7B%22n%22%3A1.10%7D");
        let refusal = filled("http://${reason}/", Escaping::Url).unwrap_err();
        assert_eq!(refusal, "${reason} cannot be in the URL's host");
    }

    #[test]
    fn a_value_is_escaped_for_its_place() {
        let value = "a/b?c=\"d\"&${secret.x}";
        let url = filled("http://h.test/${param.x}", Escaping::Url, value).unwrap();
        assert_eq!(url, "http://h.test/a%2Fb%3Fc%3D%22d%22%26%24%7Bsecret.x%7D");
        let json = filled(r#"{"v": "${param.x}"}"#, Escaping::Json, value).unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["v"], value);
        assert_eq!(filled("${HOME} ${param.x} ${", Escaping::Plain, "v").unwrap(), "${HOME} v ${");
    }

    #[test]
    fn only_a_secret_can_be_the_whole_url() {
        assert_eq!(
            filled("${secret.x}/a", Escaping::Url, "http://h.test").unwrap(),
            "http://h.test/a"
        );
        for template in ["${param.x}", "http://h.test${param.x}/", "http://${param.x}.test/"] {
            assert!(
                filled(template, Escaping::Url, "v").unwrap_err().contains("host"),
                "{template}"
            );
        }
        assert!(filled("http://h.test/a/${param.x}/b", Escaping::Url, "..").is_err());
    }

    #[test]
    fn an_unknown_name_is_an_error() {
        assert_eq!(
            filled("${secret.y}", Escaping::Plain, "").unwrap_err(),
            "`secrets` does not list y"
        );
    }
}
