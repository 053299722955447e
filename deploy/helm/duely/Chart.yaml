apiVersion: v2
name: duely
description: A distributed job scheduler on Kafka and etcd
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
