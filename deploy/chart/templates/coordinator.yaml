{{- $this := list . "coordinator" -}}
{{- /* A StatefulSet's pods carry its name and an 11-character suffix in a label of at most 63. */}}
{{- if gt (len .Release.Name) 40 }}
{{- fail "choose a release name of at most 40 characters" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "rowcall.labels" $this | nindent 4 }}
data:
  rowcall.yaml: {{ toYaml .Values.config | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- include "rowcall.labels" $this | nindent 4 }}
spec:
  selector: {{- include "rowcall.labels" $this | nindent 4 }}
  ports:
    - {name: api, port: 7460, targetPort: api, appProtocol: {{ ternary "grpc" "tls" .Values.tls.mesh }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- include "rowcall.labels" $this | nindent 4 }}
spec:
  # One process writes the job store.
  replicas: 1
  # Otherwise an upgrade waits forever for the pod that a bad rowcall.yaml keeps from starting.
  podManagementPolicy: Parallel
  serviceName: {{ .Release.Name }}-coordinator
  selector:
    matchLabels: {{- include "rowcall.labels" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rowcall.labels" $this | nindent 8 }}
      {{- $restart := dict "checksum/config" (toYaml .Values.config | sha256sum) }}
      annotations: {{ merge $restart .Values.coordinator.podAnnotations (include "rowcall.scrape" . | fromYaml) | toJson }}
    spec:
      {{- include "rowcall.pod" $this | nindent 6 }}
      containers:
        - {{- include "rowcall.container" $this | nindent 10 }}
          args:
            - coordinator
            - --listen={{ .Values.listenHost }}:7460
            - --metrics-listen={{ .Values.listenHost }}:7461
            {{- if .Values.tls.mesh }}
            - --mesh
            {{- else }}
            - --tls-cert=/etc/rowcall/tls/tls.crt
            - --tls-key=/etc/rowcall/tls/tls.key
            {{- end }}
            {{- range .Values.coordinator.args }}
            - {{ include "rowcall.argument" . }}
            {{- end }}
          env:
            - {name: ROWCALL_STATE, value: /var/lib/rowcall/state}
            - {name: ROWCALL_CONFIG, value: /etc/rowcall/config/rowcall.yaml}
            {{- range list "token" "worker-token" "secret-key" }}
            {{- include "rowcall.key" (list $ .) | nindent 12 }}
            {{- end }}
            {{- include "rowcall.env" $this | nindent 12 }}
          ports:
            - {name: api, containerPort: 7460}
            - {name: metrics, containerPort: 7461}
          {{- include "rowcall.probes" . | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/rowcall}
            - {name: config, mountPath: /etc/rowcall/config, readOnly: true}
            {{- include "rowcall.mounts" $this | nindent 12 }}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: {{ .Release.Name }}-config}
              {{- with .Values.configSecret }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- include "rowcall.volumes" $this | nindent 8 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.coordinator.storage }}}
