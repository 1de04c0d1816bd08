{{- $this := list . "client" -}}
{{- range $name, $job := .Values.cronJobs }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- include "rowcall.labels" $this | nindent 4 }}
spec:
  schedule: {{ quote $job.schedule }}
  {{- with $job.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: {{ $.Values.client.retries }}
      podFailurePolicy:
        rules:
          # Exit status 1 is an answer: something differs. Asking again would only read everything again.
          - action: FailJob
            onExitCodes: {containerName: client, operator: In, values: [1]}
      template:
        metadata:
          labels: {{- include "rowcall.labels" $this | nindent 12 }}
          annotations: {{ toJson $.Values.client.podAnnotations }}
        spec:
          {{- include "rowcall.pod" $this | nindent 10 }}
          restartPolicy: Never
          containers:
            - {{- include "rowcall.container" $this | nindent 14 }}
              args:
                {{- range $job.args }}
                - {{ include "rowcall.argument" . }}
                {{- end }}
              env:
                {{- include "rowcall.key" (list $ "token") | nindent 16 }}
                {{- include "rowcall.env" $this | nindent 16 }}
              volumeMounts: {{- include "rowcall.mounts" $this | nindent 16 }}
          volumes: {{- include "rowcall.volumes" $this | nindent 12 }}
{{- end }}
