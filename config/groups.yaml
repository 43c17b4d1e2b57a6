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
