# Envoy in front of a service on port 3000, with the gateway as its rate limit service.
# docs/envoy.md explains it.
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                # Without this, a caller chooses its own address. Behind a load balancer, also set
                # xff_num_trusted_hops.
                use_remote_address: true
                # Without these, a caller can spell a path so that it misses its route's limits.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      # Envoy's default of 20 ms would end a call before the gateway gives up on Redis.
                      timeout: 1s
                      # Set no retry_policy here: a receipt refunds each time it is sent.
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: {envoy_grpc: {cluster_name: rl}}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      routes:
                        - match: {prefix: /v1/chat, case_sensitive: false}
                          route: {cluster: service, timeout: 300s}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [remote_address: {}]
                                - actions: [request_headers: {header_name: x-api-key, descriptor_key: chat_key}]
                                  hits_addend: {number: 4000}
                                - apply_on_stream_done: true
                                  hits_addend: {format: "%RESP(x-tokens-used)%"}
                                  actions:
                                    - metadata:
                                        descriptor_key: rl_settle
                                        metadata_key: {key: envoy.filters.http.ratelimit, path: [key: receipt]}
                                - apply_on_stream_done: true
                                  actions:
                                    - metadata:
                                        descriptor_key: rl_release
                                        metadata_key: {key: envoy.filters.http.ratelimit, path: [key: receipt]}
                        - match: {prefix: /v1/embeddings, case_sensitive: false}
                          route: {cluster: service}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [remote_address: {}]
                                - actions: [request_headers: {header_name: x-api-key, descriptor_key: embeddings_key}]
                                  hits_addend: {number: 0}
                                - apply_on_stream_done: true
                                  hits_addend: {format: "%RESP(x-tokens-used)%"}
                                  actions: [request_headers: {header_name: x-api-key, descriptor_key: embeddings_key}]
                        - match: {prefix: /}
                          route:
                            cluster: service
                            rate_limits:
                              - actions: [remote_address: {}]
                              - actions: [request_headers: {header_name: x-api-key, descriptor_key: api_key}]
  clusters:
    - name: rl
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      # Envoy lets a request pass unlimited when these are reached, by default at 1,024 calls.
      circuit_breakers: {thresholds: [{max_requests: 100000, max_pending_requests: 100000}]}
      load_assignment:
        cluster_name: rl
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
