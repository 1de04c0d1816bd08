{{/* Templates that take a list take the root context and a component: coordinator, worker or client. */}}

{{- define "rowcall.release" -}}
app.kubernetes.io/name: rowcall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rowcall.labels" -}}
{{ include "rowcall.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "rowcall.host" -}}
{{ .Release.Name }}-coordinator.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "rowcall.pod" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
automountServiceAccountToken: false
{{- /* Their variables would start with ROWCALL_, as ours do. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
affinity: {{ toJson $own.affinity }}
{{- end }}

{{- define "rowcall.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ required "set image to the name and tag that you built from deploy/Dockerfile" $root.Values.image | quote }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
command: [rowcall]
resources: {{ toJson (get $root.Values (last .)).resources }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Empty for a client, which reads no files. */}}
{{- define "rowcall.archiveClaim" -}}
{{- if ne (last .) "client" }}{{ (first .).Values.archive.existingClaim }}{{ end }}
{{- end }}

{{- define "rowcall.env" -}}
{{- $root := first . -}}
- {name: TMPDIR, value: /tmp}
- {name: ROWCALL_LOG_FORMAT, value: json}
{{- if $root.Values.tls.mesh }}
- {name: ROWCALL_COORDINATOR, value: "http://{{ include "rowcall.host" $root }}:7460"}
- {name: ROWCALL_MESH, value: "1"}
{{- else }}
- {name: ROWCALL_COORDINATOR, value: "https://{{ include "rowcall.host" $root }}:7460"}
- {name: ROWCALL_CA_FILE, value: /etc/rowcall/tls/ca.crt}
{{- end }}
{{- with $root.Values.otlpEndpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- if include "rowcall.archiveClaim" . }}
- {name: ROWCALL_ARCHIVE_ROOT, value: /srv/archive}
{{- end }}
{{- range (get $root.Values (last .)).env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the root context and a key: worker-token becomes ROWCALL_WORKER_TOKEN. */}}
{{- define "rowcall.key" -}}
{{- $root := first . -}}
- name: ROWCALL_{{ last . | upper | replace "-" "_" }}
  valueFrom:
    secretKeyRef:
      name: {{ $root.Values.keysSecret | default (print $root.Release.Name "-keys") | quote }}
      key: {{ last . }}
{{- end }}

{{- define "rowcall.mounts" -}}
{{- $root := first . -}}
- {name: tmp, mountPath: /tmp}
{{- if include "rowcall.archiveClaim" . }}
- {name: archive, mountPath: /srv/archive, readOnly: {{ ne (last .) "worker" }}}
{{- end }}
{{- if not $root.Values.tls.mesh }}
- {name: tls, mountPath: /etc/rowcall/tls, readOnly: true}
{{- end }}
{{- end }}

{{- define "rowcall.volumes" -}}
{{- $root := first . -}}
- name: tmp
  emptyDir: {{ eq (last .) "worker" | ternary (dict "sizeLimit" $root.Values.worker.spillLimit) dict | toJson }}
{{- with include "rowcall.archiveClaim" . }}
- name: archive
  persistentVolumeClaim: {claimName: {{ quote . }}}
{{- end }}
{{- if not $root.Values.tls.mesh }}
- name: tls
  secret:
    secretName: {{ $root.Values.tls.secret | default (print $root.Release.Name "-tls") | quote }}
    defaultMode: 0440
    items:
      - {key: ca.crt, path: ca.crt}
      {{- if eq (last .) "coordinator" }}
      - {key: tls.crt, path: tls.crt}
      - {key: tls.key, path: tls.key}
      {{- end }}
{{- end }}
{{- end }}

{{- define "rowcall.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- define "rowcall.scrape" -}}
prometheus.io/scrape: "true"
prometheus.io/port: "7461"
{{- end }}

{{/* Helm reads a number as a float, which quote would print as 1e+06. */}}
{{- define "rowcall.argument" -}}
{{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}
