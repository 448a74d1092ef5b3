{{- if .Values.networkPolicy.enabled }}
{{- $roles := dict
  "learner" (dict "port" 7400 "metrics" 9400 "callers" (list "actor"))
  "replay" (dict "port" 7401 "metrics" 9401 "callers" (list "actor" "learner"))
}}
{{- if not .Values.redis.url }}
{{- $_ := set $roles "redis" (dict "port" 6379 "callers" (list "replay")) }}
{{- end -}}

# Nothing gets in, but for what the policies below allow. Connections out are left open, for simulators that need them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "qflock.metadata" (list . "closed") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "qflock.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress]
{{- range $name, $role := $roles }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "qflock.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "qflock.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $role.port }}}]
      from:
        {{- range $role.callers }}
        - podSelector:
            matchLabels: {{- include "qflock.selector" (list $ .) | nindent 14 }}
        {{- end }}
    {{- if and $role.metrics $.Values.networkPolicy.metricsFrom }}
    - ports: [{port: {{ $role.metrics }}}]
      from: {{- toYaml $.Values.networkPolicy.metricsFrom | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}
