//! Namespaces and tokens.

use std::sync::Arc;

use duely_proto::DEFAULT;
use duely_proto::v1::{Namespace, Token};
use imbl::OrdMap;

/// Partition 0's directory speaks for the cluster; another's holds only its own namespaces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directory {
    pub(crate) namespaces: OrdMap<String, Namespace>,
    /// By the hash of the secret.
    pub(crate) tokens: OrdMap<Vec<u8>, Arc<Token>>,
}

impl Directory {
    /// True only if neither has changed since one was cloned from the other. It costs nothing.
    pub fn same_as(&self, other: &Directory) -> bool {
        self.namespaces.ptr_eq(&other.namespaces) && self.tokens.ptr_eq(&other.tokens)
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

    pub fn token(&self, hash: &[u8; 32]) -> Option<&Token> {
        self.tokens.get(&hash[..]).map(Arc::as_ref)
    }

    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<Token> = self.tokens.values().map(|token| (**token).clone()).collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    pub(crate) fn token_hash(&self, name: &str) -> Option<&Vec<u8>> {
        self.tokens.iter().find(|(_, token)| token.name == name).map(|(hash, _)| hash)
    }
}
