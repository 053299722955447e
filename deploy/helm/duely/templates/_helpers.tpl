{{- define "duely.fullname" -}}
{{- ternary .Release.Name (printf "%s-duely" .Release.Name) (contains "duely" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "duely.serviceHost" -}}
{{ include "duely.fullname" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The Service of direct workers. */}}
{{- define "duely.gatewayHost" -}}
{{ include "duely.fullname" . }}-gateway.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Tells this release's series from another's in Prometheus. */}}
{{- define "duely.releaseLabel" -}}
{{ printf "%s.%s" .Release.Name .Release.Namespace | trunc 63 | trimAll "-." }}
{{- end }}

{{- define "duely.selector" -}}
app.kubernetes.io/name: duely
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "duely.masterSelector" -}}
{{ include "duely.selector" . }}
app.kubernetes.io/component: master
{{- end }}

{{- define "duely.workerSelector" -}}
{{ include "duely.selector" . }}
app.kubernetes.io/component: worker
{{- end }}

{{- define "duely.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "duely.listenHost" -}}
{{ .Values.listenHost | default "[::]" }}
{{- end }}

{{/* A quantity such as 1Gi, 500M or 1e9 in bytes. Takes the `value`, and its `name` for an error. */}}
{{- define "duely.bytes" -}}
{{- $text := toString .value }}
{{- $unit := regexFind "[kKMGTP]i?$" $text }}
{{- $number := float64 (trimSuffix $unit $text) }}
{{- if not (gt $number 0.0) }}
{{- fail (printf "%s: %q is not a size, such as 512Mi or 20Gi" .name $text) }}
{{- end }}
{{- range until (get (dict "K" 1 "M" 2 "G" 3 "T" 4 "P" 5) (upper (trunc 1 $unit)) | int) }}
{{- $number = mulf $number (ternary 1024 1000 (hasSuffix "i" $unit)) }}
{{- end }}
{{- int64 $number }}
{{- end }}

{{/* The replicas of each new topic. Empty if unknown: one address may stand for any number of brokers. */}}
{{- define "duely.replication" -}}
{{- if .Values.kafka.replication -}}
{{ .Values.kafka.replication }}
{{- else if gt (len .Values.kafka.brokers) 1 -}}
{{ min 3 (len .Values.kafka.brokers) }}
{{- end -}}
{{- end }}

{{/* Takes `name`, `secret` and `key`. */}}
{{- define "duely.secretEnv" -}}
- name: {{ .name }}
  valueFrom:
    secretKeyRef: {name: {{ .secret | quote }}, key: {{ .key }}}
{{- end }}

{{/* What masters and all workers share. */}}
{{- define "duely.env" -}}
- name: DUELY_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- {name: DUELY_LOG_FORMAT, value: {{ .Values.logFormat | quote }}}
{{- if .Values.tls.secret }}
- {name: DUELY_TLS_CA, value: /etc/duely/tls/ca.crt}
- {name: DUELY_TLS_NAME, value: {{ include "duely.serviceHost" . }}}
{{- end }}
{{- end }}

{{/*
How to reach Kafka and etcd. Takes `root`, the role's `kafka` and `etcd` Secrets with passwords, and
its `certs`.
*/}}
{{- define "duely.backendEnv" -}}
{{- $values := .root.Values -}}
- {name: DUELY_CLUSTER, value: {{ $values.cluster | quote }}}
- {name: DUELY_ETCD, value: {{ join "," $values.etcd.urls | quote }}}
- {name: DUELY_KAFKA, value: {{ join "," $values.kafka.brokers | quote }}}
{{- if $values.kafka.tls }}
- {name: DUELY_KAFKA_TLS, value: "true"}
{{- end }}
{{- if $values.kafka.caSecret }}
- {name: DUELY_KAFKA_CA, value: /etc/duely/kafka/ca.crt}
{{- end }}
{{- if $values.etcd.caSecret }}
- {name: DUELY_ETCD_CA, value: /etc/duely/etcd/ca.crt}
{{- end }}
{{- range $service, $secret := .certs }}
{{- if $secret }}
- {name: DUELY_{{ upper $service }}_CERT, value: /etc/duely/client-{{ $service }}/tls.crt}
- {name: DUELY_{{ upper $service }}_KEY, value: /etc/duely/client-{{ $service }}/tls.key}
{{- end }}
{{- end }}
{{- with $values.kafka.tokenCommand }}
- {name: DUELY_KAFKA_TOKEN_COMMAND, value: {{ . | quote }}}
{{- end }}
{{- with $values.kafka.options }}
- name: DUELY_KAFKA_OPTION
  value: |
    {{- range $key, $value := . }}
    {{ $key }}={{ ternary $value (toJson $value) (kindIs "string" $value) }}
    {{- end }}
{{- end }}
{{- with .kafka }}
- {name: DUELY_KAFKA_SASL_MECHANISM, value: {{ $values.kafka.saslMechanism | quote }}}
{{ include "duely.secretEnv" (dict "name" "DUELY_KAFKA_USER" "secret" . "key" "username") }}
{{ include "duely.secretEnv" (dict "name" "DUELY_KAFKA_PASSWORD" "secret" . "key" "password") }}
{{- end }}
{{- with .etcd }}
{{ include "duely.secretEnv" (dict "name" "DUELY_ETCD_USER" "secret" . "key" "username") }}
{{ include "duely.secretEnv" (dict "name" "DUELY_ETCD_PASSWORD" "secret" . "key" "password") }}
{{- end }}
{{- end }}

{{/*
The Secrets that are mounted under /etc/duely, as a JSON object by directory. Takes `root`,
`backend`: whether the pod reaches Kafka and etcd, and `certs`: its client certificates for them.
*/}}
{{- define "duely.mounted" -}}
{{- $values := .root.Values }}
{{- $backend := dict "kafka" $values.kafka.caSecret "etcd" $values.etcd.caSecret "client-kafka" .certs.kafka "client-etcd" .certs.etcd }}
{{- toJson (merge (dict "tls" $values.tls.secret) (ternary $backend dict .backend)) }}
{{- end }}

{{/*
Takes what `duely.mounted` does, the role's values as `role`, and `own`: by directory, a further
Secret and its one key.
*/}}
{{- define "duely.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- range $name, $secret := include "duely.mounted" . | fromJson }}
{{- if $secret }}
- {name: {{ $name }}, mountPath: /etc/duely/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}
{{- range $name, $_ := .own }}
- {name: {{ $name }}, mountPath: /etc/duely/{{ $name }}, readOnly: true}
{{- end }}
{{- with .role.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Also takes `serves`: whether the pod gets the TLS key as well as the authorities. */}}
{{- define "duely.volumes" -}}
{{- range $name, $secret := include "duely.mounted" . | fromJson }}
{{- if $secret }}
- name: {{ $name }}
  secret:
    secretName: {{ $secret | quote }}
    {{- if hasPrefix "client-" $name }}
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
    {{- else if not (and $.serves (eq $name "tls")) }}
    items: [{key: ca.crt, path: ca.crt}]
    {{- end }}
{{- end }}
{{- end }}
{{- range $name, $secret := .own }}
- name: {{ $name }}
  secret:
    secretName: {{ first $secret | quote }}
    items: [{key: {{ last $secret }}, path: {{ last $secret }}}]
{{- end }}
{{- with .role.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes `root`, the role's values as `role`, and its pods' labels as `labels`. */}}
{{- define "duely.pod" -}}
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
      {{- range $weight, $key := dict "100" "kubernetes.io/hostname" "50" "topology.kubernetes.io/zone" }}
      - weight: {{ $weight }}
        podAffinityTerm:
          topologyKey: {{ $key }}
          labelSelector:
            matchLabels: {{- $.labels | nindent 14 }}
      {{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .role.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .role.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes `root`, `role` and the probes' `scheme`, which is empty for no probes. */}}
{{- define "duely.container" -}}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
ports:
  - {name: http, containerPort: {{ .role.port }}}
{{- if .scheme }}
# Loading a large snapshot takes a while.
startupProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ .scheme }}}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ .scheme }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http, scheme: {{ .scheme }}}
  periodSeconds: 5
  timeoutSeconds: 3
{{- end }}
resources: {{- toYaml .role.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes `name` and `labels`. */}}
{{- define "duely.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- .labels | nindent 4 }}
spec:
  maxUnavailable: 1
  # An outage of Kafka or etcd makes every pod unready, and must not stop nodes from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- .labels | nindent 6 }}
{{- end }}
