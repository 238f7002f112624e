# The middleware that traefik.yml puts on an entry point, and a service at 127.0.0.1:3000.

http:
  middlewares:
    rl:
      chain:
        middlewares: [rl-clear@file, rl-check@file]
    # A load balancer passes these on from the caller. Without them, Traefik states the true ones.
    rl-clear:
      headers:
        customRequestHeaders:
          X-Forwarded-Host: ""
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
    rl-check:
      forwardAuth:
        <<: {address: "http://127.0.0.1:8080/check?echo=host"}
        #stay-up address: http://127.0.0.1:8079/check?echo=host
        trustForwardHeader: true
        # The service gets these in its request. Traefik can't add them to an allowed response.
        authResponseHeadersRegex: (?i)^(x-ratelimit-(limit|remaining|reset)|ratelimit(-policy)?|x-forwarded-host)$
    #stay-up rl-retry:
    #stay-up   retry: {attempts: 8, initialInterval: 1s}

  routers:
    service:
      entryPoints: [limited]
      rule: PathPrefix(`/`)
      service: service
    # The relay asks the gateway while that is healthy, and otherwise says yes to itself.
    #stay-up rl-relay:
    #stay-up   entryPoints: [rl-relay]
    #stay-up   rule: PathPrefix(`/`)
    #stay-up   priority: 2000000000
    #stay-up   middlewares: [rl-retry]
    #stay-up   service: rl-relay
    #stay-up rl-yes:
    #stay-up   entryPoints: [rl-relay]
    #stay-up   rule: Host(`localhost`)
    #stay-up   priority: 2000000001
    #stay-up   service: ping@internal

  services:
    service:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
    #stay-up rl-relay:
    #stay-up   failover: {service: rl-gateway, fallback: rl-yes}
    #stay-up rl-gateway:
    #stay-up   loadBalancer:
    #stay-up     servers: [url: "http://127.0.0.1:8080"]
    #stay-up     healthCheck: {path: /healthz, interval: 2s, timeout: 1s}
    #stay-up     serversTransport: rl
    #stay-up rl-yes:
    #stay-up   loadBalancer:
    #stay-up     servers: [url: "http://localhost:8079"]
    #stay-up     passHostHeader: false

  #stay-up serversTransports:
  #stay-up   rl:
  #stay-up     forwardingTimeouts: {dialTimeout: 2s, responseHeaderTimeout: 5s}
