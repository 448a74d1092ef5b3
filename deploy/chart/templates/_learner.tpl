{{/* Each helper here takes $. */}}

{{/* The run's directory. A job with a larger budget or another target is the same job, and goes on where it was. */}}
{{- define "qflock.run" -}}
{{- if .Values.run -}}
{{ .Values.run }}
{{- else if .Values.job -}}
{{ regexReplaceAll "[^A-Za-z0-9]+" .Values.job.env "-" | trunc 60 | trimAll "-" }}-
{{- omit .Values.job "steps" "until_return" "device" | toJson | sha256sum | trunc 8 }}
{{- else -}}
pong
{{- end -}}
{{- end }}

{{/* A Job cannot be changed, so it is named after its content, and an upgrade that changes it makes a new one. */}}
{{- define "qflock.jobName" -}}
{{ .Release.Name | trunc 46 }}-learner-{{ include "qflock.jobSpec" . | sha256sum | trunc 8 }}
{{- end }}

{{- define "qflock.jobSpec" -}}
{{- $role := list . "learner" -}}
{{- $resources := deepCopy .Values.learner.resources -}}
{{- with .Values.learner.gpus -}}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" (int .))) -}}
{{- end -}}
backoffLimit: {{ int .Values.learner.backoffLimit }}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    - action: FailJob
      onExitCodes: {containerName: learner, operator: In, values: [2]}
template:
  metadata:
    labels: {{- include "qflock.selector" $role | nindent 6 }}
    annotations:
      checksum/settings: {{ toJson .Values.job | sha256sum | quote }}
  spec:
    {{- include "qflock.pod" $role | nindent 4 }}
    restartPolicy: Never
    terminationGracePeriodSeconds: 120
    containers:
      - name: learner
        {{- include "qflock.container" $role | nindent 8 }}
        args:
          - serve
          - learner
          - {{ if .Values.job }}/settings/job.yaml{{ else }}/jobs/pong.yaml{{ end }}
          - --out=/runs/{{ include "qflock.run" . }}
          - --listen=0.0.0.0:7400
          - --metrics-port=9400
          {{- if .Values.learner.gpus }}
          - --set=device=cuda
          {{- end }}
        env: {{- include "qflock.env" $role | nindent 10 }}
        ports:
          - {name: grpc, containerPort: 7400}
          - {name: metrics, containerPort: 9400}
        {{- include "qflock.probes" 7400 | nindent 8 }}
        resources: {{- toYaml $resources | nindent 10 }}
        volumeMounts:
          {{- include "qflock.mounts" . | nindent 10 }}
          - {name: results, mountPath: /runs}
          {{- if .Values.job }}
          - {name: settings, mountPath: /settings, readOnly: true}
          {{- end }}
    volumes:
      {{- include "qflock.volumes" . | nindent 6 }}
      {{- include "qflock.resultsVolume" . | nindent 6 }}
      {{- if .Values.job }}
      - name: settings
        configMap: {name: {{ include "qflock.name" $role }}}
      {{- end }}
{{- end }}
