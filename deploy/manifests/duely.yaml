# Rendered from deploy/helm/duely by `make manifests`, for the namespace duely.
---
# Source: duely/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: duely-master
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: master
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: duely
      app.kubernetes.io/instance: "duely"
      app.kubernetes.io/component: master
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: duely
              app.kubernetes.io/instance: "duely"
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
---
# Source: duely/templates/network-policy.yaml
# Workers open their own links, so only Prometheus needs a way in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: duely-workers
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: worker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: duely
      app.kubernetes.io/instance: "duely"
      app.kubernetes.io/component: worker
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
---
# Source: duely/templates/master.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: duely-master
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: master
spec:
  maxUnavailable: 1
  # An outage of Kafka or etcd makes every pod unready, and must not stop nodes from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: duely
      app.kubernetes.io/instance: "duely"
      app.kubernetes.io/component: master
---
# Source: duely/templates/workers.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: duely-worker-default
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: worker
    duely/pool: duely-worker-default
spec:
  maxUnavailable: 1
  # An outage of Kafka or etcd makes every pod unready, and must not stop nodes from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: duely
      app.kubernetes.io/instance: "duely"
      app.kubernetes.io/component: worker
      duely/pool: duely-worker-default
---
# Source: duely/templates/master.yaml
apiVersion: v1
kind: Service
metadata:
  name: duely
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: master
spec:
  selector:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: master
  ports:
    - {name: http, port: 7420, targetPort: http}
---
# Source: duely/templates/master.yaml
# For direct workers. An outage of Kafka or etcd makes every master unready, and a worker that then
# reached none would stop its attempts.
apiVersion: v1
kind: Service
metadata:
  name: duely-gateway
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: master
spec:
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: master
  ports:
    # Under the name `http`, Prometheus would read each master twice.
    - {name: grpc, port: 7420, targetPort: http}
---
# Source: duely/templates/monitoring.yaml
# Only for Prometheus to find the workers by: nothing calls them.
apiVersion: v1
kind: Service
metadata:
  name: duely-workers
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: worker
    duely/metrics: "true"
  ports:
    - {name: metrics, port: 7421, targetPort: http}
---
# Source: duely/templates/master.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: duely-master
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: master
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: duely
      app.kubernetes.io/instance: "duely"
      app.kubernetes.io/component: master
  template:
    metadata:
      labels:
        app.kubernetes.io/name: duely
        app.kubernetes.io/instance: "duely"
        app.kubernetes.io/component: master
    spec:
      automountServiceAccountToken: false
      # A Service named duely would otherwise set variables that look like Duely's own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: duely
                    app.kubernetes.io/instance: "duely"
                    app.kubernetes.io/component: master
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: duely
                    app.kubernetes.io/instance: "duely"
                    app.kubernetes.io/component: master
      containers:
        - name: master
          image: "duely:0.1.0"
          command: [duely-master]
          args:
            - --listen=[::]:7420
            - --advertise=$(POD_IP)
            - --data-dir=/var/lib/duely
            - --partitions=1
            - --dispatch-partitions=24
            - --history-retention=7d
            - --log-retention=7d
            - "--allowed-host=duely"
            - "--allowed-host=duely.duely"
            - "--allowed-host=duely.duely.svc"
            - "--allowed-host=duely.duely.svc.cluster.local"
            - "--allowed-host=duely-gateway.duely.svc"
            - --public-metrics
            - "--admin-token-file=/etc/duely/admin/token"
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: DUELY_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: DUELY_LOG_FORMAT, value: "json"}
            - {name: DUELY_CLUSTER, value: "duely"}
            - {name: DUELY_ETCD, value: "http://etcd:2379"}
            - {name: DUELY_KAFKA, value: "kafka:9092"}
            - {name: DUELY_DATA_SIZE, value: "21474836480"}
          imagePullPolicy: IfNotPresent
          ports:
            - {name: http, containerPort: 7420}
          # Loading a large snapshot takes a while.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/duely}
            - {name: tmp, mountPath: /tmp}
            - {name: admin, mountPath: /etc/duely/admin, readOnly: true}
      volumes:
        - name: data
          emptyDir: {sizeLimit: 20Gi}
        - name: tmp
          emptyDir: {}
        - name: admin
          secret:
            secretName: "duely-admin"
            items: [{key: token, path: token}]
---
# Source: duely/templates/workers.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: duely-worker-default
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: worker
    duely/pool: duely-worker-default
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: duely
      app.kubernetes.io/instance: "duely"
      app.kubernetes.io/component: worker
      duely/pool: duely-worker-default
  template:
    metadata:
      labels:
        app.kubernetes.io/name: duely
        app.kubernetes.io/instance: "duely"
        app.kubernetes.io/component: worker
        duely/pool: duely-worker-default
        duely/metrics: "true"
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # A Service named duely would otherwise set variables that look like Duely's own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: duely
                    app.kubernetes.io/instance: "duely"
                    app.kubernetes.io/component: worker
                    duely/pool: duely-worker-default
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: duely
                    app.kubernetes.io/instance: "duely"
                    app.kubernetes.io/component: worker
                    duely/pool: duely-worker-default
      containers:
        - name: worker
          image: "duely:0.1.0"
          command: ["duely-worker"]
          args:
            - "--listen=[::]:7421"
            - "--namespace=default"
            - "--queue=default"
            - "--slots=64"
            - "--fast-slots=0"
            - "--drain-timeout=50s"
            - "--callback-url=http://duely.duely.svc:7420"
          env:
            - name: DUELY_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: DUELY_LOG_FORMAT, value: "json"}
            - {name: DUELY_CLUSTER, value: "duely"}
            - {name: DUELY_ETCD, value: "http://etcd:2379"}
            - {name: DUELY_KAFKA, value: "kafka:9092"}
            - {name: DUELY_TEMP_DIR, value: /var/lib/duely-scratch}
            - {name: DUELY_TEMP_SIZE, value: "1073741824"}
            - name: DUELY_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            - name: DUELY_TOKEN
              valueFrom:
                secretKeyRef: {name: "duely-worker", key: token}
            - {name: DUELY_TOKEN_FILE, value: /etc/duely/duely-token/token}
          imagePullPolicy: IfNotPresent
          ports:
            - {name: http, containerPort: 7421}
          # Loading a large snapshot takes a while.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # /tmp again, without whatever else is mounted below it, for the worker to measure and clear.
            - {name: tmp, mountPath: /var/lib/duely-scratch}
            - {name: tmp, mountPath: /tmp}
            - {name: duely-token, mountPath: /etc/duely/duely-token, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        - name: duely-token
          secret:
            secretName: "duely-worker"
            items: [{key: token, path: token}]
---
# Source: duely/templates/autoscaling.yaml
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: duely-worker-default
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    app.kubernetes.io/component: worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: duely-worker-default}
  minReplicas: 3
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: {name: kafka_consumer_lag}
        target: {type: AverageValue, averageValue: "100"}
    - type: External
      external:
        metric:
          name: duely_queue_demand
          selector:
            matchLabels:
              duely_release: "duely.duely"
              namespace: "default"
              queue: "default"
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 300}
---
# Source: duely/templates/monitoring.yaml
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: duely
  labels:
    app.kubernetes.io/name: duely
    app.kubernetes.io/instance: "duely"
    release: kube-prometheus-stack
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: duely
      app.kubernetes.io/instance: "duely"
  endpoints:
    - port: http
      interval: 15s
      # A master's `namespace` label is Duely's, not the pod's.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: duely_release, replacement: "duely.duely"}
    - port: metrics
      interval: 15s
