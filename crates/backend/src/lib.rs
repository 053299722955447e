//! Topics and coordination: Kafka and etcd, or embedded.
