{{- $role := list . "results" -}}
{{- if not .Values.results.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "qflock.metadata" $role | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{- include "qflock.claim" .Values.results | nindent 2 }}
{{- end }}
{{- if .Values.results.reader }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "qflock.selector" $role | nindent 6 }}
  template:
    metadata:
      labels: {{- include "qflock.selector" $role | nindent 8 }}
    spec:
      {{- /* It goes where the learner may, since the volume can be tied to that node or zone. */}}
      {{- include "qflock.pod" (list . "learner") | nindent 6 }}
      terminationGracePeriodSeconds: 1
      containers:
        - name: results
          {{- include "qflock.container" (list . "learner") | nindent 10 }}
          command: [sleep, infinity]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: results, mountPath: /runs, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "qflock.resultsVolume" . | nindent 8 }}
        - {name: tmp, emptyDir: {}}
{{- end }}
