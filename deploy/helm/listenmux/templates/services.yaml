apiVersion: v1
kind: Service
{{ include "listenmux.metadata" (dict "root" . "annotations" .Values.service.annotations) }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector:
    {{- include "listenmux.selector" . | nindent 4 }}
  ports:
    - name: mcp
      port: {{ .Values.service.port }}
      targetPort: mcp
      appProtocol: {{ ternary "http" "https" (empty .Values.tls.secretName) }}
---
# A Service of its own, so that a load balancer never exposes the admin port.
apiVersion: v1
kind: Service
{{ include "listenmux.metadata" (dict "root" . "suffix" "-admin" "labels" (dict "app.kubernetes.io/component" "admin")) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "listenmux.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.ports.admin }}, targetPort: admin, appProtocol: http}
