//! Tries every method of every service, and every route, with every kind of caller.
//!
//! The methods come from the descriptors, so a new one is tried as soon as it is declared.

use duely_harness::Cluster;
use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::json;
use tonic::Code;

use super::provider::Provider;
use super::{ADMIN, guarded, mint};
use crate::api::caller::Caller;

struct Method {
    /// Such as `duely.v1.Scheduler/Apply`.
    path: String,
    name: String,
    /// Its request names a namespace, in field 1.
    namespaced: bool,
}

fn methods() -> Vec<Method> {
    let files = FileDescriptorSet::decode(duely_proto::DESCRIPTORS).unwrap().file;
    let mut methods = Vec::new();
    for (file, service) in files.iter().flat_map(|file| file.service.iter().map(move |s| (file, s)))
    {
        for method in &service.method {
            let mut messages = files.iter().flat_map(|file| &file.message_type);
            let request =
                messages.find(|m| method.input_type().ends_with(&format!(".{}", m.name())));
            let namespace = request.unwrap().field.iter().find(|field| field.name() == "namespace");
            assert!(namespace.is_none_or(|field| field.number() == 1), "{}", method.name());
            methods.push(Method {
                path: format!("{}.{}/{}", file.package(), service.name(), method.name()),
                name: method.name().into(),
                namespaced: namespace.is_some(),
            });
        }
    }
    methods
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Least {
    Viewer,
    Operator,
    Admin,
    ClusterAdmin,
    Worker,
    /// The request itself must prove its sender, and no token stands in for that.
    OwnProof,
    /// Any token will do, since the call is only about that token.
    AnyRole,
    /// For signing in.
    Nothing,
}

impl Method {
    /// What the manual promises. Whatever is not plainly a read must be closed to viewers.
    fn least(&self) -> Least {
        match self.name.as_str() {
            _ if !self.path.starts_with("duely.v1.") => Least::Worker,
            "HeartbeatAttempt" | "CompleteAttempt" | "CallWebhook" => Least::OwnProof,
            "BeginSignIn" | "FinishSignIn" => Least::Nothing,
            "NoteTokenUse" => Least::AnyRole,
            "SignOut" => Least::Viewer,
            "EndSessions" => Least::ClusterAdmin,
            "ListAudit" => Least::Admin,
            "SetAlertRoute" | "DeleteAlertRoute" | "TestAlertRoute" => Least::Admin,
            "Backup" | "Restore" => Least::ClusterAdmin,
            "ListNamespaces" | "JobHistory" | "CheckJobs" | "Why" | "WhoAmI" => Least::Viewer,
            name if name.contains("Token") || name.contains("Namespace") => Least::ClusterAdmin,
            name if name.starts_with("List") || name.starts_with("Get") => Least::Viewer,
            _ => Least::Operator,
        }
    }

    /// How an otherwise empty request is refused access, if it is. gRPC and JSON must agree.
    fn refusal(&self, caller: &Caller, namespace: &str) -> Option<Code> {
        // A string encodes as a message with that text in field 1.
        let namespace = if self.namespaced { namespace } else { "" };
        let code = caller.grpc::<()>(&self.path, namespace.to_owned()).err().map(|s| s.code());
        assert_ne!(code, Some(Code::Unimplemented), "{}", self.path);
        let grpc = code.filter(|c| matches!(c, Code::Unauthenticated | Code::PermissionDenied));
        let body = if self.namespaced { json!({"namespace": namespace}) } else { json!({}) };
        let status = caller.rpc(&self.name, body).status;
        if self.least() == Least::Worker {
            assert!([401, 403, 404].contains(&status), "{} has a JSON form", self.path);
        } else {
            assert_eq!(access_code(status), grpc, "{}", self.path);
        }
        grpc
    }
}

fn access_code(status: u16) -> Option<Code> {
    match status {
        401 => Some(Code::Unauthenticated),
        403 => Some(Code::PermissionDenied),
        _ => None,
    }
}

#[test]
fn no_method_of_any_service_is_left_open() {
    let cluster = Cluster::new();
    let nobody = Caller::of(&guarded(&cluster, "m1", &[]));
    let admin = nobody.holding(ADMIN);
    for name in ["own", "other"] {
        admin.ok("PutNamespace", json!({"name": name}));
    }
    let holder = |role: &str| nobody.holding(&mint(&admin, &role.to_lowercase(), role, &["own"]));
    let owner = nobody.holding(&mint(&admin, "owner", "ADMIN", &["own"]));
    let ranks = [
        (holder("VIEWER"), Least::Viewer),
        (holder("OPERATOR"), Least::Operator),
        (owner, Least::Admin),
    ];
    let worker = holder("WORKER");
    let revoked = nobody.holding(&mint(&admin, "revoked", "ADMIN", &[]));
    admin.ok("RevokeToken", json!({"name": "revoked"}));
    let impostor = nobody.with("x-duely-forwarded", "0").with("x-duely-user", "admin");

    let (open, methods): (Vec<_>, Vec<_>) =
        methods().into_iter().partition(|method| method.least() == Least::Nothing);
    open.iter().for_each(|method| assert_eq!(method.refusal(&nobody, ""), None, "{}", method.path));
    assert!(methods.iter().any(|method| method.path == "duely.wire.v1.Link/Open"));
    let (unknown, denied) = (Some(Code::Unauthenticated), Some(Code::PermissionDenied));
    std::thread::scope(|scope| {
        // An unknown token is refused only after a moment, so these go side by side.
        for some in methods.chunks(6) {
            scope.spawn(|| {
                some.iter()
                    .for_each(|m| assert_eq!(m.refusal(&revoked, "own"), unknown, "{}", m.path))
            });
        }
    });
    for method in &methods {
        let (path, least) = (&method.path, method.least());
        assert_eq!(method.refusal(&nobody, "own"), unknown, "{path}");
        assert_eq!(method.refusal(&impostor, "own"), unknown, "{path}");
        if least == Least::OwnProof {
            assert_eq!(method.refusal(&admin, ""), unknown, "{path}");
            continue;
        }
        if least == Least::AnyRole {
            assert_eq!([&worker, &ranks[0].0].map(|who| method.refusal(who, "")), [None; 2]);
            continue;
        }
        let expected = if least == Least::Worker { None } else { denied };
        assert_eq!(method.refusal(&worker, "own"), expected, "{path} for a worker");
        for (caller, rank) in &ranks {
            let allowed = least <= *rank || (least, *rank) == (Least::Worker, Least::Admin);
            let expected = if allowed { None } else { denied };
            assert_eq!(method.refusal(caller, "own"), expected, "{path} for {rank:?}");
            for namespace in ["other", "", "absent"].iter().filter(|_| method.namespaced) {
                assert_eq!(method.refusal(caller, namespace), denied, "{path} in {namespace:?}");
            }
        }
        assert_eq!(method.refusal(&admin, "absent"), None, "{path}");
        let filtered = ["WhoAmI", "ListNamespaces", "SignOut"].contains(&method.name.as_str());
        assert!(
            method.namespaced || filtered || least >= Least::ClusterAdmin,
            "{path} has no scope"
        );
    }
}

#[test]
fn a_person_has_in_each_namespace_only_the_role_that_holds_there() {
    let (cluster, provider) = (Cluster::new(), Provider::start());
    let roles = ["--oidc-role", "a=admin:own\nb=operator:near\nb=viewer:far,own\nc=admin"];
    let nobody = Caller::of(&provider.master(&cluster, "m1", &roles));
    for name in ["own", "near", "far", "other"] {
        nobody.holding(ADMIN).ok("PutNamespace", json!({"name": name}));
    }
    let person = nobody.holding(&provider.sign_in(&nobody, json!({"groups": ["a", "b"]})));
    let ranks = [("own", Least::Admin), ("near", Least::Operator), ("far", Least::Viewer)];
    let denied = Some(Code::PermissionDenied);
    for method in methods().iter().filter(|it| it.least() < Least::OwnProof && it.name != "SignOut")
    {
        for (namespace, rank) in ranks {
            let expected = if method.least() <= rank { None } else { denied };
            assert_eq!(method.refusal(&person, namespace), expected, "{} {namespace}", method.path);
        }
        assert!(!method.namespaced || method.refusal(&person, "other") == denied);
    }
    assert_eq!(person.get("/metrics").status, 403);
    for (namespace, status) in [("near", 404), ("far", 403)] {
        for path in ["jobs/a/runs", "runs/r-1/approve", "runs/r-1/reject", "runs/r-1/retry"] {
            let path = format!("/v1/{path}?namespace={namespace}");
            assert_eq!(person.post(&path, json!({})).status, status, "{path}");
        }
    }
    for path in ["/v1/session", "/v1/login?moved=1", "/v1/login/callback?code=a&state=b"] {
        let answer = nobody.get(path);
        let cookie = answer.header("set-cookie").unwrap_or_default();
        assert!(answer.status < 400 && !cookie.contains("duely_session"), "{path}: {answer:?}");
    }
}

#[test]
fn only_the_probes_the_console_and_sign_in_are_open() {
    let cluster = Cluster::new();
    let nobody = Caller::of(&guarded(&cluster, "m1", &[]));
    let admin = nobody.holding(ADMIN);
    admin.ok("PutNamespace", json!({"name": "own"}));
    let viewer = nobody.holding(&mint(&admin, "viewer", "VIEWER", &[]));
    let tenant = nobody.holding(&mint(&admin, "tenant", "ADMIN", &["own"]));
    let worker = nobody.holding(&mint(&admin, "pool", "WORKER", &[]));
    for path in ["/healthz", "/readyz", "/", "/assets/console.js"] {
        assert_eq!(nobody.get(path).status, 200, "{path}");
    }
    let of_runs = ["/v1/runs", "/v1/runs/r-1", "/v1/runs/r-1/steps", "/v1/approvals"];
    let of_jobs = ["/v1/jobs", "/v1/jobs/a", "/v1/jobs/a/keys", "/v1/graph", "/v1/events"];
    let of_jobs = of_jobs.into_iter().chain(["/v1/upcoming", "/v1/labels", "/v1/maintenance"]);
    for path in ["/metrics", "/v1/health"].into_iter().chain(of_jobs).chain(of_runs) {
        let codes =
            [&nobody, &worker, &tenant, &viewer].map(|who| access_code(who.get(path).status));
        let denied = Some(Code::PermissionDenied);
        assert_eq!(codes, [Some(Code::Unauthenticated), denied, denied, None], "{path}");
    }
    for (path, body) in [
        ("/v1/jobs/a/runs", json!({})),
        ("/v1/jobs/a/signals", json!({"key": "k", "name": "go"})),
        ("/v1/jobs/a/rerun", json!({"day": "2020-01-31"})),
        ("/v1/jobs/a/keys", json!({"key": "k", "concurrency": 1})),
        ("/v1/runs/r-1/signals", json!({"name": "go"})),
        ("/v1/runs/r-1/approve", json!({})),
        ("/v1/runs/r-1/reject", json!({})),
        ("/v1/runs/r-1/retry", json!({})),
        ("/v1/runs/r-1/retry", json!({"from": "a"})),
    ] {
        let statuses = [&nobody, &worker, &tenant, &viewer, &admin]
            .map(|who| who.post(path, body.clone()).status);
        assert_eq!(statuses, [401, 403, 403, 403, 404], "{path}");
    }
    for (path, expected) in
        [("/v1/events/paid", [401, 403, 403, 403, 201]), ("/v1/hooks/default/a", [401; 5])]
    {
        let everyone = [&nobody, &worker, &tenant, &viewer, &admin];
        assert_eq!(everyone.map(|who| who.post(path, json!({})).status), expected, "{path}");
    }
    let switched = [&nobody, &worker, &tenant, &viewer, &admin]
        .map(|who| who.post("/v1/maintenance", json!({"on": false})).status);
    assert_eq!(switched, [401, 403, 403, 403, 200]);
    for path in ["/v1/attempts/heartbeat", "/v1/attempts/complete", "/v1/later", "/v1/rpc/%41pply"]
    {
        assert_eq!(nobody.post(path, json!({})).status, 401, "{path}");
    }
}
