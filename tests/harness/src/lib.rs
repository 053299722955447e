//! Starts etcd, Kafka and Duely's programs for tests.
