//! Filling `${secret.NAME}` and `${param.NAME}` into a request, so that values stay values.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Failure;

/// Everything but the characters that mean nothing anywhere in a URL.
pub(crate) const URL_UNSAFE: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Where the text goes, which decides how a value is escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Url,
    Form,
    Json,
    /// As it is. A header is checked afterwards.
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Secret,
    Param,
}

fn placeholder(text: &str) -> Option<(Source, &str, &str)> {
    let (source, rest) = match text.strip_prefix("${secret.") {
        Some(rest) => (Source::Secret, rest),
        None => (Source::Param, text.strip_prefix("${param.")?),
    };
    rest.split_once('}').map(|(name, rest)| (source, name, rest))
}

/// Values are not looked into again, so a parameter cannot name a secret.
pub(super) fn fill<'a>(
    template: &str,
    place: Place,
    look_up: impl Fn(Source, &str) -> Option<&'a str>,
) -> Result<String, Failure> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some(at) = rest.find("${") {
        filled.push_str(&rest[..at]);
        let Some((source, name, after)) = placeholder(&rest[at..]) else {
            filled.push_str("${");
            rest = &rest[at + 2..];
            continue;
        };
        let value = look_up(source, name).ok_or_else(|| match source {
            Source::Secret => Failure::permanent(format!("`secrets` does not list {name}")),
            Source::Param => Failure::permanent(format!("the run has no parameter {name}")),
        })?;
        match place {
            // Many webhooks' whole URL is the secret.
            Place::Url if filled.is_empty() && source == Source::Secret => filled.push_str(value),
            Place::Url if source == Source::Param => {
                check_in_url(&filled, name, value)?;
                filled.extend(utf8_percent_encode(value, URL_UNSAFE));
            }
            Place::Url | Place::Form => filled.extend(utf8_percent_encode(value, URL_UNSAFE)),
            Place::Json => {
                let quoted = serde_json::Value::from(value).to_string();
                filled.push_str(&quoted[1..quoted.len() - 1]);
            }
            Place::Plain => filled.push_str(value),
        }
        rest = after;
    }
    Ok(filled + rest)
}

/// Whoever submits a run must not choose the host that gets the job's secrets, or climb its path.
fn check_in_url(before: &str, name: &str, value: &str) -> Result<(), Failure> {
    let past_host = before.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
    if !past_host {
        return Err(Failure::permanent(format!(
            "the parameter {name} cannot be in the URL's host"
        )));
    }
    if !before.contains('?') && matches!(value, "." | "..") {
        return Err(Failure::permanent(format!(
            "the parameter {name} cannot be {value:?} in a path"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str, place: Place, value: &str) -> Result<String, String> {
        fill(template, place, |_, name| (name == "x").then_some(value))
            .map_err(|why| why.to_string())
    }

    #[test]
    fn a_value_is_escaped_for_its_place() {
        let value = "a/b?c=\"d\"&${secret.x}";
        let url = filled("http://h.test/${param.x}", Place::Url, value).unwrap();
        assert_eq!(url, "http://h.test/a%2Fb%3Fc%3D%22d%22%26%24%7Bsecret.x%7D");
        let json = filled(r#"{"v": "${param.x}"}"#, Place::Json, value).unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["v"], value);
        assert_eq!(filled("${HOME} ${param.x} ${", Place::Plain, "v").unwrap(), "${HOME} v ${");
    }

    #[test]
    fn only_a_secret_can_be_the_whole_url() {
        assert_eq!(
            filled("${secret.x}/a", Place::Url, "http://h.test").unwrap(),
            "http://h.test/a"
        );
        for template in ["${param.x}", "http://h.test${param.x}/", "http://${param.x}.test/"] {
            assert!(filled(template, Place::Url, "v").unwrap_err().contains("host"), "{template}");
        }
        assert!(filled("http://h.test/a/${param.x}/b", Place::Url, "..").is_err());
    }

    #[test]
    fn an_unknown_name_is_an_error() {
        assert_eq!(
            filled("${secret.y}", Place::Plain, "").unwrap_err(),
            "`secrets` does not list y"
        );
    }
}
