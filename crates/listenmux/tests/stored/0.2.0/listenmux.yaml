# 0.2.0 wrote state.sqlite and values.json under this config. Its clock was set to 2100, so that nothing has expired.
# The addresses of the provider and of `tracker` are part of what is stored. Only the proxy is asked for them.
public_url: https://gateway.example
auth:
  login: {issuer: "http://127.0.0.1:1", client_id: gateway, client_secret: the-secret-of-the-gateway, proxy: "${PROXY_URL}"}
webhooks:
  allow: ["http://127.0.0.1:*/hooks/*"]
servers:
  docs:
    url: ${DOCS_URL}
    pin: true
    quotas: [{calls: 3, every: 365d, per: subject, tools: [search]}]
  clock:
    url: ${CLOCK_URL}
  tracker:
    url: http://127.0.0.1:2/mcp
    proxy: ${PROXY_URL}
    credential: {user_oauth: {}}
groups:
  team: {servers: [docs, clock, tracker]}
