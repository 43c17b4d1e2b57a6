{{- if and (.Values.discovery).enabled .Values.discovery.rbac }}
{{- $name := include "listenmux.fullname" . }}
{{- if include "listenmux.makesAccount" . }}
apiVersion: v1
kind: ServiceAccount
{{ include "listenmux.metadata" (dict "root" .) }}
automountServiceAccountToken: false
{{- end }}
{{- range $namespace := include "listenmux.namespaces" . | fromJsonArray }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "*") }}
{{- /* Releases in two namespaces may have one name, and look in the same place. */}}
{{- $metadata := dict "name" (printf "%s:%s" $.Release.Namespace $name) "labels" (include "listenmux.selector" $ | fromYaml) }}
{{- if eq $kind "Role" }}
{{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ default $name $.Values.serviceAccountName | quote }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
