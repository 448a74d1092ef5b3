{{- $role := list . "replay" -}}
{{- $url := .Values.redis.url | default (printf "redis://%s:6379" (include "qflock.name" (list . "redis"))) -}}
{{- $hasPassword := or .Values.redis.passwordSecret (not .Values.redis.url) -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "qflock.selector" $role | nindent 6 }}
  template:
    metadata:
      labels: {{- include "qflock.selector" $role | nindent 8 }}
    spec:
      {{- include "qflock.pod" $role | nindent 6 }}
      containers:
        - name: replay
          {{- include "qflock.container" $role | nindent 10 }}
          args: [serve, replay, "--listen=0.0.0.0:7401", --metrics-port=9401]
          env:
            - {name: QFLOCK_REDIS, value: {{ quote $url }}}
            {{- if $hasPassword }}
            - {name: QFLOCK_REDIS_PASSWORD_FILE, value: /secrets/redis/value}
            {{- end }}
            {{- include "qflock.env" $role | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 7401}
            - {name: metrics, containerPort: 9401}
          {{- include "qflock.probes" 7401 | nindent 10 }}
          readinessProbe:
            exec: {command: [qflock, health, --ready, "localhost:7401"]}
            periodSeconds: 15
            timeoutSeconds: 15
          resources: {{- toYaml .Values.replay.resources | nindent 12 }}
          volumeMounts:
            {{- include "qflock.mounts" . | nindent 12 }}
            {{- if $hasPassword }}
            - {name: redis-password, mountPath: /secrets/redis, readOnly: true}
            {{- end }}
      volumes:
        {{- include "qflock.volumes" . | nindent 8 }}
        {{- if $hasPassword }}
        {{- include "qflock.redisPasswordVolume" . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec:
  # While Redis is down, callers get the service's own account of it rather than a refused connection.
  publishNotReadyAddresses: true
  selector: {{- include "qflock.selector" $role | nindent 4 }}
  ports:
    - {name: grpc, port: 7401}
    - {name: metrics, port: 9401}
