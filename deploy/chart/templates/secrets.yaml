{{- $keys := dict }}
{{- if not .Values.tokenSecret }}
{{- $_ := set $keys "token" "token" }}
{{- end }}
{{- if not (or .Values.redis.url .Values.redis.passwordSecret) }}
{{- $_ := set $keys "redis" "password" }}
{{- end }}

{{- range $part, $key := $keys }}
{{- $role := list $ $part }}
{{- /* Running pods hold the value that is there, so an upgrade must keep it. */}}
{{- $existing := lookup "v1" "Secret" $.Release.Namespace (include "qflock.name" $role) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
data:
  {{ $key }}: {{ dig "data" $key "" $existing | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
