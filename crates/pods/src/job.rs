//! The calls that concern one Job.

use std::fmt;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, WatchEvent, WatchParams,
};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::cluster::call;
use crate::manifest::SECRET_ANNOTATION;
use crate::{CallError, Contents, LogReader, Manifest};

/// The least time between two looks, when a watch cannot be kept open.
const AFTER_BROKEN_WATCH: Duration = Duration::from_secs(1);

pub struct JobApi {
    client: Client,
    namespace: String,
    name: String,
}

/// A Job and its pods at one moment.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub(crate) job: Option<Job>,
    /// Also those of an earlier Job of this name.
    pub(crate) pods: Vec<Pod>,
    /// Of the two lists.
    versions: [String; 2],
}

impl fmt::Display for JobApi {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Job {}/{}", self.namespace, self.name)
    }
}

/// Takes a refusal with this code as the state that was wanted.
fn done_if<T>(code: u16, result: Result<T, CallError>) -> Result<(), CallError> {
    match result {
        Err(CallError::Refused { code: given, .. }) if given == code => Ok(()),
        other => other.map(drop),
    }
}

/// Ends at the first change, or some time after the watch has broken.
async fn first_change<K>(api: Api<K>, params: WatchParams, version: &str)
where
    K: Resource + Clone + fmt::Debug + serde::de::DeserializeOwned,
{
    let params = params.disable_bookmarks();
    let first = match call(api.watch(&params, version)).await {
        Ok(changes) => std::pin::pin!(changes).next().await,
        Err(_) => None,
    };
    if matches!(first, None | Some(Err(_) | Ok(WatchEvent::Error(_)))) {
        tokio::time::sleep(AFTER_BROKEN_WATCH).await;
    }
}

impl JobApi {
    pub(crate) fn new(client: Client, namespace: &str, name: &str) -> JobApi {
        JobApi { client, namespace: namespace.into(), name: name.into() }
    }

    fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn selectors(&self) -> (String, String) {
        let name = &self.name;
        (format!("metadata.name={name}"), format!("batch.kubernetes.io/job-name={name}"))
    }

    pub async fn look(&self) -> Result<Sight, CallError> {
        let (by_name, by_job) = self.selectors();
        // The Job comes first, so that a finished one is never seen with its pod as it was before.
        let jobs = call(self.api::<Job>().list(&ListParams::default().fields(&by_name))).await?;
        let pods = call(self.api::<Pod>().list(&ListParams::default().labels(&by_job))).await?;
        let versions =
            [jobs.metadata, pods.metadata].map(|it| it.resource_version.unwrap_or_default());
        Ok(Sight { job: jobs.items.into_iter().next(), pods: pods.items, versions })
    }

    /// Waits until another look may show something new.
    pub async fn changed(&self, since: &Sight) {
        let ((by_name, by_job), [jobs, pods]) = (self.selectors(), &since.versions);
        tokio::select! {
            () = first_change(self.api::<Job>(), WatchParams::default().fields(&by_name), jobs) => {}
            () = first_change(self.api::<Pod>(), WatchParams::default().labels(&by_job), pods) => {}
        }
    }

    /// The latest warning about the pod, or about the Job while it has none. Only these say that a
    /// pod was not admitted, or that its volume cannot be mounted.
    pub async fn last_warning(&self, sight: &Sight) -> Option<String> {
        let uid = sight.pod().map_or_else(|| sight.job.as_ref()?.uid(), ResourceExt::uid)?;
        let params =
            ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        let events = call(self.api::<Event>().list(&params)).await.ok()?;
        let last = events.items.into_iter().max_by_key(|event| event.last_timestamp.clone())?;
        Some(format!("{}: {}", last.reason?, last.message?))
    }

    /// Does nothing if it exists.
    pub async fn create(&self, manifest: &Manifest) -> Result<(), CallError> {
        // Sent as written and checked strictly, so that no field of a template is dropped.
        let path = Request::new(Job::url_path(&(), Some(&self.namespace)));
        let request = path.create(&PostParams::default(), manifest.0.to_string().into_bytes());
        let mut request = request.expect("the path is a URL");
        let strict = format!("{}fieldValidation=Strict", request.uri());
        *request.uri_mut() = strict.parse().expect("so is the path with a query");
        done_if(409, call(self.client.request_text(request)).await)
    }

    /// Makes the Secret that the Job's pod waits for, if there is one. It goes when the Job does.
    pub async fn supply(&self, sight: &Sight, contents: &Contents) -> Result<(), CallError> {
        let Some(job) = &sight.job else { return Ok(()) };
        let Some(name) = job.annotations().get(SECRET_ANNOTATION) else { return Ok(()) };
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                owner_references: job.owner_ref(&()).map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            immutable: Some(true),
            data: Some(
                contents.entries().map(|(key, data)| (key, ByteString(data.into()))).collect(),
            ),
            ..Secret::default()
        };
        done_if(409, call(self.api().create(&PostParams::default(), &secret)).await)
    }

    /// The Job stays until its pod has gone.
    pub async fn delete(&self) -> Result<(), CallError> {
        done_if(404, call(self.api::<Job>().delete(&self.name, &DeleteParams::foreground())).await)
    }

    /// Has Kubernetes delete the Job this long after its end.
    pub async fn clear_after(&self, keep: Duration) -> Result<(), CallError> {
        let seconds = i32::try_from(keep.as_secs()).unwrap_or(i32::MAX);
        let patch = Patch::Merge(json!({"spec": {"ttlSecondsAfterFinished": seconds}}));
        done_if(
            404,
            call(self.api::<Job>().patch(&self.name, &PatchParams::default(), &patch)).await,
        )
    }

    pub fn log(&self, pod: &str, container: &str) -> LogReader {
        LogReader::new(self.api(), pod, container)
    }
}
