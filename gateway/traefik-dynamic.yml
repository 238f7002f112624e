# Limits the service at 127.0.0.1:3000. While no gateway answers, callers get 500.
#
#     traefik --entrypoints.web.address=:80 --providers.file.filename=traefik-dynamic.yml

http:
  middlewares:
    rl:
      forwardAuth:
        address: http://127.0.0.1:8080/check
        # Otherwise a caller behind a trusted load balancer could name another path or method.
        trustForwardHeader: false
        # Traefik can't add these to an allowed response, so the service gets them in its request.
        authResponseHeadersRegex: (?i)^(x-)?ratelimit
        maxResponseBodySize: 4096

  routers:
    service:
      rule: PathPrefix(`/`)
      middlewares: [rl]
      service: service

  services:
    service:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
