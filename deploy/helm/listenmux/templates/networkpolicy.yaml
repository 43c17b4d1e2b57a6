{{- if .Values.networkPolicy.enabled }}
{{- $thisNamespace := list (dict "podSelector" dict) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "listenmux.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "listenmux.selector" . | nindent 6 }}
  {{- with .Values.networkPolicy }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: mcp}]
      from:
        {{- default $thisNamespace .clients | toYaml | nindent 8 }}
    - ports: [{port: admin}]
      from:
        {{- default $thisNamespace .admins | toYaml | nindent 8 }}
  {{- with .egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
{{- end }}
