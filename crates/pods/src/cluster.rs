//! The way to the API server, and whether it allows all that running pods takes.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client, Config};

use crate::JobApi;

/// How long the API server has for an answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// An API group, a resource, a subresource and their verbs.
const NEEDED: [(&str, &str, &str, &[&str]); 5] = [
    ("batch", "jobs", "", &["create", "list", "watch", "patch", "delete"]),
    ("", "pods", "", &["list", "watch"]),
    ("", "pods", "log", &["get"]),
    ("", "events", "", &["list"]),
    ("", "secrets", "", &["create"]),
];

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// It may or may not have taken effect.
    #[error("{0}")]
    Unanswered(String),
    /// It took no effect.
    #[error("{message}")]
    Refused { code: u16, message: String },
}

impl CallError {
    /// Whether the request itself is wrong, so that asking again cannot help.
    pub fn is_invalid(&self) -> bool {
        matches!(self, CallError::Refused { code: 400 | 413 | 422, .. })
    }
}

pub(crate) async fn call<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            408 | 429 | 500.. => CallError::Unanswered(status.message),
            code => CallError::Refused { code, message: status.message },
        }),
        Ok(Err(error)) => Err(CallError::Unanswered(first_cause(&error))),
        Err(_) => Err(CallError::Unanswered(format!("no answer within {PATIENCE:?}"))),
    }
}

/// The layers above it say only that something failed.
fn first_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    url: String,
}

impl Cluster {
    /// Takes `KUBECONFIG` or `~/.kube/config`, and otherwise the pod's own service account.
    ///
    /// Here and in [`check`](Self::check), the error is a sentence that lacks its subject.
    pub async fn find() -> Result<Cluster, String> {
        let config = Config::infer().await;
        let config =
            config.map_err(|cause| format!("has no Kubernetes cluster to reach: {cause}"))?;
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config)
            .map_err(|cause| format!("cannot use its credentials for {url}: {cause}"))?;
        Ok(Cluster { client, url })
    }

    pub async fn check(&self, namespaces: &[String]) -> Result<(), String> {
        for namespace in namespaces {
            let mut lacking = Vec::new();
            for (group, resource, part, verbs) in NEEDED {
                for verb in verbs {
                    let wanted = ResourceAttributes {
                        namespace: Some(namespace.clone()),
                        group: Some(group.into()),
                        resource: Some(resource.into()),
                        subresource: Some(part.into()),
                        verb: Some((*verb).into()),
                        ..ResourceAttributes::default()
                    };
                    if !self.allows(wanted).await? {
                        lacking.push(
                            format!("{verb} {resource}/{part}").trim_end_matches('/').to_owned(),
                        );
                    }
                }
            }
            if !lacking.is_empty() {
                let lacking = lacking.join(", ");
                return Err(format!(
                    "has no permission in the Kubernetes namespace {namespace} to {lacking}"
                ));
            }
        }
        Ok(())
    }

    async fn allows(&self, wanted: ResourceAttributes) -> Result<bool, String> {
        let spec =
            SelfSubjectAccessReviewSpec { resource_attributes: Some(wanted), ..<_>::default() };
        let (review, url) = (SelfSubjectAccessReview { spec, ..<_>::default() }, &self.url);
        match call(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await {
            Ok(answer) => Ok(answer.status.is_some_and(|status| status.allowed)),
            Err(CallError::Unanswered(cause)) => {
                Err(format!("cannot reach the Kubernetes cluster at {url}: {cause}"))
            }
            Err(refusal) => {
                Err(format!("has no permission to use the Kubernetes cluster at {url}: {refusal}"))
            }
        }
    }

    pub fn job(&self, namespace: &str, name: &str) -> JobApi {
        JobApi::new(self.client.clone(), namespace, name)
    }
}
