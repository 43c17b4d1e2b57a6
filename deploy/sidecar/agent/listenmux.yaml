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
