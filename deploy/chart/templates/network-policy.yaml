{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "rowcall.release" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "rowcall.release" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}]
      from:
        - podSelector:
            matchLabels: {{- include "rowcall.release" . | nindent 14 }}
        {{- range .Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
