{{- /* What a pool that runs pods may do, and no more. It can create a Secret, but read none. */}}
{{- range $pool := include "duely.pools" . | fromJsonArray }}
{{- if $pool.pods.enabled }}
{{- $labels := include "duely.workerSelector" $ }}
{{- if not $pool.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $pool.account }}
  labels: {{- $labels | nindent 4 }}
{{- end }}
{{- /* Releases in several namespaces may share one for their pods. */}}
{{- $name := printf "%s.%s" $pool.name $.Release.Namespace }}
{{- range $pool.pods.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $pool.account | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
