# Values that turn on every optional part of the chart.
config:
  public_url: https://mcp.example.com
  auth:
    api_keys: [{name: ci, key_file: /etc/listenmux/secrets/api-keys/ci}]
  servers:
    docs:
      url: http://mcp-server:3000/mcp
      headers: {authorization: "Bearer ${DOCS_TOKEN}"}
    search: {url: "http://search-headless:3000/mcp", resolve: 10s}
  groups:
    team: {servers: [docs, search]}
  limits: {max_streams: 2000000}
  drain: {delay: 500ms, window: 1m 10s}
env:
  - name: DOCS_TOKEN
    valueFrom: {secretKeyRef: {name: docs, key: token}}
resume: true
secret: {secretName: seal, keys: [new, old]}
shared_state: {url: "redis://127.0.0.1:6379", secretName: valkey}
mountedSecrets: [api-keys]
tls: {secretName: certificate}
ports: {mcp: 8443, admin: 9465}
service: {type: LoadBalancer, port: 443, sessionAffinity: ClientIP, annotations: {example.com/internal: "true"}}
autoscaling: {enabled: true, targetStreamsPerPod: 1000000}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true}
networkPolicy:
  enabled: true
  admins: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 3000}, {port: 53, protocol: UDP}]}]
route: {enabled: true, parentRefs: [{name: edge}], hostnames: [mcp.example.com]}
imagePullSecrets: [{name: registry}]
serviceAccountName: listenmux
podAnnotations: {example.com/owner: platform}
podLabels: {team: platform}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}
extraVolumes: [{name: extra, secret: {secretName: docs}}]
extraVolumeMounts: [{name: extra, mountPath: /extra}]
