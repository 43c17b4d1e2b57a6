apiVersion: v1
kind: ConfigMap
{{ include "listenmux.metadata" (dict "root" .) }}
data:
  listenmux.yaml: |
    {{- include "listenmux.config" . | nindent 4 }}
