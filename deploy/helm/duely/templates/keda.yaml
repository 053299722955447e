{{- /* autoscaling.yaml says why there are two triggers. */}}
{{- $scaling := .Values.autoscaling }}
{{- if eq $scaling.mode "keda" }}
{{- $release := include "duely.releaseLabel" . }}
{{- $given := $scaling.keda.kafkaAuthentication }}
{{- /* KEDA cannot run a token command, and a trigger that always fails would keep every worker. */}}
{{- $readsLag := and (not .Values.serve.enabled) (or $given (not .Values.kafka.tokenCommand)) }}
{{- range $pool := include "duely.pools" . | fromJsonArray }}
{{- $both := dict "root" $ "pool" $pool }}
{{- $secrets := include "duely.kedaSecrets" $both | fromJsonArray }}
{{- $authentication := $given }}
{{- if and $readsLag $secrets (not $given) }}
{{- $authentication = $pool.name }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ $pool.name }}
  labels: {{- include "duely.workerSelector" $ | nindent 4 }}
spec:
  secretTargetRef: {{- toYaml $secrets | nindent 4 }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $pool.name }}
  labels: {{- include "duely.workerSelector" $ | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $pool.name }}}
  minReplicaCount: {{ $pool.minReplicas }}
  maxReplicaCount: {{ $pool.maxReplicas }}
  {{- if lt (int $pool.minReplicas) 1 }}
  pollingInterval: 10
  cooldownPeriod: {{ $scaling.scaleDownStabilizationSeconds }}
  # A new pool's first worker gets the time to declare its jobs.
  initialCooldownPeriod: 300
  {{- end }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $scaling.scaleDownStabilizationSeconds }}}
  triggers:
    {{- if $readsLag }}
    - type: kafka
      metadata: {{- include "duely.kedaKafka" $both | nindent 8 }}
      {{- with $authentication }}
      authenticationRef: {name: {{ . | quote }}}
      {{- end }}
    {{- end }}
    - type: prometheus
      metadata:
        serverAddress: {{ include "duely.kedaPrometheus" $ | quote }}
        query: {{ printf "max(duely_queue_demand{duely_release=%q,namespace=%q,queue=%q})" $release $pool.namespace $pool.queue | quote }}
        threshold: "1"
        # Any work at all, even a fraction of one worker's, keeps a worker or brings the first.
        activationThreshold: "0"
        # A missing series is then an error, on which KEDA takes no worker away, and not a 0.
        ignoreNullValues: "false"
{{- end }}
{{- end }}
