{{- if .Values.route.enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
{{ include "listenmux.metadata" (dict "root" . "annotations" .Values.route.annotations) }}
spec:
  parentRefs:
    {{- toYaml .Values.route.parentRefs | nindent 4 }}
  {{- with .Values.route.hostnames }}
  hostnames:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /mcp}
        - path: {type: PathPrefix, value: /.well-known/oauth-protected-resource}
        {{- if (.Values.config.auth).login }}
        - path: {type: PathPrefix, value: /.well-known/oauth-authorization-server}
        - path: {type: PathPrefix, value: /oauth}
        {{- end }}
        {{- if .Values.config.portal }}
        - path: {type: PathPrefix, value: /portal}
        - path: {type: PathPrefix, value: /v0.1}
        {{- end }}
        {{- if .Values.config.public_url }}
        - path: {type: PathPrefix, value: /events}
        {{- end }}
      # A stream is one response that never ends.
      timeouts: {request: 0s}
      backendRefs:
        - {name: {{ include "listenmux.fullname" . }}, port: {{ .Values.service.port }}}
{{- end }}
