//! Tests of the real programs on real etcd and Kafka.
