//! Workers, queues, limits, namespaces and tokens, as an operator changes them.

use duely_proto::store::event::Kind;
use duely_proto::store::{Named, QueuePaused, StoredLimit, StoredToken};
use duely_proto::time::timestamp;
use duely_proto::v1::{NameRequest, Namespace, PauseRequest, Role, SetLimitRequest, Token};
use duely_proto::{DEFAULT, limits, or_default};

use super::Leader;
use crate::line::GateKey;
use crate::state::WorkerId;
use crate::{Refusal, RefusalKind, Reply};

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
        Ok(Reply::Done)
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
        self.audit(
            actor,
            &namespace,
            "limit.set",
            &name,
            value.map_or("unlimited".into(), |value| value.to_string()),
        );
        self.record(Kind::LimitSet(StoredLimit { namespace, name, value }));
        self.resize_gate(gate);
        Ok(Reply::Done)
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
        self.record(Kind::NamespacePut(namespace.clone()));
        if namespace.partition == self.config.partition {
            let Namespace { max_jobs, max_pending_runs, max_submit_rate, .. } = namespace;
            let detail = format!(
                "quotas: {max_jobs} jobs, {max_pending_runs} pending runs, {max_submit_rate} a second"
            );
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
        self.submit_debts.remove(name);
        self.record(Kind::NamespaceDeleted(name.into()));
        self.audit(actor, DEFAULT, "namespace.delete", name, String::new());
        Ok(Reply::Done)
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
