apiVersion: v2
name: listenmux
description: A reverse proxy and subscription gateway for the Model Context Protocol
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [mcp, gateway, proxy]
