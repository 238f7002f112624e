# A site's filters, which stand before the router. Its routes switch them on.
- name: password
  disabled: true
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.basic_auth.v3.BasicAuth
    users: {inline_string: "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="}
- name: session
  disabled: true
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
    allowed_headers: {patterns: [exact: cookie]}
    http_service:
      server_uri: {uri: "http://service", cluster: service, timeout: 60s}
      path_prefix: /session
- name: local
  disabled: true
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
    rules:
      policies:
        local:
          permissions: [any: true]
          principals: [remote_ip: {address_prefix: 127.0.0.1, prefix_len: 32}]
