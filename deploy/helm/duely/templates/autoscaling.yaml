{{- /*
Lag alone would scale away workers that are busy with long jobs, since they show none. So both forms
take the greater of lag and the leader's demand: (backlog + running) / slots. A direct worker
reads no topic and has no lag of its own to report, so its HPA goes by demand alone.

While a metric is missing, as in a failover, an HPA may add workers but takes none away. So nothing
here or in keda.yaml may turn a missing series into 0.
*/}}
{{- $scaling := .Values.autoscaling }}
{{- if not (has $scaling.mode (list "hpa" "keda" "none")) }}
{{- fail (printf "autoscaling.mode: %q is not hpa, keda or none" (toString $scaling.mode)) }}
{{- end }}
{{- $release := include "duely.releaseLabel" . }}
{{- range $pool := include "duely.pools" . | fromJsonArray }}
{{- if eq $scaling.mode "hpa" }}
{{- if and (lt (int $pool.minReplicas) 1) (not (dig "hpa" "scaleToZero" false $scaling)) }}
{{- fail (printf "workers.%s.minReplicas: an HPA needs 1 or more. To scale from zero, set autoscaling.mode=keda; or, if the cluster has the feature gate HPAScaleToZero, autoscaling.hpa.scaleToZero=true" $pool.key) }}
{{- end }}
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
{{- end }}
{{- end }}
