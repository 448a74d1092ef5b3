{{- $role := list . "learner" -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "qflock.jobName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "qflock.labels" $role | nindent 4 }}
spec: {{- include "qflock.jobSpec" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec:
  selector: {{- include "qflock.selector" $role | nindent 4 }}
  ports:
    - {name: grpc, port: 7400}
    - {name: metrics, port: 9400}
{{- with .Values.job }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
data:
  job.yaml: {{ toYaml . | printf "%s\n" | toJson }}
{{- end }}
