# A site's routes, which stand before the example's.
- match: {prefix: /api/}
  route: {cluster: service, prefix_rewrite: /}
- match: {path: /old-login}
  route: {cluster: service, prefix_rewrite: /login}
- match: {safe_regex: {regex: "/(old-)?admin/?"}}
  route: {cluster: service}
  typed_per_filter_config:
    password: &on {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: {}}
- match: {safe_regex: {regex: "/(old-)?account"}}
  route: {cluster: service}
  typed_per_filter_config: {session: *on}
- match: {path: /local}
  route: {cluster: service}
  typed_per_filter_config: {local: *on}
- match: {path: /moved}
  redirect: {https_redirect: true, path_redirect: /new}
- match: {path: /healthz}
  direct_response: {status: 200}
