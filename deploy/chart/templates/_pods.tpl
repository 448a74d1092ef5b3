{{/* The parts that the roles share. Unless it says otherwise, a helper takes (list $ ROLE). */}}

{{- define "qflock.name" -}}
{{- printf "%s-%s" (first .).Release.Name (last .) -}}
{{- end }}

{{/* Takes $. */}}
{{- define "qflock.releaseLabels" -}}
app.kubernetes.io/name: qflock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "qflock.selector" -}}
{{ include "qflock.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "qflock.labels" -}}
{{ include "qflock.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "qflock.metadata" -}}
name: {{ include "qflock.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "qflock.labels" . | nindent 2 }}
{{- end }}

{{/* A pod's placement and confinement. */}}
{{- define "qflock.pod" -}}
{{- $values := (first .).Values -}}
{{- $role := get $values (last .) -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  fsGroupChangePolicy: OnRootMismatch
  {{- range $key, $id := ternary $values.redis.podSecurityContext $values.podSecurityContext (eq (last .) "redis") }}
  {{ $key }}: {{ int64 $id }}
  {{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key, $value := pick $role "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* A container's image and confinement. */}}
{{- define "qflock.container" -}}
{{- $values := (first .).Values -}}
image: {{ (get $values (last .)).image | default $values.image | quote }}
imagePullPolicy: {{ $values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* How a qflock role finds the others, and is let in. The entries of `env`. */}}
{{- define "qflock.env" -}}
{{- $ := first . -}}
- {name: QFLOCK_LEARNER, value: "{{ include "qflock.name" (list $ "learner") }}:7400"}
- {name: QFLOCK_REPLAY, value: "{{ include "qflock.name" (list $ "replay") }}:7401"}
- {name: QFLOCK_TOKEN_FILE, value: /secrets/token/value}
{{- if $.Values.tlsSecret }}
- {name: QFLOCK_TLS_CERT, value: /secrets/tls/tls.crt}
- {name: QFLOCK_TLS_KEY, value: /secrets/tls/tls.key}
- {name: QFLOCK_TLS_CA, value: /secrets/tls/ca.crt}
- {name: QFLOCK_TLS_NAME, value: {{ quote $.Release.Name }}}
{{- end }}
{{- with (get $.Values (last .)).env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The entries of `volumeMounts` that go with qflock.env. Takes $. */}}
{{- define "qflock.mounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: token, mountPath: /secrets/token, readOnly: true}
{{- if .Values.tlsSecret }}
- {name: tls, mountPath: /secrets/tls, readOnly: true}
{{- end }}
{{- end }}

{{/* Their volumes. Takes $. */}}
{{- define "qflock.volumes" -}}
- {name: tmp, emptyDir: {}}
- name: token
  secret:
    secretName: {{ .Values.tokenSecret | default (include "qflock.name" (list . "token")) | quote }}
    items: [{key: token, path: value}]
{{- with .Values.tlsSecret }}
- name: tls
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- end }}

{{/* Takes $. */}}
{{- define "qflock.redisPasswordVolume" -}}
- name: redis-password
  secret:
    secretName: {{ .Values.redis.passwordSecret | default (include "qflock.name" (list . "redis")) | quote }}
    items: [{key: password, path: value}]
{{- end }}

{{/* Takes $. */}}
{{- define "qflock.resultsVolume" -}}
- name: results
  persistentVolumeClaim:
    claimName: {{ .Values.results.existingClaim | default (include "qflock.name" (list . "results")) | quote }}
{{- end }}

{{/* The spec of a claim. Takes the values that hold its size and class. */}}
{{- define "qflock.claim" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ quote .size }}}
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Health checks need the token, which the kubelet's own gRPC probe cannot send. Takes the port. */}}
{{- define "qflock.probes" -}}
startupProbe:
  exec: {command: [qflock, health, "localhost:{{ . }}"]}
  periodSeconds: 5
  timeoutSeconds: 15
  failureThreshold: 360
livenessProbe:
  exec: {command: [qflock, health, "localhost:{{ . }}"]}
  periodSeconds: 30
  timeoutSeconds: 15
  failureThreshold: 4
{{- end }}
