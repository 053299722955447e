{{- $callback := printf "%s://%s:%v" (ternary "http" "https" (empty .Values.tls.secret)) (include "duely.serviceHost" .) .Values.master.port }}
{{- $kafka := .Values.kafka.workerCredentialsSecret | default .Values.kafka.credentialsSecret }}
{{- $etcd := .Values.etcd.workerCredentialsSecret | default .Values.etcd.credentialsSecret }}
{{- range $pool := include "duely.pools" . | fromJsonArray }}
{{- $labels := printf "%s\nduely/pool: %s" (include "duely.workerSelector" $) $pool.name }}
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
    spec:
      terminationGracePeriodSeconds: {{ add $pool.drainTimeoutSeconds 10 }}
      automountServiceAccountToken: {{ not (empty $pool.serviceAccountName) }}
      {{- with $pool.serviceAccountName }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      {{- include "duely.pod" (dict "root" $ "role" $pool "labels" $labels) | nindent 6 }}
      containers:
        - name: worker
          image: {{ $pool.image | default (include "duely.image" $) | quote }}
          command: {{ toJson $pool.command }}
          args:
            - --listen=0.0.0.0:{{ $pool.port }}
            - --namespace={{ $pool.namespace }}
            - --queue={{ $pool.queue }}
            - --slots={{ int $pool.slots }}
            - --fast-slots={{ int $pool.fastSlots }}
            - --drain-timeout={{ int $pool.drainTimeoutSeconds }}s
            - --callback-url={{ $callback }}
            {{- if $pool.allowShell }}
            - --allow-shell
            {{- end }}
            {{- if $pool.serviceAccountName }}
            - --pass-env=KUBERNETES_*
            {{- end }}
            {{- if $pool.jobSecrets }}
            - --secrets-dir=/etc/duely/secrets
            {{- end }}
            {{- range $key, $value := $pool.labels }}
            - {{ printf "--label=%s=%v" $key $value | quote }}
            {{- end }}
            {{- range $pool.httpAllow }}
            - {{ printf "--http-allow=%s" . | quote }}
            {{- end }}
            {{- range $pool.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            {{- include "duely.env" (dict "root" $ "kafka" $kafka "etcd" $etcd) | nindent 12 }}
            {{- if not $.Values.auth.insecure }}
            {{- include "duely.secretEnv" (dict "name" "DUELY_TOKEN" "secret" $pool.tokenSecret "key" "token") | nindent 12 }}
            {{- end }}
            {{- with $pool.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "duely.container" (dict "root" $ "role" $pool "scheme" "HTTP") | nindent 10 }}
          volumeMounts:
            {{- include "duely.mounts" $ | nindent 12 }}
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
        {{- include "duely.volumes" (dict "root" $ "serves" false) | trim | nindent 8 }}
---
{{ include "duely.disruptionBudget" (dict "name" $pool.name "labels" $labels) }}
{{- end }}
