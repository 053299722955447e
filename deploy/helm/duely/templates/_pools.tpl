{{/* The worker pools as a JSON list, each with its defaults, `key`, `queue` and `name` filled in. */}}
{{- define "duely.pools" -}}
{{- $pools := list }}
{{- $values := .Values }}
{{- range $key, $own := $values.workers }}
{{- $pool := deepCopy $values.workerDefaults }}
{{- $_ := set $pool "queue" $key }}
{{- range $field, $value := $own }}
{{- if not (hasKey $pool $field) }}
{{- fail (printf "workers.%s.%s: there is no such setting; see workerDefaults" $key $field) }}
{{- end }}
{{- $_ := set $pool $field $value }}
{{- end }}
{{- $_ := set $pool "key" $key }}
{{- $_ := set $pool "direct" (or $pool.direct $values.serve.enabled) }}
{{- $_ := set $pool "name" (printf "%s-worker-%s" (include "duely.fullname" $) ($key | lower | replace "_" "-") | trunc 63 | trimSuffix "-") }}
{{- $_ := set $pool "pods" (include "duely.podsOfPool" (dict "key" $key "layers" (list $values.workerDefaults.pods $pool.pods)) | fromJson) }}
{{- $_ := set $pool "account" ($pool.serviceAccountName | default (ternary $pool.name "" (not (empty $pool.pods.enabled)))) }}
{{- $_ := set $pool "certs" (dict
  "kafka" ($pool.kafkaCertSecret | default $values.kafka.workerCertSecret | default $values.kafka.certSecret)
  "etcd" ($pool.etcdCertSecret | default $values.etcd.workerCertSecret | default $values.etcd.certSecret)
) }}
{{- if not (kindIs "bool" $pool.metrics) }}
{{- if ne (toString ($pool.metrics | default "auto")) "auto" }}
{{- fail (printf "workers.%s.metrics: %q is not true, false or auto" $key (toString $pool.metrics)) }}
{{- end }}
{{- $isOurs := eq (base (first (default (list "") $pool.command))) "duely-worker" }}
{{- $_ := set $pool "metrics" (or (not $pool.direct) $isOurs) }}
{{- end }}
{{- if not (kindIs "bool" $pool.tokenFile) }}
{{- if ne (toString ($pool.tokenFile | default "auto")) "auto" }}
{{- fail (printf "workers.%s.tokenFile: %q is not true, false or auto" $key (toString $pool.tokenFile)) }}
{{- end }}
{{- $mayAllowShell := regexMatch "(?i)allow[-_]shell|config" (toJson (list $pool.command $pool.extraArgs $pool.extraEnv)) }}
{{- $_ := set $pool "tokenFile" (not (or $pool.allowShell $mayAllowShell)) }}
{{- end }}
{{- $pools = append $pools $pool }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/* A pool's `pods`, checked, as JSON. Takes its `key`, and `layers`: the defaults, then its own. */}}
{{- define "duely.podsOfPool" -}}
{{- $at := printf "workers.%s.pods" .key }}
{{- $pods := dict "enabled" false "namespaces" list "serviceAccounts" list }}
{{- range without .layers nil }}
{{- if not (kindIs "map" .) }}
{{- fail (printf "%s: expected {enabled: true, namespaces: [NAME]}" $at) }}
{{- end }}
{{- range $field, $value := . }}
{{- if not (hasKey $pods $field) }}
{{- fail (printf "%s.%s: there is no such setting; see workerDefaults" $at $field) }}
{{- else if ne (kindOf $value) (kindOf (get $pods $field)) }}
{{- fail (printf "%s.%s: expected %s" $at $field (ternary "true or false" "a list of names" (eq $field "enabled"))) }}
{{- end }}
{{- $_ := set $pods $field $value }}
{{- end }}
{{- end }}
{{- range $field := list "namespaces" "serviceAccounts" }}
{{- range get $pods $field }}
{{- if not (regexMatch "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$" (toString .)) }}
{{- fail (printf "%s.%s: %q is not a name in Kubernetes" $at $field (toString .)) }}
{{- end }}
{{- end }}
{{- $_ := set $pods $field (get $pods $field | toStrings | uniq) }}
{{- end }}
{{- if and $pods.enabled (not $pods.namespaces) }}
{{- fail (printf "%s.namespaces: name the namespaces for jobs' pods. Keep them apart from Duely's own, since a pod can mount any Secret of its namespace" $at) }}
{{- end }}
{{- toJson $pods }}
{{- end }}

{{/* A pool's settings, as a JSON list of flags without their dashes. Takes `root` and `pool`. */}}
{{- define "duely.workerFlags" -}}
{{- $values := .root.Values }}
{{- $pool := .pool }}
{{- $callback := printf "%s://%s:%v" (ternary "http" "https" (empty $values.tls.secret)) (include "duely.serviceHost" .root) $values.master.port }}
{{- $flags := list
  (printf "listen=%s:%d" (include "duely.listenHost" .root) (int $pool.port))
  (printf "namespace=%v" $pool.namespace)
  (printf "queue=%v" $pool.queue)
  (printf "slots=%d" (int $pool.slots))
  (printf "fast-slots=%d" (int $pool.fastSlots))
  (printf "drain-timeout=%ds" (int $pool.drainTimeoutSeconds))
  (printf "callback-url=%s" $callback)
}}
{{- if $pool.allowShell }}
{{- $flags = append $flags "allow-shell" }}
{{- end }}
{{- if $pool.serviceAccountName }}
{{- $flags = append $flags "pass-env=KUBERNETES_*" }}
{{- end }}
{{- if $pool.pods.enabled }}
{{- $flags = concat $flags (list "allow-pods" (printf "pod-namespace=%s" (join "," $pool.pods.namespaces))) }}
{{- with $pool.pods.serviceAccounts }}
{{- $flags = append $flags (printf "pod-service-account=%s" (join "," .)) }}
{{- end }}
{{- end }}
{{- if $pool.jobSecrets }}
{{- $flags = append $flags "secrets-dir=/etc/duely/secrets" }}
{{- end }}
{{- $labels := list }}
{{- range $key, $value := $pool.labels }}
{{- $labels = append $labels (printf "%s=%v" $key $value) }}
{{- end }}
{{- with $labels }}
{{- $flags = append $flags (printf "label=%s" (join "," .)) }}
{{- end }}
{{- with $pool.httpAllow }}
{{- $flags = append $flags (printf "http-allow=%s" (join "," .)) }}
{{- end }}
{{- toJson $flags }}
{{- end }}

{{/*
The sizes past which Kubernetes would end the whole pod. They are variables, which a program that does
not know them ignores. Takes the pool.
*/}}
{{- define "duely.workerLimits" -}}
{{- /* A pool with a --temp-dir of its own has it on another volume, which is not ours to clear. */}}
{{- if and .tmpSize (not (regexMatch `--temp-dir|"DUELY_TEMP_DIR"|"TMPDIR"` (toJson (list .command .extraArgs .extraEnv)))) }}
- {name: DUELY_TEMP_DIR, value: /var/lib/duely-scratch}
- {name: DUELY_TEMP_SIZE, value: {{ include "duely.bytes" (dict "name" (printf "workers.%s.tmpSize" .key) "value" .tmpSize) | quote }}}
{{- if .allowShell }}
- {name: DUELY_CLEAR_TEMP_DIR, value: "true"}
{{- end }}
{{- end }}
{{- if dig "limits" "memory" "" (default dict .resources) }}
- name: DUELY_MEMORY_LIMIT
  valueFrom:
    resourceFieldRef: {resource: limits.memory, divisor: "1"}
{{- end }}
{{- end }}
