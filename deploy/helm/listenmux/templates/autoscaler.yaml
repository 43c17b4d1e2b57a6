{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "listenmux.metadata" (dict "root" .) }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "listenmux.fullname" . }}}
  {{- with .Values.autoscaling }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .targetCPUUtilization }}}
    {{- with .targetStreamsPerPod }}
    - type: Pods
      pods:
        metric: {name: listenmux_downstream_streams}
        target: {type: AverageValue, averageValue: {{ int . | quote }}}
    {{- end }}
  {{- end }}
  behavior:
    # Removing a pod ends its streams, so do it rarely and one at a time.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
