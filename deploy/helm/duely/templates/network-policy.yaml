{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "duely.fullname" . }}-master
  labels: {{- include "duely.masterSelector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "duely.masterSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector:
            matchLabels: {{- include "duely.selector" . | nindent 14 }}
        {{- with concat $policy.clients $policy.monitoring }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
# Workers open their own links, so only Prometheus needs a way in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "duely.fullname" . }}-workers
  labels: {{- include "duely.workerSelector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "duely.workerSelector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.workerEgress }}, Egress{{ end }}]
  {{- with $policy.monitoring }}
  ingress:
    - ports: [{port: http}]
      from: {{- toYaml . | nindent 8 }}
  {{- end }}
  {{- with $policy.workerEgress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels: {{- include "duely.masterSelector" $ | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $pool := include "duely.pools" . | fromJsonArray }}
{{- if and $pool.pods.enabled $policy.workerEgress $policy.apiServerEgress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $pool.name }}
  labels: {{- include "duely.workerSelector" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "duely.workerSelector" $ | nindent 6 }}
      duely/pool: {{ $pool.name }}
  policyTypes: [Egress]
  egress: {{- toYaml $policy.apiServerEgress | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
