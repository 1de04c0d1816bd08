{{- $this := list . "worker" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- include "rowcall.labels" $this | nindent 4 }}
spec:
  {{- if not .Values.autoscaler.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "rowcall.labels" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rowcall.labels" $this | nindent 8 }}
      annotations: {{ merge dict .Values.worker.podAnnotations (include "rowcall.scrape" . | fromYaml) | toJson }}
    spec:
      {{- include "rowcall.pod" $this | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.worker.drainSeconds }}
      containers:
        - {{- include "rowcall.container" $this | nindent 10 }}
          args:
            - worker
            - --name=$(POD_NAME)
            - --slots={{ .Values.worker.slots }}
            - --metrics-listen={{ .Values.listenHost }}:7461
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- include "rowcall.key" (list . "worker-token") | nindent 12 }}
            {{- include "rowcall.env" $this | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 7461}
          {{- include "rowcall.probes" . | nindent 10 }}
          volumeMounts: {{- include "rowcall.mounts" $this | nindent 12 }}
      volumes: {{- include "rowcall.volumes" $this | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- include "rowcall.labels" $this | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "rowcall.labels" $this | nindent 6 }}
{{- if .Values.autoscaler.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- include "rowcall.labels" $this | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-worker}
  minReplicas: {{ .Values.autoscaler.minReplicas }}
  maxReplicas: {{ .Values.autoscaler.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaler.cpuPercent }}}
    {{- with .Values.autoscaler.pendingShardsPerWorker }}
    - type: External
      external:
        metric:
          name: rowcall_pending_shards
          selector:
            matchLabels: {pod: {{ $.Release.Name }}-coordinator-0}
        target: {type: AverageValue, averageValue: {{ int . | quote }}}
    {{- end }}
{{- end }}
