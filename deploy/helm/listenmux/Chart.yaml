apiVersion: v2
name: listenmux
description: A reverse proxy and subscription gateway for the Model Context Protocol
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [mcp, gateway, proxy]
