{{- /*
Lag alone would scale away workers that are busy with long jobs, since they show none. So both forms
take the greater of lag and the leader's demand: (backlog + running) / slots. A direct worker
reads no topic and has no lag of its own to report, so its HPA goes by demand alone.
*/}}
{{- $scaling := .Values.autoscaling }}
{{- if not (has $scaling.mode (list "hpa" "keda" "none")) }}
{{- fail (printf "autoscaling.mode: %q is not hpa, keda or none" (toString $scaling.mode)) }}
{{- end }}
{{- $release := include "duely.releaseLabel" . }}
{{- range $pool := include "duely.pools" . | fromJsonArray }}
{{- if eq $scaling.mode "hpa" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $pool.name }}
  labels: {{- include "duely.workerSelector" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $pool.name }}}
  minReplicas: {{ $pool.minReplicas }}
  maxReplicas: {{ $pool.maxReplicas }}
  metrics:
    {{- if not $pool.direct }}
    - type: Pods
      pods:
        metric: {name: kafka_consumer_lag}
        target: {type: AverageValue, averageValue: {{ int $pool.lagTarget | quote }}}
    {{- end }}
    - type: External
      external:
        metric:
          name: duely_queue_demand
          selector:
            matchLabels:
              duely_release: {{ $release | quote }}
              namespace: {{ $pool.namespace | quote }}
              queue: {{ $pool.queue | quote }}
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: {{ $scaling.scaleDownStabilizationSeconds }}}
{{- else if eq $scaling.mode "keda" }}
{{- $topic := printf "%s.dispatch.%s.%s" $.Values.cluster $pool.namespace $pool.queue }}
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
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $scaling.scaleDownStabilizationSeconds }}}
  triggers:
    {{- if not $.Values.serve.enabled }}
    - type: kafka
      metadata:
        bootstrapServers: {{ join "," $.Values.kafka.brokers | quote }}
        topic: {{ $topic | quote }}
        consumerGroup: {{ $topic | quote }}
        lagThreshold: {{ int $pool.lagTarget | quote }}
        offsetResetPolicy: earliest
        {{- if and $.Values.kafka.tls (not $scaling.keda.kafkaAuthentication) }}
        tls: enable
        {{- end }}
      {{- with $scaling.keda.kafkaAuthentication }}
      authenticationRef: {name: {{ . | quote }}}
      {{- end }}
    {{- end }}
    - type: prometheus
      metadata:
        serverAddress: {{ $scaling.keda.prometheusAddress | quote }}
        query: {{ printf "max(duely_queue_demand{duely_release=%q,namespace=%q,queue=%q})" $release $pool.namespace $pool.queue | quote }}
        threshold: "1"
{{- end }}
{{- end }}
