{{- define "listenmux.name" -}}
{{ default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* 57 characters leave room for "-admin" in a Service's name. */}}
{{- define "listenmux.fullname" -}}
{{- $name := include "listenmux.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- default $joined .Values.fullnameOverride | trunc 57 | trimSuffix "-" }}
{{- end }}

{{- define "listenmux.selector" -}}
app.kubernetes.io/name: {{ include "listenmux.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's metadata. Takes a dict of `root` and, optionally, `suffix`, `labels` and `annotations`. */}}
{{- define "listenmux.metadata" -}}
metadata:
  name: {{ include "listenmux.fullname" .root }}{{ .suffix }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "listenmux.selector" .root | nindent 4 }}
    app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .root.Release.Service }}
    helm.sh/chart: {{ .root.Chart.Name }}-{{ .root.Chart.Version | replace "+" "_" }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "listenmux.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ default $.Chart.AppVersion .tag }}{{ end }}
{{- end }}
{{- end }}

{{- define "listenmux.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if or $config.bind $config.admin_bind }}
{{- fail "config.bind and config.admin_bind would have no effect: set ports.mcp and ports.admin" }}
{{- end }}
{{- if not $config.servers }}
{{- $url := required "set upstream or config.servers" .Values.upstream }}
{{- $_ := set $config "servers" (dict "upstream" (dict "url" $url)) }}
{{- end }}
{{- if .Values.tls.secretName }}
{{- $_ := set $config "tls" (dict "cert" "/etc/listenmux/tls/tls.crt" "key" "/etc/listenmux/tls/tls.key") }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* Changes with the settings that a reload cannot apply, and with no others. */}}
{{- define "listenmux.restartChecksum" -}}
{{- $config := .Values.config }}
{{- $log := pick (default dict $config.log) "level" "format" }}
{{- list $config.workers $config.traces $log ($config.limits).max_cache_size | toJson | sha256sum }}
{{- end }}

{{/* The longest drain in whole seconds, plus five for flushing traces and exiting. */}}
{{- define "listenmux.gracePeriod" -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 }}
{{- $milliseconds := 5000 }}
{{- range regexFindAll "[0-9]+[a-z]+" (values .Values.config.drain | join " ") -1 }}
{{- $milliseconds = add $milliseconds (mul (regexFind "[0-9]+" . | atoi) (regexFind "[a-z]+" . | get $units)) }}
{{- end }}
{{- div (add $milliseconds 999) 1000 }}
{{- end }}
