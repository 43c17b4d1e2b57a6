# Each config in the examples and the manual of 0.1.0, after where it stood and the routes that 0.1.0 gave it.

--- # config/groups.yaml, routes: /mcp/docs /mcp/search /mcp/team
# yaml-language-server: $schema=schema.json
# One endpoint and one stream for several servers. docs/reference/groups.md explains each part.
default: team

servers:
  # Three replicas. Calls are balanced across those that are up, and the gateway listens on each.
  docs:
    endpoints:
      - http://127.0.0.1:3000/mcp
      - http://127.0.0.1:3001/mcp
      - http://127.0.0.1:3002/mcp

  # A headless Service: each address that the name resolves to is a replica.
  search:
    url: http://search-headless.default.svc:3000/mcp
    resolve: 10s

  # This server never notifies, so what clients watch is compared for them. It is reached only through the group.
  inventory:
    url: http://127.0.0.1:3003/mcp
    poll: 30s
    expose: false

groups:
  team:
    servers: [docs, search, inventory]
    tools: ["docs__*", "search__*", "inventory__read_*"] # a change to any other tool wakes nobody
    aliases:
      stock: inventory__read_the_current_stock_level_of_an_item_in_every_warehouse

resume: true # clients come back by themselves after a restart of the gateway

--- # config/minimal.yaml, routes: /mcp/docs
# yaml-language-server: $schema=schema.json
# One server, at /mcp and /mcp/docs. Each client's Authorization header is passed on,
# so clients share a listen only if they present the same one, or none.
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

resume: true # clients come back by themselves after a restart of the gateway

--- # config/oidc.yaml, routes: /mcp/docs
# yaml-language-server: $schema=schema.json
# Users log in at an OpenID Connect provider. The gateway checks their tokens, holds one credential
# upstream, and shares one listen among them all. docs/reference/auth.md explains the rules.
bind: 0.0.0.0:8080
public_url: https://mcp.example.com # where an ingress that ends TLS serves the gateway

# To end TLS here instead:
# tls: {cert: /etc/tls/tls.crt, key: /etc/tls/tls.key}

auth:
  jwt:
    issuer: https://login.example.com/realms/acme # signing keys are found through its OpenID configuration
    audience: https://mcp.example.com/mcp
    scopes: [mcp:read] # what clients are told to ask for
  api_keys:
    - name: ci
      key: ${CI_KEY}

servers:
  docs:
    url: http://docs.internal:3000/mcp
    headers:
      authorization: Bearer ${DOCS_TOKEN}
    access:
      # Anyone with the scope may search, and read what is public.
      - scopes: [mcp:read]
        tools: ["search_*"]
        resources: ["file:///public/*"]
      # Editors may do everything.
      - claims: {realm_access.roles: editor}
        tools: ["*"]
        prompts: ["*"]
        resources: ["*"]
      - subjects: [ci]
        tools: [check_links]

limits:
  max_streams_per_identity: 50

resume: true # clients come back by themselves after a restart of the gateway

--- # config/platform.yaml, routes: /mcp/docs /mcp/tickets /mcp/files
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

--- # config/stdio.yaml, routes: /mcp/files /mcp/wiki
# yaml-language-server: $schema=schema.json
# Servers of any era and transport. Clients of either era can use each of them.
servers:
  # A child that all clients share. It is started again if it exits.
  files:
    command: [npx, -y, "@modelcontextprotocol/server-filesystem", /data]
    env:
      NODE_OPTIONS: --max-old-space-size=256 # it gets nothing else but PATH and HOME

  # A legacy HTTP server. Modern clients share one session, and with it any state that the server keeps there.
  wiki:
    url: http://127.0.0.1:3001/mcp
    share_session: true

resume: true # clients come back by themselves after a restart of the gateway

--- # deploy/sidecar/agent/listenmux.yaml, routes: /mcp/remote
servers:
  remote:
    url: http://mcp-server:8080/mcp
    # To keep a token away from the agent, give the listenmux container the variable, and add:
    # headers: {authorization: "Bearer ${REMOTE_TOKEN}"}
resume: true
workers: 1
# The agent has exited by the time of SIGTERM, so there is nobody to wait for.
drain: {delay: 0s, window: 1s, timeout: 2s}
log: {format: json}

--- # deploy/sidecar/server/listenmux.yaml, routes: /mcp/local
servers:
  local:
    url: http://127.0.0.1:3000/mcp
    # The client's Authorization reaches the server, at one listen for each token.
    # If the server checks no tokens, all clients can share one: forward_headers: []
resume: true
workers: 1
drain: {delay: 5s, window: 10s, timeout: 15s}
log: {format: json}

--- # README.md, routes: /mcp/memory /mcp/docs /mcp/all
servers:
  memory: # a stdio server, which the gateway starts
    command: [npx, -y, "@modelcontextprotocol/server-memory"]
  docs: # an HTTP server that is already running
    url: http://127.0.0.1:3000/mcp
groups:
  all: # both as one server
    servers: [memory, docs]

--- # guides/adding-a-server.md, routes: /mcp/team-a-docs
servers:
  team-a-docs: {url: "http://docs.team-a:3000/mcp"}

--- # guides/identity-providers.md, routes: /mcp/code
auth:
  jwt: {issuer: "https://sso.example.com/realms/acme", audience: listenmux}
servers:
  code:
    url: https://code.example.com/mcp
    credential:
      exchange:
        token_url: https://sso.example.com/realms/acme/protocol/openid-connect/token
        client_id: listenmux
        client_secret: ${SECRET}
        audience: code
    access: [{claims: {realm_access.roles: developer}, tools: ["*"]}]

--- # guides/identity-providers.md, routes: /mcp/code
auth:
  jwt:
    issuer: https://login.microsoftonline.com/TENANT_ID/v2.0
    audience: GATEWAY_APP_ID
    scopes: ["api://GATEWAY_APP_ID/mcp"]
servers:
  code:
    url: https://code.example.com/mcp
    credential:
      client_credentials:
        token_url: https://login.microsoftonline.com/TENANT_ID/oauth2/v2.0/token
        client_id: GATEWAY_APP_ID
        client_secret: ${SECRET}
        scopes: ["api://CODE_APP_ID/.default"]
    identity_headers: {x-user: oid, x-roles: roles}

--- # guides/identity-providers.md, routes: /mcp/code
auth:
  jwt: {issuer: "https://acme.okta.com/oauth2/default", audience: "api://default", scopes: [mcp]}
servers:
  code:
    url: https://code.example.com/mcp
    credential:
      exchange:
        token_url: https://acme.okta.com/oauth2/default/v1/token
        client_id: SERVICE_APP_ID
        client_secret: ${SECRET}
        audience: api://default
        scopes: [code]

--- # guides/identity-providers.md, routes: /mcp/code
auth:
  jwt: {issuer: "https://acme.eu.auth0.com/", audience: "https://mcp.example.com/mcp"}
servers:
  code:
    url: https://code.example.com/mcp
    credential:
      client_credentials:
        token_url: https://acme.eu.auth0.com/oauth/token
        client_id: MACHINE_APP_ID
        client_secret: ${SECRET}
        client_auth: post
        audience: https://code.example.com/mcp
    identity_headers: {x-user: sub}

--- # guides/load-balancer.md, routes: /mcp/docs
allowed_hosts: [mcp.example.com] # a gateway on loopback refuses other names
public_url: https://mcp.example.com
resume: true
drain: {delay: 5s} # time for the proxy to notice that the gateway is leaving
auth:
  api_keys:
    - {name: team, key: "${TEAM_KEY}"}
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

--- # guides/load-balancer.md, routes: /mcp/docs
servers:
  docs: {url: "http://inner:8080/mcp/docs"}

--- # guides/local-servers.md, routes: /mcp/files /mcp/memory /mcp/all
servers:
  files:
    command: [npx, -y, "@modelcontextprotocol/server-filesystem", "."]
  memory:
    command: [npx, -y, "@modelcontextprotocol/server-memory"]
    env: {MEMORY_FILE_PATH: "${PWD}/memory.jsonl"}
groups:
  all:
    servers: [files, memory]

--- # guides/login.md, routes: /mcp/docs
auth:
  api_keys:
    - {name: ada, key: "${ADA_KEY}"}
    - {name: bob, key: "${BOB_KEY}"}
servers:
  docs:
    url: http://127.0.0.1:3000/mcp
    access:
      - {deny: true, subjects: [bob], tools: [toggle_beta_tool]}

--- # guides/login.md, routes: /mcp/docs
public_url: https://mcp.example.com
auth:
  jwt:
    issuer: https://login.example.com
    scopes: [mcp]
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

--- # guides/monitor.md, routes: /mcp/docs
admin_bind: 0.0.0.0:9464
admin_token: ${ADMIN_TOKEN}
log:
  format: json
  access: true # one line for each request
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

--- # guides/one-machine.md, routes: /mcp/docs
auth:
  api_keys:
    - {name: team, key: "${TEAM_KEY}"}
admin_token: ${ADMIN_TOKEN}
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

--- # guides/server-credentials.md, routes: /mcp/wiki
public_url: https://mcp.example.com
auth:
  jwt: {issuer: "https://login.example.com"}
servers:
  wiki:
    url: https://wiki.example.com/mcp
    headers: {x-api-key: "${WIKI_KEY}"}

--- # guides/server-credentials.md, routes: /mcp/billing
public_url: https://mcp.example.com
auth:
  jwt: {issuer: "https://login.example.com"}
servers:
  billing:
    url: https://billing.example.com/mcp
    credential:
      client_credentials:
        token_url: https://login.example.com/token
        client_id: gateway
        client_secret: ${CLIENT_SECRET}

--- # guides/server-credentials.md, routes: /mcp/billing
public_url: https://mcp.example.com
auth:
  jwt: {issuer: "https://login.example.com"}
servers:
  billing:
    url: https://billing.example.com/mcp
    headers: {x-api-key: "${BILLING_KEY}"}
    identity_headers: {x-user: sub, x-teams: groups}
    listen_as: {headers: {x-user: watcher}}

--- # guides/server-credentials.md, routes: /mcp/code /mcp/team
public_url: https://mcp.example.com
auth:
  jwt: {issuer: "https://login.example.com"}
servers:
  code:
    url: https://code.example.com/mcp
    credential:
      exchange:
        token_url: https://login.example.com/token
        client_id: gateway
        client_secret: ${CLIENT_SECRET}
        audience: code
    listen_as: {headers: {authorization: "Bearer ${CODE_WATCHER}"}}
groups:
  team: {servers: [code], as_caller: [code]}

--- # guides/sidecar.md, routes: /mcp/local
servers:
  local:
    url: http://127.0.0.1:3000/mcp
resume: true
workers: 1
drain: {delay: 5s, window: 10s, timeout: 15s}

--- # guides/sidecar.md, routes: /mcp/remote
servers:
  remote:
    url: http://mcp-server:8080/mcp
    headers: {authorization: "Bearer ${REMOTE_TOKEN}"}
resume: true
workers: 1
drain: {delay: 0s, window: 1s, timeout: 2s}

--- # guides/stale-client.md, routes: /mcp/docs
admin_token: ${ADMIN_TOKEN}
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

--- # guides/teams.md, routes: /mcp/team-a
include: [servers.d/*.yaml]
defaults:
  timeout: 1m
  max_rate: 200
groups:
  team-a:
    servers: ["team-a-*"]

--- # guides/token-checking-server.md, routes: /mcp/code
servers:
  code:
    url: http://127.0.0.1:3000/mcp
    listen_as:
      headers: {authorization: "Bearer ${WATCHER_TOKEN}"}

--- # guides/upgrade.md, routes: /mcp/docs
resume: true
reuse_port: true # on one machine, lets the new process start before the old one stops
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

--- # guides/upgrade.md, routes: /mcp/docs
resume: true
shared_state: {url: "redis://valkey:6379"}
secret: ${LISTENMUX_SECRET}
servers:
  docs: {url: "http://docs:3000/mcp"}

--- # reference/auth.md, routes: /mcp/docs
public_url: https://mcp.example.com
auth:
  introspection:
    url: https://login.example.com/introspect
    issuer: https://login.example.com
    client_id: gateway
    client_secret: ${CLIENT_SECRET}
servers:
  docs: {url: "http://docs:3000/mcp"}

--- # reference/auth.md, routes: /mcp/docs
auth:
  jwt: {issuer: "https://login.example.com", audience: listenmux}
servers:
  docs:
    url: http://docs:3000/mcp
    access:
      - {tools: ["read_*"], resources: ["file:///public/*"]}
      - {scopes: ["docs:write"], tools: ["*"]}
      - {deny: true, tools: [drop_database]}

--- # reference/clients-and-servers.md, routes: /mcp/browser
auth: {api_keys: [{name: ada, key: "${ADA_KEY}"}, {name: bob, key: "${BOB_KEY}"}]}
servers:
  browser: {command: [npx, -y, "@playwright/mcp"], isolate: user, max_isolated: 20}

--- # reference/config-files.md, routes: /mcp/docs
servers:
  docs:
    url: ${DOCS_URL:-http://127.0.0.1:3000/mcp}
    timeout: 30s
limits:
  max_body_size: 8MiB

--- # reference/config-files.md, routes: /mcp/files
{
  "mcpServers": {"files": {"command": "files-server", "args": ["/data"], "max_rate": 50}},
  "auth": {"api_keys": [{"name": "ci", "key": "${CI_KEY}"}]}
}

--- # reference/config-files.md, routes:
discovery:
  kubernetes: {namespaces: [team-a]}

--- # reference/groups.md, routes: /mcp/docs /mcp/wiki /mcp/team
servers:
  docs: {url: "http://docs:3000/mcp"}
  search:
    endpoints: ["http://search-1:3000/mcp", "http://search-2:3000/mcp"] # replicas
    expose: false # only in the group
  wiki: {url: "http://wiki:3000/mcp", poll: 30s} # it never notifies
groups:
  team:
    servers: [docs, search, wiki]
    tools: ["docs__*", search__query]
    aliases: {find: search__query}

--- # reference/limits.md, routes: /mcp/docs
limits:
  max_memory: 2GiB
  max_streams_per_identity: 100
  max_rate_per_identity: 50
servers:
  docs: {url: "http://docs:3000/mcp", max_rate: 500}

--- # reference/observing.md, routes: /mcp/docs
probe: 15s # the default. A server may have a `probe` of its own, and `off` turns it off
servers:
  docs: {url: "http://docs:8000/mcp"}

--- # reference/observing.md, routes: /mcp/docs
traces:
  endpoint: http://collector:4318/v1/traces # OTLP over HTTP
servers:
  docs: {url: "http://docs:3000/mcp"}

--- # tutorial.md, routes: /mcp/docs /mcp/memory /mcp/all
servers:
  docs:
    url: http://127.0.0.1:3000/mcp
  memory:
    command: [npx, -y, "@modelcontextprotocol/server-memory"]
groups:
  all:
    servers: [docs, memory]

--- # tutorial.md, routes: /mcp/docs /mcp/memory /mcp/all
servers:
  docs:
    url: http://127.0.0.1:3000/mcp
  memory:
    command: [npx, -y, "@modelcontextprotocol/server-memory"]
    access:
      - {deny: true, tools: ["delete_*"]}
groups:
  all:
    servers: [docs, memory]
