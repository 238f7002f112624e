# Envoy limits the service at 127.0.0.1:3000, by asking the gateway's /check.
#
#     envoy -c ext-authz.yaml

static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: 80}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                # Without this, Envoy takes the caller's word for its address.
                use_remote_address: true
                # Behind load balancers, say how many there are.
                #balancer xff_num_trusted_hops: 1
                upgrade_configs: [upgrade_type: websocket]

                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: service}

                http_filters:
                  # It stands first, so that what the other filters refuse is counted too.
                  - name: rl
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      # While no gateway answers, callers get 500. Remove `#stay-up` to let them in, unlimited.
                      status_on_error: {code: 500}
                      #stay-up failure_mode_allow: true
                      allowed_headers:
                        patterns: [safe_regex: {regex: "[^:].*"}]
                      # With gRPC's content-type, Envoy would answer a failed check with 200 itself.
                      # With x-envoy-*, an internal caller could set the check's timeout.
                      disallowed_headers:
                        patterns: [exact: upgrade, exact: connection, exact: content-type, prefix: x-envoy-]
                      # Otherwise two lines of a header are joined into a value that has a fresh count.
                      encode_raw_headers: true
                      http_service:
                        server_uri: {uri: "http://rl", cluster: rl, timeout: 5s}
                        path_override: /check?deny=403
                        authorization_request:
                          # These replace the caller's own.
                          headers_to_add:
                            - {key: x-forwarded-for, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                            - {key: x-forwarded-host, value: "%REQ(:authority)%"}
                            - {key: x-forwarded-method, value: "%REQ(:method)%"}
                            - {key: x-forwarded-uri, value: "%REQ(:path)%"}
                        authorization_response:
                          allowed_client_headers:
                            patterns: [prefix: x-ratelimit-, prefix: ratelimit, exact: retry-after, exact: content-type]
                          dynamic_metadata_from_headers:
                            patterns: [prefix: x-ratelimit-, prefix: ratelimit, prefix: x-refusal-]
                  # The gateway's headers are sent unless the service has its own.
                  - name: rl-headers
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        response_mutations:
                          - append: {append_action: ADD_IF_ABSENT, header: {key: x-ratelimit-limit, value: "%DYNAMIC_METADATA(envoy.filters.http.ext_authz:x-ratelimit-limit)%"}}
                          - append: {append_action: ADD_IF_ABSENT, header: {key: x-ratelimit-remaining, value: "%DYNAMIC_METADATA(envoy.filters.http.ext_authz:x-ratelimit-remaining)%"}}
                          - append: {append_action: ADD_IF_ABSENT, header: {key: x-ratelimit-reset, value: "%DYNAMIC_METADATA(envoy.filters.http.ext_authz:x-ratelimit-reset)%"}}
                          - append: {append_action: ADD_IF_ABSENT, header: {key: ratelimit, value: "%DYNAMIC_METADATA(envoy.filters.http.ext_authz:ratelimit)%"}}
                          - append: {append_action: ADD_IF_ABSENT, header: {key: ratelimit-policy, value: "%DYNAMIC_METADATA(envoy.filters.http.ext_authz:ratelimit-policy)%"}}
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

                # Envoy would take a 503 for a gateway that is down, so the real refusal comes in headers.
                local_reply_config:
                  mappers:
                    - status_code: 429
                      filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher: {filter: envoy.filters.http.ext_authz, path: [key: x-refusal-status], value: {string_match: {exact: "429"}}}
                      body_format_override: &refusal
                        content_type: application/json
                        text_format_source: {inline_string: "%DYNAMIC_METADATA(envoy.filters.http.ext_authz:x-refusal-body)%"}
                    - status_code: 503
                      filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher: {filter: envoy.filters.http.ext_authz, path: [key: x-refusal-status], value: {string_match: {exact: "503"}}}
                      body_format_override: *refusal
                    - filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher: {filter: envoy.filters.http.ext_authz, path: [key: x-refusal-status], value: {string_match: {exact: "403"}}}
                      body_format_override: *refusal

  clusters:
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
    - name: rl
      connect_timeout: 2s
      load_assignment:
        cluster_name: rl
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}
      # Past the default of 1,024, a flood would make the gateway count as down.
      circuit_breakers:
        thresholds: [{max_pending_requests: 1000000, max_requests: 1000000}]
      # Envoy closes an idle connection before the gateway does, so that no check is lost.
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          common_http_protocol_options: {idle_timeout: 60s}
          explicit_http_config: {http_protocol_options: {}}
