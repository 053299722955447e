//! Workers, queues, limits, namespaces and tokens, as an operator changes them.

use duely_proto::store::event::Kind;
use duely_proto::store::{Named, QueuePaused, StoredLimit, StoredToken};
use duely_proto::time::timestamp;
use duely_proto::v1::{NameRequest, Namespace, PauseRequest, Role, SetLimitRequest, Token};
use duely_proto::{DEFAULT, limits, or_default};
use duely_spec::template;

use super::Leader;
use super::jobs::pause_change;
use crate::command::newer_in;
use crate::line::GateKey;
use crate::state::WorkerId;
use crate::{Refusal, RefusalKind, Reply};

/// How many queues a namespace may have paused, and how many limits set.
const MOST_PAUSED_QUEUES: usize = 10_000;
const MOST_LIMITS: usize = 1_000_000;

fn check_name(kind: &str, name: &str) -> Result<(), Refusal> {
    duely_spec::validate_name(kind, name).map_err(|cause| Refusal::invalid(cause.to_string()))
}

impl Leader {
    pub(super) fn drain_worker(
        &mut self,
        actor: &str,
        request: &NameRequest,
    ) -> Result<Reply, Refusal> {
        let (ns, name) = (or_default(&request.namespace), &request.name);
        let named = self.state.workers.values().map(|worker| &worker.info).filter(|info| {
            info.namespace == ns && (info.name == *name || format!("{:016x}", info.id) == *name)
        });
        let ids: Vec<WorkerId> = named.map(|info| WorkerId(info.id)).collect();
        if ids.is_empty() {
            return Err(Refusal::not_found(format!(
                "there is no worker {name:?} in namespace {ns}"
            )));
        }
        for id in ids {
            self.record(Kind::WorkerDraining(id.0));
            self.order_drain(id);
            self.review_worker(id);
        }
        self.audit(actor, ns, "worker.drain", name, String::new());
        Ok(Reply::Done)
    }

    pub(super) fn pause_queue(
        &mut self,
        actor: &str,
        request: PauseRequest,
        pause: bool,
    ) -> Result<Reply, Refusal> {
        let (namespace, PauseRequest { name, note, .. }) =
            (self.namespace(&request.namespace)?.name, request);
        check_name("queue", &name)?;
        Refusal::check_size("note", &note, limits::TEXT)?;
        let earlier = self.state.queue_pause(&namespace, &name);
        let paused = self.state.tenants.get(&*namespace).map_or(0, |it| it.paused_queues.len());
        if pause && earlier.is_none() && paused >= MOST_PAUSED_QUEUES {
            let message =
                format!("namespace {namespace} has {paused} paused queues, the most it may");
            return Err(Refusal::exhausted(message));
        }
        let is_used = self.state.names_queue(&namespace, &name)
            || self.busy_queues(&namespace).any(|queue| queue == name);
        let unused = (!is_used && (pause || earlier.is_none()))
            .then(|| format!("no job, run or worker uses a queue named {name:?}"));
        let Some(warning) = pause_change(earlier.map(String::as_str), pause, &note) else {
            return Ok(Reply::with_warnings(unused));
        };
        let queue = Some(Named { namespace: namespace.clone(), name: name.clone() });
        self.record(Kind::QueuePaused(QueuePaused { queue, note: pause.then(|| note.clone()) }));
        self.audit(
            actor,
            &namespace,
            if pause { "queue.pause" } else { "queue.resume" },
            &name,
            note,
        );
        if let Some(queue) = self.line.queue_named(&namespace, &name) {
            self.reseat(|entry| entry.queue == queue);
        }
        Ok(Reply::with_warnings(unused.into_iter().chain(warning)))
    }

    pub(super) fn set_limit(
        &mut self,
        actor: &str,
        request: SetLimitRequest,
    ) -> Result<Reply, Refusal> {
        let (namespace, SetLimitRequest { name, value, .. }) =
            (self.namespace(&request.namespace)?.name, request);
        Refusal::check_size("name", &name, limits::KEY)?;
        if name.is_empty() {
            return Err(Refusal::invalid("name: it is empty"));
        }
        let gate = GateKey::Limit(namespace.as_str().into(), name.as_str().into());
        let is_set = self.state.limit(&namespace, &name).is_some();
        let set = self.state.tenants.get(&*namespace).map_or(0, |tenant| tenant.limits.len());
        if value.is_some() && !is_set && set >= MOST_LIMITS {
            let message = format!("namespace {namespace} has {set} limits set, the most it may");
            return Err(Refusal::exhausted(message));
        }
        let is_used = self.line.gates.contains_key(&gate) || (is_set && value.is_none());
        let warning = if is_used { None } else { self.unused_limit(&namespace, &name) };
        self.audit(
            actor,
            &namespace,
            "limit.set",
            &name,
            value.map_or("unlimited".into(), |value| value.to_string()),
        );
        self.record(Kind::LimitSet(StoredLimit { namespace, name, value }));
        self.resize_gate(gate);
        Ok(Reply::with_warnings(warning))
    }

    /// The warning for a limit that no job's `limit` is likely to come to.
    fn unused_limit(&self, namespace: &str, name: &str) -> Option<String> {
        let is_pattern = name.contains(['*', '?', '{']);
        let gives_it = |limit: &str| match is_pattern {
            true => template::render(limit, &<_>::default(), None).is_ok_and(|text| text == name),
            false => template::can_give(limit, name),
        };
        let hint =
            if is_pattern { ": a name is no pattern, so set each one by itself" } else { "" };
        (!self.state.limits_named(namespace).any(gives_it))
            .then(|| format!("no job or run uses a limit named {name:?}{hint}"))
    }

    pub(super) fn put_namespace(
        &mut self,
        actor: &str,
        mut namespace: Namespace,
    ) -> Result<Reply, Refusal> {
        check_name("namespace", &namespace.name)?;
        let all = self.state.directory.namespaces();
        let load =
            |partition: &u32| all.iter().filter(|known| known.partition == *partition).count();
        namespace.partition = match self.state.directory.namespace(&namespace.name) {
            _ if self.config.partition != 0 => self.config.partition,
            Some(known) => known.partition,
            None => (0..self.config.partitions).min_by_key(load).unwrap_or(0),
        };
        let known = self.state.directory.namespace(&namespace.name);
        let earlier = known.clone().unwrap_or_default();
        namespace.max_queues = namespace.max_queues.or(earlier.max_queues).filter(|n| *n != 0);
        namespace.max_pending_bytes =
            namespace.max_pending_bytes.or(earlier.max_pending_bytes).filter(|n| *n != 0);
        let newer_field = newer_in("duely.v1.Namespace", [&namespace]);
        self.check_format(newer_field.as_ref())?;
        self.raise_format(newer_field.as_ref());
        if known.is_none() {
            // The first release left a deleted namespace's name in its tokens.
            self.withdraw_tokens(actor, &namespace.name);
        }
        self.record(Kind::NamespacePut(namespace.clone()));
        if namespace.partition == self.config.partition {
            let Namespace { max_jobs, max_pending_runs, max_submit_rate, .. } = namespace;
            let mut detail = format!(
                "quotas: {max_jobs} jobs, {max_pending_runs} pending runs, {max_submit_rate} a second"
            );
            detail.extend(namespace.max_queues.map(|most| format!(", {most} queues")));
            detail
                .extend(namespace.max_pending_bytes.map(|most| format!(", {most} pending bytes")));
            self.audit(actor, &namespace.name, "namespace.set", &namespace.name, detail);
        }
        Ok(Reply::Namespace(namespace))
    }

    pub(super) fn delete_namespace(&mut self, actor: &str, name: &str) -> Result<Reply, Refusal> {
        let (name, counts) = (or_default(name), self.state.counts(or_default(name)));
        let workers =
            self.state.workers.values().filter(|worker| worker.info.namespace == name).count();
        if name == DEFAULT {
            return Err(Refusal::precondition("namespace default cannot be deleted"));
        } else if self.state.directory.namespace(name).is_none() && self.config.partition == 0 {
            return Err(Refusal::not_found(format!("there is no namespace {name:?}")));
        } else if counts.jobs + counts.pending_runs > 0 || workers > 0 {
            return Err(Refusal::precondition(format!(
                "namespace {name} still has {} jobs, {} unfinished runs and {workers} workers",
                counts.jobs, counts.pending_runs
            )));
        }
        self.paces.remove(name);
        let warnings = self.withdraw_tokens(actor, name);
        self.record(Kind::NamespaceDeleted(name.into()));
        self.audit(actor, DEFAULT, "namespace.delete", name, String::new());
        Ok(Reply::with_warnings(warnings))
    }

    /// Takes a namespace out of every token, and revokes those that named no other: a token that
    /// names none holds everywhere. Gives a line on each.
    fn withdraw_tokens(&mut self, actor: &str, namespace: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for (hash, token) in self.state.directory.tokens.clone() {
            let mut token = (*token).clone();
            if token.namespaces.extract_if(.., |name| name == namespace).count() == 0 {
                continue;
            }
            let (name, detail) = (token.name.clone(), format!("namespace {namespace} was deleted"));
            if token.namespaces.is_empty() {
                self.record(Kind::TokenRevoked(name.clone()));
                self.audit(actor, DEFAULT, "token.revoke", &name, detail);
                lines.push(format!("token {name} held only there, and is revoked"));
            } else {
                self.record(Kind::TokenPut(StoredToken { token: Some(token), hash }));
                self.audit(actor, DEFAULT, "token.narrow", &name, detail);
                lines.push(format!("token {name} keeps its other namespaces"));
            }
        }
        lines
    }

    pub(super) fn create_token(
        &mut self,
        actor: &str,
        mut token: Token,
        hash: [u8; 32],
    ) -> Result<Reply, Refusal> {
        check_name("token", &token.name)?;
        if token.role() == Role::Unspecified {
            return Err(Refusal::invalid("role: it must be viewer, operator, admin or worker"));
        } else if self.state.directory.token_hash(&token.name).is_some() {
            return Err(Refusal::new(
                RefusalKind::Conflict,
                format!("token {:?} exists already", token.name),
            ));
        } else if let Some(name) =
            token.namespaces.iter().find(|name| self.state.directory.namespace(name).is_none())
        {
            return Err(Refusal::not_found(format!("namespaces: there is no namespace {name:?}")));
        }
        (token.created, token.creator) = (Some(timestamp(self.now.wall)), actor.into());
        let role = token.role().as_str_name().trim_start_matches("ROLE_").to_lowercase();
        let scope = if token.namespaces.is_empty() {
            "every namespace".into()
        } else {
            token.namespaces.join(", ")
        };
        self.audit(actor, DEFAULT, "token.create", &token.name, format!("{role} in {scope}"));
        self.record(Kind::TokenPut(StoredToken {
            token: Some(token.clone()),
            hash: hash.to_vec(),
        }));
        Ok(Reply::Token(token))
    }

    pub(super) fn revoke_token(&mut self, actor: &str, name: String) -> Result<Reply, Refusal> {
        if self.state.directory.token_hash(&name).is_none() {
            return Err(Refusal::not_found(format!("there is no token {name:?}")));
        }
        self.audit(actor, DEFAULT, "token.revoke", &name, String::new());
        self.record(Kind::TokenRevoked(name));
        Ok(Reply::Done)
    }
}
