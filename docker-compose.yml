# A cluster to try Duely with: `docker compose up --build`, then http://127.0.0.1:7420.
# Kafka is at 127.0.0.1:9092.
#
# It asks for no token, and so publishes its ports on loopback only. One broker and one etcd member
# survive no loss of a disk; docs/deploying.md has what production needs.
name: duely

x-duely: &duely
  image: duely:0.1.0
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  environment:
    DUELY_ETCD: http://etcd:2379
    DUELY_KAFKA: kafka:9092

services:
  etcd:
    build:
      dockerfile_inline: |
        FROM debian:trixie-slim
        RUN apt-get update && apt-get install -y --no-install-recommends etcd-server
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    volumes: [etcd:/data]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # A client goes on to the address that its listener advertises, so the host needs its own.
      KAFKA_LISTENERS: PLAINTEXT://:9092,HOST://:9094,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    ports: ["127.0.0.1:9092:9094"]
    volumes: [kafka:/var/lib/kafka/data]

  master-1:
    <<: *duely
    build: {context: ., dockerfile: deploy/Dockerfile}
    command:
      - duely-master
      - --name=master-1
      - --listen=0.0.0.0:7420
      - --advertise=master-1:7420
      - --data-dir=/var/lib/duely
      - --insecure
    ports: ["127.0.0.1:7420:7420"]
    volumes: [master-1:/var/lib/duely]
    tmpfs: [/tmp]

  master-2:
    <<: *duely
    pull_policy: never
    depends_on: [master-1]
    command:
      - duely-master
      - --name=master-2
      - --listen=0.0.0.0:7420
      - --advertise=master-2:7420
      - --data-dir=/var/lib/duely
      - --insecure
    ports: ["127.0.0.1:7421:7420"]
    volumes: [master-2:/var/lib/duely]
    tmpfs: [/tmp]

  worker:
    <<: *duely
    pull_policy: never
    depends_on: [master-1]
    command: [duely-worker, --allow-shell, --slots=16]
    deploy: {replicas: 2}
    stop_grace_period: 30s
    tmpfs: [/tmp]

volumes:
  etcd:
  kafka:
  master-1:
  master-2:
