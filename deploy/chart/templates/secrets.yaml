{{- /* Each is generated once, and from then on read back from the cluster. */}}
{{- if not .Values.keysSecret }}
{{- $name := print .Release.Name "-keys" }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "rowcall.release" . | nindent 4 }}
  annotations:
    # The job store outlives the release, and its passwords are sealed with secret-key.
    helm.sh/resource-policy: keep
data:
  {{- range list "token" "worker-token" "secret-key" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
{{- end }}
{{- if and .Values.tls.mesh .Values.tls.secret }}
{{- fail "set tls.mesh or tls.secret, not both" }}
{{- end }}
{{- if not (or .Values.tls.mesh .Values.tls.secret) }}
{{- $name := print .Release.Name "-tls" }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $service := print .Release.Name "-coordinator" }}
{{- /* localhost is for kubectl port-forward. */}}
{{- $hosts := list (include "rowcall.host" .) (print $service "." .Release.Namespace) $service "localhost" }}
{{- $ca := genCA "rowcall CA" 3650 }}
{{- $leaf := genSignedCert $service (list "127.0.0.1") $hosts 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  labels: {{- include "rowcall.release" . | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
