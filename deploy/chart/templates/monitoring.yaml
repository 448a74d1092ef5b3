{{- $metadata := include "qflock.metadata" (list . "monitoring") | fromYaml }}
{{- $_ := merge $metadata.labels .Values.monitoring.labels }}
{{- /* The dashboard and the alerts tell one release from another by this value of the label `job`. */}}
{{- $job := printf "%s/%s" .Release.Namespace .Release.Name }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "qflock.releaseLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: 15s
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yml" | replace `job!=""` (printf "job=%q" $job) | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
{{- $_ := set $metadata.labels "grafana_dashboard" "1" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- toYaml $metadata | nindent 2 }}
data:
  qflock.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
