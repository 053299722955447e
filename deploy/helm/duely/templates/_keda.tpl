{{/* HOST or HOST:PORT, as a pod in another namespace must name it. Takes `root` and `address`. */}}
{{- define "duely.fromAfar" -}}
{{- regexReplaceAll "^([A-Za-z0-9-]+)(:[0-9]+)?$" (trim .address) (ternary "${0}" (printf "${1}.%s.svc${2}" .root.Release.Namespace) (regexMatch "^localhost(:|$)" .address)) }}
{{- end }}

{{- define "duely.kedaPrometheus" -}}
{{- $url := urlParse .Values.autoscaling.keda.prometheusAddress }}
{{- if not (and (has $url.scheme (list "http" "https")) $url.host) }}
{{- fail (printf "autoscaling.keda.prometheusAddress: %q is not a URL, such as http://prometheus.monitoring.svc:9090" .Values.autoscaling.keda.prometheusAddress) }}
{{- end }}
{{- urlJoin (set $url "host" (include "duely.fromAfar" (dict "root" . "address" $url.host))) }}
{{- end }}

{{/* The Secrets with which KEDA signs in to Kafka as a pool does, as a JSON list. Takes `root` and `pool`. */}}
{{- define "duely.kedaSecrets" -}}
{{- $kafka := .root.Values.kafka }}
{{- $user := $kafka.workerCredentialsSecret | default $kafka.credentialsSecret }}
{{- $cert := .pool.certs.kafka }}
{{- $found := list }}
{{- range list (list "ca" $kafka.caSecret "ca.crt") (list "cert" $cert "tls.crt") (list "key" $cert "tls.key") (list "username" $user "username") (list "password" $user "password") }}
{{- if index . 1 }}
{{- $found = append $found (dict "parameter" (index . 0) "name" (index . 1) "key" (index . 2)) }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* The Kafka trigger's metadata. Takes `root` and `pool`. */}}
{{- define "duely.kedaKafka" -}}
{{- $values := .root.Values }}
{{- $kafka := $values.kafka }}
{{- $keda := $values.autoscaling.keda }}
{{- $brokers := list }}
{{- range join "," $kafka.brokers | splitList "," | compact }}
{{- $brokers = append $brokers (include "duely.fromAfar" (dict "root" $.root "address" .)) }}
{{- end }}
{{- $topic := printf "%s.dispatch.%s.%s" $values.cluster .pool.namespace .pool.queue }}
{{- /* KEDA's default `version` is older than the oldest that Kafka 4 supports. */}}
{{- $metadata := dict "bootstrapServers" (join "," $brokers) "topic" $topic "consumerGroup" $topic "lagThreshold" (toString (int .pool.lagTarget)) "offsetResetPolicy" "earliest" "version" "2.1.0" }}
{{- $protocol := get (default dict $kafka.options) "security.protocol" | toString | lower }}
{{- if or $kafka.tls $kafka.caSecret .pool.certs.kafka (hasSuffix "ssl" $protocol) }}
{{- $_ := set $metadata "tls" "enable" }}
{{- end }}
{{- if and (or $kafka.workerCredentialsSecret $kafka.credentialsSecret) (not $keda.kafkaAuthentication) }}
{{- $_ := set $metadata "sasl" (lower $kafka.saslMechanism | replace "scram-sha-" "scram_sha" | replace "plain" "plaintext") }}
{{- end }}
{{- range $key, $value := $keda.kafkaMetadata }}
{{- $_ := set $metadata $key (toString $value) }}
{{- if has $value (list "" nil) }}
{{- $_ := unset $metadata $key }}
{{- end }}
{{- end }}
{{- toYaml $metadata }}
{{- end }}
