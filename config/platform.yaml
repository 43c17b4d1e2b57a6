# yaml-language-server: $schema=schema.json
# A gateway in front of several servers. docs/reference/configuration.md describes every key.
bind: 127.0.0.1:8080
admin_bind: 127.0.0.1:9464 # /metrics, /healthz, /readyz and the status page
default: docs # also answers at /mcp

servers:
  # The gateway holds this server's credential, so all clients share one listen.
  docs:
    url: https://docs.example.com/mcp
    headers:
      authorization: Bearer ${DOCS_TOKEN}

  # This server checks each user's token itself: one listen for each token and tenant.
  tickets:
    url: http://127.0.0.1:3001/mcp
    forward_headers: [authorization, x-tenant]
    max_listen_age: 2m # a revoked token keeps its streams for at most this long

  # A chatty server: a burst of changes becomes its first and its last.
  files:
    url: http://127.0.0.1:3002/mcp
    forward_headers: []
    merge_window: 250ms
    max_streams: 5000

limits:
  max_streams: 100000
  max_streams_per_identity: 100

drain:
  delay: 5s # time for a load balancer to see /readyz fail
  window: 10s

log:
  format: json

resume: true # clients come back by themselves after a restart of the gateway
