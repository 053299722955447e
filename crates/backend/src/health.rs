//! Whether the services can be reached.

use std::fmt;

/// What is unreachable. It displays as one line, fit for `/readyz`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// Why Kafka cannot be used, if it cannot.
    pub kafka: Option<String>,
    /// Why etcd cannot be used, if it cannot.
    pub etcd: Option<String>,
}

impl Health {
    /// Whether both services answer.
    pub fn is_ok(&self) -> bool {
        self.kafka.is_none() && self.etcd.is_none()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.kafka, &self.etcd) {
            (None, None) => f.write_str("ok"),
            (Some(one), None) | (None, Some(one)) => f.write_str(one),
            (Some(kafka), Some(etcd)) => write!(f, "{kafka}; {etcd}"),
        }
    }
}
