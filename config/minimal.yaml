# yaml-language-server: $schema=schema.json
# One server, at /mcp and /mcp/docs. Each client's Authorization header is passed on,
# so clients share a listen only if they present the same one, or none.
servers:
  docs:
    url: http://127.0.0.1:3000/mcp

resume: true # clients come back by themselves after a restart of the gateway
