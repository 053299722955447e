# Secrets are only ever named here. The chart creates none.

image:
  # Build it with deploy/Dockerfile and push it where your nodes can pull it.
  repository: duely
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The prefix of topics, consumer groups and etcd keys.
cluster: duely
logFormat: json
# Where pods listen: on every address, of IPv6 and IPv4. Duely's own programs fall back on IPv4 by
# themselves. For another program, on a kernel that was started with ipv6.disable=1, set 0.0.0.0.
listenHost: "[::]"

# One `duely serve` on a persistent volume, in place of the masters. It needs no Kafka and no etcd,
# so all workers are direct. It takes the values under `master`, except `replicas`.
serve:
  enabled: false
  # Default: the Kubernetes cluster's default class.
  storageClassName: ""

kafka:
  brokers: [kafka:9092]
  # Replicas of each new topic: 3 for production. Masters make no topic until Kafka has that many
  # brokers. With 0 it is the number of `brokers` above, up to 3; if that list has one address, it is
  # the number of brokers that are up when a topic is made.
  replication: 0
  tls: false
  # A Secret with `ca.crt`. It turns TLS on.
  caSecret: ""
  # Secrets with a client certificate, as `tls.crt` and `tls.key`. One turns TLS on. Workers use the
  # masters' unless given their own.
  certSecret: ""
  workerCertSecret: ""
  # Secrets with `username` and `password`, for SASL. Workers use the masters' unless given their own.
  credentialsSecret: ""
  workerCredentialsSecret: ""
  saslMechanism: scram-sha-512
  # In place of those Secrets: a shell command that prints an OAUTHBEARER token.
  tokenCommand: ""
  # Other librdkafka settings.
  options: {}

etcd:
  # https:// turns TLS on.
  urls: [http://etcd:2379]
  # As for Kafka.
  caSecret: ""
  certSecret: ""
  workerCertSecret: ""
  credentialsSecret: ""
  workerCredentialsSecret: ""

auth:
  # A Secret whose `token` is the first admin token: `openssl rand -hex 32`. A change to it takes
  # effect with no restart.
  adminTokenSecret: duely-admin
  # Asks for no token at all. Whoever reaches a master can then run commands on the workers.
  insecure: false
  # Lets people sign in through an OpenID Connect provider. It needs master.publicUrl.
  oidc:
    issuer: ""
    clientId: duely
    # A Secret whose `secret` is the client's, and one with the provider's `ca.crt`.
    clientSecret: ""
    caSecret: ""
    scopes: [email, profile]
    nameClaim: email
    groupsClaim: groups
    # Each is GROUP=ROLE, for every namespace, or GROUP=ROLE:NAMESPACE,..
    roles: []
    sessionLifetime: 12h

tls:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes it, for the name of the
  # masters' Service: <fullname>.<namespace>.svc. Workers get only `ca.crt`.
  secret: ""

master:
  replicas: 2
  port: 7420
  # Fixed when the cluster is created.
  partitions: 1
  historyRetention: 7d
  # Such as 10Gi: the most that a partition's history may take, in the index and in the journal each.
  historyMaxBytes: ""
  # Publishes every finished run on Kafka, for a warehouse, and keeps it there for this long.
  finishedTopic: false
  finishedRetention: 7d
  logRetention: 7d
  # Other names by which browsers and HTTP clients reach the masters, such as an Ingress's.
  allowedHosts: []
  # The console's address as people reach it, for signing in and for links in alerts.
  publicUrl: ""
  # A Secret whose `url` gets the alerts.
  alertWebhookSecret: ""
  # For each Duely namespace, a Secret whose keys are the names of the secrets of its webhooks and
  # alert routes, such as {shop: shop-webhooks}. A change to one takes effect with no restart.
  webhookSecrets: {}
  # The history index, which keeps within this size. It is a cache, which a new pod fills from Kafka.
  # With `serve`, the size of the volume that holds everything.
  dataSize: 20Gi
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  nodeSelector: {}
  tolerations: []

# One Deployment for each entry. An entry overrides `workerDefaults`, and its key is its queue's name
# unless it gives `queue`.
workers:
  default: {}

workerDefaults:
  namespace: default
  # A direct worker gets the masters' address in place of Kafka's and etcd's. Its settings come as
  # DUELY_* variables and not as flags, so that its program can be in any language.
  direct: false
  # An image of your own, with your jobs' tools or handlers, and its program. With `command: []`, that
  # is the image's own entry point.
  image: ""
  command: [duely-worker]
  # A Secret whose `token` has the worker role: `duely token create NAME --role worker`.
  tokenSecret: duely-worker
  # Also mounts that token as a file, so that a new one needs no restart. A shell job could read the
  # file, so `auto` leaves out a pool that allows those.
  tokenFile: auto
  port: 7421
  # Turn this off for a program that does not serve /healthz and /readyz on that port.
  probes: true
  # Whether Prometheus reads /metrics on that port. `auto` leaves out a direct worker whose command is
  # not duely-worker, since only the Rust SDK serves metrics.
  metrics: auto
  # This pool's own client certificates, in place of kafka.workerCertSecret and etcd.workerCertSecret.
  kafkaCertSecret: ""
  etcdCertSecret: ""
  slots: 64
  fastSlots: 0
  allowShell: false
  labels: {}
  # The hosts that HTTP jobs may reach; empty means all but link-local ones.
  httpAllow: []
  # A Secret whose keys are offered to jobs as their `secrets`.
  jobSecrets: ""
  # The pod's grace period is 10 s longer. Cluster Autoscaler allows 600 s by default.
  drainTimeoutSeconds: 50
  # The size of /tmp. A worker stops the attempt that would fill it.
  tmpSize: 1Gi
  # Runs jobs that have `run: {pod: ...}`. The pool gets a ServiceAccount, unless `serviceAccountName`
  # names one, and a Role in each namespace.
  pods:
    enabled: false
    # The Kubernetes namespaces that jobs may use, which must exist. The first is the default. Keep
    # them apart from Duely's own: a pod can mount any Secret of its namespace.
    namespaces: []
    # The ServiceAccounts that jobs may use, besides `default`.
    serviceAccounts: []
  # Only a worker with a ServiceAccount of its own gets a token for the Kubernetes API.
  serviceAccountName: ""
  # `replicas` counts only when autoscaling.mode is none.
  replicas: 3
  # 0 needs autoscaling.mode keda, or autoscaling.hpa.scaleToZero.
  minReplicas: 3
  maxReplicas: 20
  lagTarget: 100
  # A worker stops its largest shell attempt before the container reaches its limit of memory.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  nodeSelector: {}
  tolerations: []

autoscaling:
  # hpa, keda or none. `hpa` needs deploy/prometheus-adapter.values.yaml.
  mode: hpa
  scaleDownStabilizationSeconds: 300
  hpa:
    # Set this if the API server and the controller manager have the feature gate HPAScaleToZero.
    scaleToZero: false
  keda:
    # KEDA looks names up from its own namespace. So here and in kafka.brokers, a host with no dot is
    # taken for a Service in this release's namespace.
    prometheusAddress: http://prometheus-operated.monitoring.svc:9090
    # A TriggerAuthentication for Kafka. Default: one with the Secrets that the pool itself uses.
    kafkaAuthentication: ""
    # Changes to the Kafka trigger's metadata, such as `bootstrapServers`. "" removes a key.
    kafkaMetadata: {}

serviceMonitor:
  enabled: true
  interval: 15s
  # kube-prometheus-stack reads only the ServiceMonitors that are labelled with its Helm release's name.
  labels: {release: kube-prometheus-stack}
  # A Secret whose `token` has the viewer role. Without one, the masters' metrics need no token.
  tokenSecret: ""

networkPolicy:
  enabled: true
  # Who may reach the API, besides Duely's own pods and `monitoring`.
  clients:
    - podSelector: {}
  monitoring:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Egress rules for workers, on top of DNS and the masters. Unless all workers are direct, they
  # must allow Kafka and etcd. Empty leaves egress open.
  workerEgress: []
  # With `workerEgress`, how pools that run pods reach the API server. A policy cannot name it, so add
  # `to` with the addresses from `kubectl get endpointslice kubernetes -n default`.
  apiServerEgress:
    - ports: [{port: 443}, {port: 6443}]
