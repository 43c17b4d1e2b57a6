# yaml-language-server: $schema=schema.json
# Servers of any era and transport. Clients of either era can use each of them.
servers:
  # A child, which is started again if it exits. All clients share it. With `auth`, each user would get their own.
  files:
    command: [npx, -y, "@modelcontextprotocol/server-filesystem", /data]
    env:
      NODE_OPTIONS: --max-old-space-size=256 # it inherits few variables besides PATH and HOME

  # A legacy HTTP server. Modern clients share one session, and with it any state that the server keeps there.
  wiki:
    url: http://127.0.0.1:3001/mcp
    share_session: true

resume: true # clients come back by themselves after a restart of the gateway
