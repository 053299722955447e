//! Parsers for the values of flags.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use duely_proto::v1;
use duely_schedule::Zone;
use serde::de::IgnoredAny;

use crate::out::json::word;
use crate::out::text::now;
use crate::usage::Usage;

/// In microseconds.
pub fn duration(text: &str) -> Result<i64> {
    duely_spec::parse_duration(text).map_err(Error::msg)
}

/// In Unix microseconds. A time or a date with no offset is in UTC, like all that is printed.
pub fn time(text: &str) -> Result<i64> {
    time_in(text, &Zone::UTC)
}

pub fn time_in(text: &str, zone: &Zone) -> Result<i64> {
    if text.trim().eq_ignore_ascii_case("now") {
        return Ok(now());
    }
    duely_spec::parse_time_in(text, zone).map_err(Error::msg)
}

/// A time, or a duration that says how long ago.
pub fn past(text: &str) -> Result<i64> {
    (time(text).or_else(|_| duration(text).map(|ago| now().saturating_sub(ago))))
        .map_err(|_| anyhow!("expected a duration such as 2h, or a time such as 2030-01-31T09:00Z"))
}

pub fn pair(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or(anyhow!("expected NAME=VALUE"))?;
    Ok((name.into(), value.into()))
}

/// The pairs of a repeated flag. A name can have only one value.
pub fn map(flag: &str, pairs: &[(String, String)]) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for (name, value) in pairs {
        if map.insert(name.clone(), value.clone()).is_some_and(|other| other != *value) {
            bail!(Usage(format!("{flag}: {name:?} is given twice, with different values")));
        }
    }
    Ok(map)
}

/// JSON, or nothing.
pub fn json(text: &str) -> Result<String> {
    let text = text.trim();
    if !text.is_empty() {
        serde_json::from_str::<IgnoredAny>(text)
            .map_err(|error| anyhow!("it is not JSON, in which text has double quotes: {error}"))?;
    }
    Ok(text.into())
}

/// One of a protobuf enum's values, by its word. The first, which means "unset", is not offered.
fn one_of<T>(word: fn(T) -> String) -> impl TypedValueParser<Value = T>
where
    T: TryFrom<i32> + Copy + Send + Sync + 'static,
{
    let all = || (1..).map_while(|number| T::try_from(number).ok());
    PossibleValuesParser::new(all().map(word)).try_map(move |text| {
        all().find(|&value| word(value).eq_ignore_ascii_case(&text)).ok_or("it is not known")
    })
}

pub fn run_state() -> impl TypedValueParser<Value = v1::RunState> {
    one_of(|state: v1::RunState| state.word().into())
}

pub fn attempt_state() -> impl TypedValueParser<Value = v1::AttemptState> {
    one_of(|state: v1::AttemptState| state.word().into())
}

pub fn step_state() -> impl TypedValueParser<Value = v1::StepState> {
    one_of(|state: v1::StepState| state.word().into())
}

pub fn role() -> impl TypedValueParser<Value = v1::Role> {
    one_of(|role| word!(Role, role))
}
