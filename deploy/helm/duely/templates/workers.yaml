{{- $gateway := printf "%s://%s:%v" (ternary "http" "https" (empty .Values.tls.secret)) (include "duely.gatewayHost" .) .Values.master.port }}
{{- $kafka := .Values.kafka.workerCredentialsSecret | default .Values.kafka.credentialsSecret }}
{{- $etcd := .Values.etcd.workerCredentialsSecret | default .Values.etcd.credentialsSecret }}
{{- range $pool := include "duely.pools" . | fromJsonArray }}
{{- $labels := printf "%s\nduely/pool: %s" (include "duely.workerSelector" $) $pool.name }}
{{- $secrets := dict "root" $ "role" $pool "backend" (not $pool.direct) "certs" $pool.certs "serves" false }}
{{- if and $pool.tokenFile (not $.Values.auth.insecure) }}
{{- $_ := set $secrets "own" (dict "duely-token" (list $pool.tokenSecret "token")) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $pool.name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if eq $.Values.autoscaling.mode "none" }}
  replicas: {{ $pool.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
        duely/metrics: {{ $pool.metrics | quote }}
    spec:
      terminationGracePeriodSeconds: {{ add $pool.drainTimeoutSeconds 10 }}
      automountServiceAccountToken: {{ not (empty $pool.account) }}
      {{- with $pool.account }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      {{- include "duely.pod" (dict "root" $ "role" $pool "labels" $labels) | nindent 6 }}
      containers:
        - name: worker
          image: {{ $pool.image | default (include "duely.image" $) | quote }}
          command: {{ toJson (default list $pool.command) }}
          {{- $flags := include "duely.workerFlags" (dict "root" $ "pool" $pool) | fromJsonArray }}
          {{- if or $pool.extraArgs (not $pool.direct) }}
          args:
            {{- range ternary list $flags $pool.direct }}
            - {{ printf "--%s" . | quote }}
            {{- end }}
            {{- range $pool.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          {{- end }}
          env:
            {{- include "duely.env" $ | nindent 12 }}
            {{- if $pool.direct }}
            - {name: DUELY_SERVER, value: {{ $gateway | quote }}}
            {{- range $flags }}
            {{- $flag := splitn "=" 2 . }}
            - {name: DUELY_{{ $flag._0 | upper | replace "-" "_" }}, value: {{ $flag._1 | default "true" | quote }}}
            {{- end }}
            {{- else }}
            {{- include "duely.backendEnv" (dict "root" $ "kafka" $kafka "etcd" $etcd "certs" $pool.certs) | nindent 12 }}
            {{- end }}
            {{- include "duely.workerLimits" $pool | trim | nindent 12 }}
            {{- if not $.Values.auth.insecure }}
            {{- include "duely.secretEnv" (dict "name" "DUELY_TOKEN" "secret" $pool.tokenSecret "key" "token") | nindent 12 }}
            {{- end }}
            {{- if $secrets.own }}
            - {name: DUELY_TOKEN_FILE, value: /etc/duely/duely-token/token}
            {{- end }}
            {{- with $pool.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "duely.container" (dict "root" $ "role" $pool "scheme" (ternary "HTTP" "" $pool.probes)) | nindent 10 }}
          volumeMounts:
            # /tmp again, without whatever else is mounted below it, for the worker to measure and clear.
            - {name: tmp, mountPath: /var/lib/duely-scratch}
            {{- include "duely.mounts" $secrets | nindent 12 }}
            {{- if $pool.jobSecrets }}
            - {name: secrets, mountPath: /etc/duely/secrets, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: {{ $pool.tmpSize }}}
        {{- with $pool.jobSecrets }}
        - name: secrets
          secret: {secretName: {{ . | quote }}}
        {{- end }}
        {{- include "duely.volumes" $secrets | trim | nindent 8 }}
---
{{ include "duely.disruptionBudget" (dict "name" $pool.name "labels" $labels) }}
{{- end }}
