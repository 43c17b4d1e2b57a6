# 0.1.0 wrote values.json and valkey.json under this config, with the `settings` that each entry adds to it.
resume: true
servers:
  docs: {url: "${DOCS_URL}"}
  old: {url: "${LEGACY_URL}"}
groups:
  team: {servers: [docs]}
