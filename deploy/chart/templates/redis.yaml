{{- if not .Values.redis.url }}
{{- $role := list . "redis" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate} # Two servers must never share the file.
  selector:
    matchLabels: {{- include "qflock.selector" $role | nindent 6 }}
  template:
    metadata:
      labels: {{- include "qflock.selector" $role | nindent 8 }}
      annotations:
        checksum/script: {{ .Files.Get "files/redis.sh" | sha256sum | quote }}
    spec:
      {{- include "qflock.pod" $role | nindent 6 }}
      containers:
        - name: redis
          {{- include "qflock.container" $role | nindent 10 }}
          command: [sh, /scripts/redis.sh]
          args: [{{ quote .Values.redis.maxMemory }}]
          {{- with .Values.redis.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 30
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: script, mountPath: /scripts, readOnly: true}
            - {name: redis-password, mountPath: /secrets/redis, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "qflock.name" $role }}}
        - name: script
          configMap: {name: {{ include "qflock.name" $role }}}
        {{- include "qflock.redisPasswordVolume" . | nindent 8 }}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec:
  selector: {{- include "qflock.selector" $role | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
data:
  redis.sh: | {{- .Files.Get "files/redis.sh" | nindent 4 }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "qflock.metadata" $role | nindent 2 }}
spec: {{- include "qflock.claim" .Values.redis | nindent 2 }}
{{- end }}
