//! Finds the CronJobs of a file, names their jobs, and gathers what there is to say about them.

use std::cell::RefCell;
use std::collections::HashMap;

use duely_proto::limits;
use duely_proto::v1::JobSpec;
use duely_schedule::Zone;
use prost::Message;

use super::part::Part;
use super::{schedule, work};
use crate::crontab::Import;
use crate::error::{Fault, Faults, Location, clip};
use crate::file::spaces;
use crate::rules::check_long_name;
use crate::yaml::{self, Node};
use crate::{FileError, JobFile, export, validate};

const DESCRIPTION: &str = "kubernetes.io/description";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// With the defaults that the API server fills in.
const HISTORY_LIMITS: [(&str, u32); 2] =
    [("successfulJobsHistoryLimit", 3), ("failedJobsHistoryLimit", 1)];
const SPEC: [&str; 8] = [
    "schedule",
    "timeZone",
    "concurrencyPolicy",
    "startingDeadlineSeconds",
    "suspend",
    "jobTemplate",
    HISTORY_LIMITS[0].0,
    HISTORY_LIMITS[1].0,
];

/// What the manifests do not say themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The zone of kube-controller-manager, for CronJobs that name none. With `None` it is UTC,
    /// with a warning.
    pub timezone: Option<String>,
    /// Put before each job's name, to keep several clusters apart.
    pub prefix: String,
}

/// Imports manifests or lists of them, in YAML or JSON. A file with a CronJob that cannot be read
/// is refused whole, and so is one with none: applied with `--prune`, that would delete every job.
pub fn import(file_name: &str, bytes: &[u8], options: &Options) -> Result<Import, Vec<FileError>> {
    let refuse = |fault: Fault| vec![fault.in_file(file_name)];
    let text = yaml::decode(bytes).map_err(refuse)?;
    let zone = options.timezone.as_deref().map(Zone::named).transpose();
    let zone = zone.map_err(|error| refuse(Location::START.fault(error).within("timezone")))?;
    let (documents, faults) = yaml::load(&text);
    let mut found = Found { faults, ..Found::default() };
    documents.iter().for_each(|document| found.add(document, ""));
    let Found { cronjobs, mut warnings, mut faults } = found;

    let mut uses: HashMap<&str, u32> = HashMap::new();
    cronjobs.iter().for_each(|node| *uses.entry(metadata(node, "name")).or_default() += 1);
    let (mut jobs, mut lines, mut size) = (Vec::new(), HashMap::new(), 0);
    for node in cronjobs {
        let remarks = RefCell::new(Vec::new());
        let root = Part::root(node, &remarks);
        let (namespace, name) = (metadata(node, "namespace"), metadata(node, "name"));
        let field = root.get("metadata").get("name");
        let mut job = JobSpec { name: format!("{}{name}", options.prefix), ..JobSpec::default() };
        if uses[name] > 1 && !namespace.is_empty() {
            job.name = format!("{}{namespace}.{name}", options.prefix);
            field
                .warn(format!("another namespace has this name too, so the job is `{}`", job.name));
        }
        let outcome = match lines.insert(job.name.clone(), node.locate("metadata.name").line) {
            _ if name.is_empty() => Err(field.fault("is required")),
            Some(line) => Err(field.fault(format!("the CronJob on line {line} has the same name"))),
            None => read(&mut job, &root, zone.as_ref()),
        };
        let label = clip(format!("{namespace}/{name}").trim_start_matches('/'));
        let labelled = |mut fault: Fault| {
            let parts = [label.as_str(), &fault.invalid.field].into_iter();
            fault.invalid.field = Vec::from_iter(parts.filter(|it| !it.is_empty())).join(": ");
            fault
        };
        warnings.extend(remarks.take().into_iter().map(labelled));
        outcome.unwrap_or_else(|fault| faults.push(labelled(fault)));
        size += job.encoded_len();
        jobs.push(job);
        if faults.is_full() || size > limits::FILE {
            break;
        }
    }
    let (odd_spaces, _) = spaces::repair(&text);
    if jobs.is_empty() && faults.0.is_empty() {
        let first = warnings.first().map(|it| format!("; {}", it.invalid)).unwrap_or_default();
        faults.push(Location::START.fault(format!("there is no CronJob to import{first}")));
    }
    if !faults.0.is_empty() {
        odd_spaces.0.into_iter().for_each(|fault| faults.push(fault));
        return Err(faults.in_file(file_name));
    }
    warnings.extend(odd_spaces.0);
    let yaml = export(&JobFile { jobs, calendars: Vec::new() });
    if size.max(yaml.len()) > limits::FILE {
        let cause = format!("the jobs take over {} MiB; split the file", limits::FILE >> 20);
        return Err(refuse(Location::START.fault(cause)));
    }
    warnings.sort_by_key(|warning| warning.location);
    let line =
        |Fault { location, invalid, .. }| format!("{file_name}:{}: {invalid}", location.line);
    Ok(Import { yaml, warnings: warnings.into_iter().map(line).collect() })
}

#[derive(Default)]
struct Found<'a> {
    cronjobs: Vec<&'a Node>,
    warnings: Vec<Fault>,
    faults: Faults,
}

impl<'a> Found<'a> {
    /// The items of a list such as `CronJobList` may leave their kind out, which is then `implied`.
    fn add(&mut self, node: &'a Node, implied: &'a str) {
        if let Some(items) = node.list() {
            return items.iter().for_each(|item| self.add(item, implied));
        }
        let text = |key| node.get(key).and_then(Node::scalar).map(str::trim);
        let (kind, version) = (text("kind").unwrap_or(implied), text("apiVersion"));
        let is_batch = version.is_none_or(|it| it.to_ascii_lowercase().starts_with("batch/"));
        if kind.is_empty() {
            self.faults
                .push(node.location.fault("this is no Kubernetes manifest: it has no `kind`"));
        } else if kind.eq_ignore_ascii_case("CronJob") && is_batch {
            self.cronjobs.push(node);
        } else if let Some((item_kind, items)) = kind.strip_suffix("List").zip(node.entry("items"))
        {
            if !items.value.is_null() {
                self.add(&items.value, item_kind);
            }
        } else {
            let (version, name) = (clip(version.unwrap_or_default()), clip(metadata(node, "name")));
            let what = format!("{version} {} `{name}`", clip(kind));
            let cause = format!("{} is passed over: it is no CronJob of batch/v1", what.trim());
            self.warnings.push(node.location.fault(cause));
        }
    }
}

fn metadata<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get("metadata").and_then(|it| it.get(key)?.scalar()).unwrap_or_default().trim()
}

fn read(job: &mut JobSpec, root: &Part, zone: Option<&Zone>) -> Result<(), Fault> {
    let root = root.clone().mapping(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    let (metadata, spec) = (root.get("metadata"), root.get("spec").mapping(&SPEC)?);
    check_long_name("name", &job.name).map_err(|invalid| metadata.refuse(invalid))?;
    job.description = metadata.get("annotations").get(DESCRIPTION).text()?.to_owned();
    job.paused = spec.get("suspend").flag()?.then_some(true);
    schedule::read(job, &spec, zone)?;
    let template = spec.get("jobTemplate").mapping(&["metadata", "spec"])?;
    work::read(job, template.get("spec"), &metadata.get("namespace"))?;

    for (key, default) in HISTORY_LIMITS {
        if spec.get(key).count()?.is_some_and(|limit| limit != default) {
            spec.get(key).warn("is not kept: Duely clears finished Jobs, and keeps their runs");
        }
    }
    warn_of_labels(&metadata, &[DESCRIPTION, LAST_APPLIED]);
    warn_of_labels(&template.get("metadata"), &[]);
    validate(job).map_err(|invalid| root.fault(format!("its job would be refused: {invalid}")))
}

fn warn_of_labels(metadata: &Part, but_annotations: &[&str]) {
    for (key, but) in [("labels", &[][..]), ("annotations", but_annotations)] {
        let field = metadata.get(key);
        let keys = Vec::from_iter(field.keys().filter(|key| !but.contains(key)));
        if !keys.is_empty() {
            field.warn(format!("only the pod's are kept, and not {}", clip(&keys.join(", "))));
        }
    }
}
