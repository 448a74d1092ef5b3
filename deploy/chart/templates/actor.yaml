{{- $role := list . "actor" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .Values.actor.replicas) }}
  replicas: {{ int .Values.actor.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "qflock.selector" $role | nindent 6 }}
  template:
    metadata:
      labels: {{- include "qflock.selector" $role | nindent 8 }}
    spec:
      {{- include "qflock.pod" $role | nindent 6 }}
      containers:
        - name: actor
          {{- include "qflock.container" $role | nindent 10 }}
          args:
            - serve
            - actor
            - --listen=127.0.0.1:7402
            {{- with .Values.actor.rayActors }}
            - --actors={{ int . }}
            {{- end }}
          env: {{- include "qflock.env" $role | nindent 12 }}
          {{- include "qflock.probes" 7402 | nindent 10 }}
          resources: {{- toYaml .Values.actor.resources | nindent 12 }}
          volumeMounts: {{- include "qflock.mounts" . | nindent 12 }}
      volumes: {{- include "qflock.volumes" . | nindent 8 }}
