//! Jobs that a worker's code declares.

use std::collections::BTreeMap;
use std::panic::Location;

use duely_proto::{NOOP_HANDLER, direct};
use serde::Serialize;
use serde_json::{Value, json};

use super::Handlers;
use crate::Error;

/// The jobs of one application, for [`Worker::declare`](crate::Worker::declare).
///
/// ```
/// use duely_worker::Jobs;
/// use serde_json::json;
///
/// let jobs = Jobs::owned_by("shop")
///     .job("charge", json!({"retry": {"attempts": 3}}))
///     .job("settle", json!({"schedule": {"cron": "0 2 * * *"}, "lock": "ledger"}));
/// ```
#[derive(Debug)]
#[must_use = "jobs are applied only by a worker that declares them"]
pub struct Jobs {
    owner: String,
    take_over: bool,
    jobs: Vec<Job>,
}

#[derive(Debug)]
struct Job {
    name: String,
    fields: serde_json::Result<Value>,
    location: &'static Location<'static>,
}

/// Jobs that are ready to be sent.
pub(crate) struct Declaration {
    pub message: direct::Declaration,
    /// How errors name each job.
    titles: BTreeMap<String, String>,
}

impl Jobs {
    /// No jobs yet. `owner` is the application's name, which all of its replicas share.
    pub fn owned_by(owner: impl Into<String>) -> Jobs {
        Jobs { owner: owner.into(), take_over: false, jobs: Vec::new() }
    }

    /// Adds a job, with any fields of a job file. Without `run` or `steps`, it runs the handler
    /// of its own name.
    #[track_caller]
    pub fn job(mut self, name: impl Into<String>, fields: impl Serialize) -> Jobs {
        let (fields, location) = (serde_json::to_value(fields), Location::caller());
        self.jobs.push(Job { name: name.into(), fields, location });
        self
    }

    /// Replaces jobs of the same names that belong to a file or to another application.
    pub fn take_over(self) -> Jobs {
        Jobs { take_over: true, ..self }
    }

    /// Checks what the server cannot. The fields are its business.
    pub(crate) fn prepare(self, handlers: &Handlers) -> Result<Declaration, Error> {
        let (mut jobs, mut titles) = (Vec::new(), BTreeMap::new());
        for job in self.jobs {
            let (name, location) = (job.name.clone(), job.location);
            let place = format!("{}:{}", location.file(), location.line());
            let invalid = |cause| Error::Invalid(format!("job {name:?} ({place}): {cause}"));
            let fields = job.complete(handlers).map_err(invalid)?;
            let title = match fields["run"]["handler"].as_str() {
                Some(handler) => format!("job {name:?} (handler {handler:?}, {place})"),
                None => format!("job {name:?} ({place})"),
            };
            if titles.insert(name.clone(), title).is_some() {
                return Err(invalid("name: an earlier job has it too".into()));
            }
            jobs.push(fields.to_string());
        }
        let message = direct::Declaration { owner: self.owner, jobs, take_over: self.take_over };
        Ok(Declaration { message, titles })
    }
}

impl Job {
    /// The fields, with the job's name and what it runs.
    fn complete(self, handlers: &Handlers) -> Result<Value, String> {
        let name = self.name.as_str();
        let mut fields = match self.fields {
            Ok(Value::Object(fields)) => fields,
            Ok(Value::Null) => serde_json::Map::new(),
            Ok(_) => return Err("its fields must be a JSON object".into()),
            Err(cause) => return Err(format!("its fields cannot be written as JSON: {cause}")),
        };
        if let Some(other) = fields.insert("name".into(), name.into()).filter(|it| it != name) {
            return Err(format!("name: its fields call it {other}"));
        }
        if !fields.contains_key("run") && !fields.contains_key("steps") {
            if !handlers.names().chain([NOOP_HANDLER]).any(|handler| handler == name) {
                return Err(format!("run: give one, or add a handler called {name:?}"));
            }
            fields.insert("run".into(), json!({"handler": name}));
        }
        Ok(fields.into())
    }
}

impl Declaration {
    /// The server's error, with the place in the code that it concerns.
    pub fn explain(&self, error: &direct::DeclarationError) -> String {
        let direct::DeclarationError { job, message } = error;
        match self.titles.get(job) {
            Some(title) => format!("{title}: {message}"),
            None if job.is_empty() => format!("the jobs of {:?}: {message}", self.message.owner),
            None => format!("job {job:?}: {message}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sdk::Handler;

    fn prepare(jobs: Jobs) -> Result<Declaration, Error> {
        let mut handlers = Handlers::default();
        handlers.add("charge", Handler::from_blocking(|_, (): ()| Ok(())));
        jobs.prepare(&handlers)
    }

    #[test]
    fn a_job_runs_the_handler_of_its_name_unless_it_says_otherwise() {
        let jobs =
            Jobs::owned_by("shop").job("charge", ()).job("ls", json!({"run": {"shell": "ls"}}));
        assert_eq!(
            prepare(jobs).unwrap().message.jobs,
            [
                r#"{"name":"charge","run":{"handler":"charge"}}"#,
                r#"{"run":{"shell":"ls"},"name":"ls"}"#
            ]
        );
    }

    #[test]
    fn a_job_that_cannot_be_sent_is_named_with_its_line() {
        let shop = || Jobs::owned_by("shop");
        for (jobs, cause) in [
            (shop().job("charge", [1]), "must be a JSON object"),
            (shop().job("charge", json!({"name": "other"})), r#"name: its fields call it "other""#),
            (shop().job("refund", ()), r#"add a handler called "refund""#),
            (shop().job("charge", ()).job("charge", ()), "an earlier job has it too"),
        ] {
            let error = prepare(jobs).err().unwrap().to_string();
            assert!(error.contains("jobs.rs:") && error.ends_with(cause), "{error}");
        }
    }
}
