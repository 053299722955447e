{{/* The masters' Secrets for signing in, as a JSON object: by directory, a Secret and its key. */}}
{{- define "duely.signInSecrets" -}}
{{- $auth := .Values.auth }}
{{- $oidc := $auth.oidc | default dict }}
{{- $secrets := dict }}
{{- if not $auth.insecure }}
{{- $_ := set $secrets "admin" (list (required "auth.adminTokenSecret: name a Secret, or set auth.insecure" $auth.adminTokenSecret) "token") }}
{{- end }}
{{- if and $oidc.issuer $oidc.clientSecret }}
{{- $_ := set $secrets "oidc" (list $oidc.clientSecret "secret") }}
{{- end }}
{{- if and $oidc.issuer $oidc.caSecret }}
{{- $_ := set $secrets "oidc-ca" (list $oidc.caSecret "ca.crt") }}
{{- end }}
{{- toJson $secrets }}
{{- end }}

{{/* The masters' flags for it, without their dashes, as a JSON list. */}}
{{- define "duely.signInFlags" -}}
{{- $oidc := .Values.auth.oidc | default dict }}
{{- $flags := list }}
{{- $names := dict "admin" "admin-token-file" "oidc" "oidc-client-secret-file" "oidc-ca" "oidc-ca" }}
{{- range $dir, $secret := include "duely.signInSecrets" . | fromJson }}
{{- $flags = append $flags (printf "%s=/etc/duely/%s/%s" (get $names $dir) $dir (last $secret)) }}
{{- end }}
{{- if $oidc.issuer }}
{{- if .Values.auth.insecure }}
{{- fail "auth.oidc.issuer: signing in needs tokens, so turn auth.insecure off" }}
{{- else if not .Values.master.publicUrl }}
{{- fail "master.publicUrl: the provider needs it, to send browsers back" }}
{{- else if not (and $oidc.roles (kindIs "slice" $oidc.roles)) }}
{{- fail "auth.oidc.roles: expected a list, such as [platform=admin]" }}
{{- end }}
{{- $values := dict
  "oidc-issuer" $oidc.issuer
  "oidc-client-id" ($oidc.clientId | default "duely")
  "oidc-scopes" (join "," $oidc.scopes)
  "oidc-name-claim" $oidc.nameClaim
  "oidc-groups-claim" $oidc.groupsClaim
  "session-lifetime" $oidc.sessionLifetime
}}
{{- range $flag, $value := $values }}
{{- if and $value (not (kindIs "string" $value)) }}
{{- fail (printf "auth.oidc: the value for --%s must be text, so put it in quotes" $flag) }}
{{- else if $value }}
{{- $flags = append $flags (printf "%s=%s" $flag $value) }}
{{- end }}
{{- end }}
{{- range $oidc.roles }}
{{- $flags = append $flags (printf "oidc-role=%s" .) }}
{{- end }}
{{- end }}
{{- toJson $flags }}
{{- end }}
