//! The secrets that the worker's operator offers, and nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;

use duely_proto::limits;

use super::mask::Mask;
use super::values;
use crate::{Error, Failure, Settings};

pub(crate) struct Secrets {
    variables: BTreeMap<String, String>,
    dir: Option<PathBuf>,
}

/// The secrets of one attempt.
pub(crate) struct AttemptSecrets {
    values: Vec<(String, String)>,
    mask: Mask,
}

/// A name that stays inside the directory, and passes over Kubernetes' own `..data` entries.
fn is_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(plain)
}

impl Secrets {
    pub fn new(settings: &Settings) -> Result<Secrets, Error> {
        let variables = settings.secrets.iter().map(|name| {
            // Whoever wrote NAME=VALUE must not find the value in a log.
            if !is_name(name) {
                return Err(Error::Invalid("--secret takes only a variable's name".into()));
            }
            let unset = format!("--secret {name}: the environment has no such variable in UTF-8");
            Ok((name.clone(), std::env::var(name).map_err(|_| Error::Invalid(unset))?))
        });
        if let Some(dir) = &settings.secrets_dir
            && let Err(cause) = std::fs::read_dir(dir)
        {
            return Err(Error::Invalid(format!("--secrets-dir {}: {cause}", dir.display())));
        }
        Ok(Secrets {
            variables: variables.collect::<Result<_, _>>()?,
            dir: settings.secrets_dir.clone(),
        })
    }

    /// In order.
    pub fn names(&self) -> Vec<String> {
        let entries = self.dir.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let files = entries.filter(|entry| entry.path().is_file());
        let files = files.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<String> = files.filter(|name| is_name(name)).collect();
        names.extend(self.variables.keys().cloned());
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn reveal(&self, names: &[String]) -> Result<AttemptSecrets, Failure> {
        let values = names.iter().map(|name| Ok((name.clone(), self.value(name)?)));
        Ok(AttemptSecrets::new(values.collect::<Result<_, Failure>>()?))
    }

    fn value(&self, name: &str) -> Result<String, Failure> {
        if let Some(value) = self.variables.get(name) {
            return Ok(value.clone());
        }
        let what = format!("the secret {name}");
        let file = self.dir.as_ref().filter(|_| is_name(name)).map(|dir| dir.join(name));
        let bytes = file.map(|file| crate::process::read_file(&what, &file, limits::VALUE));
        match bytes.transpose()?.flatten() {
            Some(bytes) => {
                let text = values::text(&what, &bytes)?;
                // Editors and `echo` end a file with a line break that is no part of the secret.
                let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n'));
                Ok(line.unwrap_or(text).into())
            }
            None => Err(Failure::new(format!("this worker does not offer {what}"))),
        }
    }
}

impl AttemptSecrets {
    pub(super) const NONE: AttemptSecrets = AttemptSecrets { values: Vec::new(), mask: Mask::NONE };

    pub fn new(values: Vec<(String, String)>) -> AttemptSecrets {
        AttemptSecrets { mask: Mask::new(values.iter().map(|(_, value)| value.as_str())), values }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find_map(|(candidate, value)| (candidate == name).then_some(value))
    }

    pub fn mask(&self) -> &Mask {
        &self.mask
    }
}
