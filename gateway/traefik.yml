# Limits every router of an entry point, before the router's own middlewares.
#
#     traefik --configfile=traefik.yml

entryPoints:
  limited:
    address: :80
    http:
      middlewares: [rl@file]
    # Behind a load balancer, list it here and in the gateway's trusted_proxies.
    #balancer forwardedHeaders: {trustedIPs: [192.0.2.9]}

  # While no gateway answers, callers get 500. Remove each `#stay-up`, here and in
  # traefik-dynamic.yml, to let them in, unlimited. The gateway must then trust 127.0.0.1 too.
  #stay-up rl-relay:
  #stay-up   address: 127.0.0.1:8079
  #stay-up   forwardedHeaders: {trustedIPs: [127.0.0.1]}
#stay-up ping: {manualRouting: true}

providers:
  file:
    filename: traefik-dynamic.yml
