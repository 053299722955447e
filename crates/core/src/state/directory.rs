//! Namespaces, tokens and sessions.

use std::sync::Arc;

use duely_proto::DEFAULT;
use duely_proto::store::StoredSecret;
use duely_proto::store::stored_secret::Kind;
use duely_proto::v1::{Namespace, Token};
use imbl::OrdMap;

use crate::time::Span;

/// Partition 0's directory speaks for the cluster; another's holds only its own namespaces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directory {
    pub(crate) namespaces: OrdMap<String, Namespace>,
    /// By the hash of the secret.
    pub(crate) tokens: OrdMap<Vec<u8>, Arc<Token>>,
    /// Sessions, and tokens' former secrets. By hash too.
    pub(crate) secrets: OrdMap<Vec<u8>, Arc<StoredSecret>>,
}

impl Directory {
    /// True only if neither has changed since one was cloned from the other. It costs nothing.
    pub fn same_as(&self, other: &Directory) -> bool {
        self.namespaces.ptr_eq(&other.namespaces)
            && self.tokens.ptr_eq(&other.tokens)
            && self.secrets.ptr_eq(&other.secrets)
    }

    /// `default` always exists, in partition 0.
    pub fn namespace(&self, name: &str) -> Option<Namespace> {
        let implied =
            || (name == DEFAULT).then(|| Namespace { name: name.into(), ..<_>::default() });
        self.namespaces.get(name).cloned().or_else(implied)
    }

    pub fn namespaces(&self) -> Vec<Namespace> {
        let others = self.namespaces.values().filter(|namespace| namespace.name != DEFAULT);
        self.namespace(DEFAULT).into_iter().chain(others.cloned()).collect()
    }

    /// Whether an admin has allowed the namespace's jobs to read this Kafka topic.
    pub(crate) fn may_read(&self, namespace: &str, topic: &str) -> bool {
        let allowed = self.namespaces.get(namespace).and_then(|it| it.kafka_topics.as_ref());
        allowed.is_some_and(|allowed| allowed.names.iter().any(|name| name == topic))
    }

    /// The longest that an attempt may run in the namespace.
    pub(crate) fn max_attempt_age(&self, namespace: &str) -> Option<Span> {
        self.namespaces.get(namespace)?.max_attempt_age.map(Span::of)
    }

    pub fn max_attempt_age_us(&self, namespace: &str) -> Option<i64> {
        self.max_attempt_age(namespace).map(|age| age.0)
    }

    pub fn token(&self, hash: &[u8; 32]) -> Option<&Token> {
        self.tokens.get(&hash[..]).map(Arc::as_ref)
    }

    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<Token> = self.tokens.values().map(|token| (**token).clone()).collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// Each token with the hash of its present secret.
    pub fn hashed_tokens(&self) -> impl Iterator<Item = (&[u8], &Token)> {
        self.tokens.iter().map(|(hash, token)| (&hash[..], &**token))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &StoredSecret> {
        self.secrets.values().map(Arc::as_ref)
    }

    pub(crate) fn put_secret(&mut self, secret: StoredSecret) {
        self.secrets.insert(secret.hash.clone(), Arc::new(secret));
    }

    /// For a backup's directory, as it replaces the target's. Its own sessions go, since their
    /// people may have signed out since.
    pub(crate) fn adopt_secrets(&mut self, target: &Directory) {
        let own = std::mem::replace(&mut self.secrets, target.secrets.clone());
        for (hash, secret) in own.into_iter().filter(|(_, it)| it.kind() != Kind::Session) {
            self.secrets.entry(hash).or_insert(secret);
        }
    }

    pub(crate) fn token_hash(&self, name: &str) -> Option<&Vec<u8>> {
        self.tokens.iter().find(|(_, token)| token.name == name).map(|(hash, _)| hash)
    }
}
