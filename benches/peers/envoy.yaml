# As Envoy's advice on benchmarks has it: no request ids, no statistics and no circuit breaker in the way.
stats_config:
  stats_matcher: {reject_all: true}

static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: @PORT@}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: clients
                generate_request_id: false
                route_config:
                  virtual_hosts:
                    - name: mcp
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: mcp, timeout: 0s}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      dynamic_stats: false
                      suppress_envoy_headers: true
  clusters:
    - name: mcp
      connect_timeout: 5s
      circuit_breakers:
        thresholds:
          - {max_connections: 1000000, max_pending_requests: 1000000, max_requests: 1000000}
      load_assignment:
        cluster_name: mcp
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: @UPSTREAM_PORT@}
