{{- $name := include "duely.fullname" . }}
{{- $labels := include "duely.masterSelector" . }}
{{- $host := include "duely.serviceHost" . }}
{{- $master := .Values.master }}
{{- $serve := .Values.serve.enabled }}
{{- $certs := dict "kafka" .Values.kafka.certSecret "etcd" .Values.etcd.certSecret }}
{{- $secrets := dict "root" . "role" $master "backend" (not $serve) "certs" $certs "serves" true }}
{{- $_ := set $secrets "own" (include "duely.signInSecrets" . | fromJson) }}
{{- $hooked := keys (default (dict) $master.webhookSecrets) | sortAlpha }}
{{- /* A queue's topic needs a Kafka partition for each worker, and one surging in a rollout. */}}
{{- $partitions := 24 }}
{{- range include "duely.pools" . | fromJsonArray }}
{{- $partitions = max $partitions (add1 .maxReplicas) (add1 .replicas) }}
{{- end }}
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" $serve }}
metadata:
  name: {{ $name }}-master
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if $serve }}
  replicas: 1
  serviceName: {{ $name }}
  # Otherwise a pod that never becomes ready would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.serve.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $master.dataSize }}}
  {{- else }}
  replicas: {{ $master.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "duely.pod" (dict "root" . "role" $master "labels" $labels) | nindent 6 }}
      containers:
        - name: master
          image: {{ include "duely.image" . | quote }}
          command: {{ ternary "[duely, serve]" "[duely-master]" $serve }}
          args:
            - --listen={{ include "duely.listenHost" . }}:{{ $master.port }}
            - --advertise=$(POD_IP)
            - --data-dir=/var/lib/duely
            - --partitions={{ $master.partitions }}
            {{- if $serve }}
            - --slots=0
            {{- else }}
            - --dispatch-partitions={{ $partitions }}
            {{- with include "duely.replication" . }}
            - --replication={{ . }}
            {{- end }}
            {{- end }}
            - --history-retention={{ $master.historyRetention }}
            {{- with $master.historyMaxBytes }}
            - --history-max-bytes={{ include "duely.bytes" (dict "name" "master.historyMaxBytes" "value" .) }}
            {{- end }}
            {{- if $master.finishedTopic }}
            {{- if $serve }}
            {{- fail "master.finishedTopic: it needs Kafka, which one server does not use" }}
            {{- end }}
            - --finished-topic
            - --finished-retention={{ $master.finishedRetention | default "7d" }}
            {{- end }}
            - --log-retention={{ $master.logRetention }}
            {{- range concat (list $name (printf "%s.%s" $name .Release.Namespace) $host (printf "%s.cluster.local" $host) (include "duely.gatewayHost" .)) $master.allowedHosts }}
            - {{ printf "--allowed-host=%s" . | quote }}
            {{- end }}
            {{- with $master.publicUrl }}
            - {{ printf "--public-url=%s" . | quote }}
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/etc/duely/tls/tls.crt
            - --tls-key=/etc/duely/tls/tls.key
            {{- end }}
            {{- if $master.webhookSecrets }}
            - --webhook-secrets=/etc/duely/webhooks
            {{- end }}
            {{- if .Values.auth.insecure }}
            - --insecure
            {{- else if and .Values.serviceMonitor.enabled (not .Values.serviceMonitor.tokenSecret) }}
            - --public-metrics
            {{- end }}
            {{- range include "duely.signInFlags" . | fromJsonArray }}
            - {{ printf "--%s" . | quote }}
            {{- end }}
            {{- range $master.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "duely.env" . | nindent 12 }}
            {{- if not $serve }}
            {{- include "duely.backendEnv" (dict "root" . "kafka" .Values.kafka.credentialsSecret "etcd" .Values.etcd.credentialsSecret "certs" $certs) | nindent 12 }}
            {{- with $master.dataSize }}
            - {name: DUELY_DATA_SIZE, value: {{ include "duely.bytes" (dict "name" "master.dataSize" "value" .) | quote }}}
            {{- end }}
            {{- end }}
            {{- with $master.alertWebhookSecret }}
            {{- include "duely.secretEnv" (dict "name" "DUELY_ALERT_WEBHOOK" "secret" . "key" "url") | nindent 12 }}
            {{- end }}
            {{- with $master.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "duely.container" (dict "root" . "role" $master "scheme" (ternary "HTTP" "HTTPS" (empty .Values.tls.secret))) | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/duely}
            {{- range $index, $namespace := $hooked }}
            - {name: webhooks-{{ $index }}, mountPath: {{ printf "/etc/duely/webhooks/%s" $namespace | quote }}, readOnly: true}
            {{- end }}
            {{- include "duely.mounts" $secrets | nindent 12 }}
      volumes:
        {{- if not $serve }}
        - name: data
          emptyDir: {sizeLimit: {{ $master.dataSize }}}
        {{- end }}
        {{- range $index, $namespace := $hooked }}
        - name: webhooks-{{ $index }}
          # A tenant's missing Secret must not keep the masters from starting.
          secret: {secretName: {{ get $master.webhookSecrets $namespace | quote }}, optional: true}
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- include "duely.volumes" $secrets | trim | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: {{ $master.port }}, targetPort: http}
---
# For direct workers. An outage of Kafka or etcd makes every master unready, and a worker that then
# reached none would stop its attempts.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-gateway
  labels: {{- $labels | nindent 4 }}
spec:
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    # Under the name `http`, Prometheus would read each master twice.
    - {name: grpc, port: {{ $master.port }}, targetPort: http}
---
{{ include "duely.disruptionBudget" (dict "name" (printf "%s-master" $name) "labels" $labels) }}
