{{- if .Values.serviceMonitor.enabled }}
{{- $name := include "duely.fullname" . }}
{{- $monitor := .Values.serviceMonitor }}
# Only for Prometheus to find the workers by: nothing calls them.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-workers
  labels: {{- include "duely.workerSelector" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "duely.workerSelector" . | nindent 4 }}
    duely/metrics: "true"
  ports:
    - {name: metrics, port: {{ .Values.workerDefaults.port }}, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels:
    {{- include "duely.selector" . | nindent 4 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "duely.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitor.interval }}
      # A master's `namespace` label is Duely's, not the pod's.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: duely_release, replacement: {{ include "duely.releaseLabel" . | quote }}}
      {{- with $monitor.tokenSecret }}
      authorization:
        credentials: {name: {{ . | quote }}, key: token}
      {{- end }}
      {{- with .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "duely.serviceHost" $ }}
        ca:
          secret: {name: {{ . | quote }}, key: ca.crt}
      {{- end }}
    - port: metrics
      interval: {{ $monitor.interval }}
{{- end }}
