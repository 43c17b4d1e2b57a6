servers:
  local:
    url: http://127.0.0.1:3000/mcp
    # The client's Authorization reaches the server, at one listen for each token.
    # If the server checks no tokens, all clients can share one: forward_headers: []
resume: true
workers: 1
drain: {delay: 5s, window: 10s, timeout: 15s}
log: {format: json}
