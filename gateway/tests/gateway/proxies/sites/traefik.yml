# A site's routers. None of them names rl.

http:
  middlewares:
    hsts:
      headers: {stsSeconds: 31536000, forceSTSHeader: true}
    renamed:
      replacePathRegex: {regex: ^/old-(.*), replacement: /$1}
    strip:
      stripPrefix: {prefixes: [/api]}
    password:
      basicAuth: {users: ["ann:$2b$04$xZQNr7gM4GPx8m.EoW9AceY59mtUotZfd5l/62r4FzaizDLfTk7qe"]}
    session:
      forwardAuth: {address: "http://127.0.0.1:3000/session", authResponseHeaders: [Remote-User]}
    local:
      ipAllowList: {sourceRange: [127.0.0.1]}
    moved:
      redirectRegex: {regex: .+, replacement: "https://app.example/new", permanent: true}

  routers:
    rest: {rule: "PathPrefix(`/`)", middlewares: [hsts, renamed], service: site}
    api: {rule: "PathPrefix(`/api/`)", middlewares: [strip], service: site}
    admin: {rule: "PathRegexp(`^/(old-)?admin`)", middlewares: [renamed, password], service: site}
    account: {rule: "PathRegexp(`^/(old-)?account`)", middlewares: [renamed, session], service: site}
    local: {rule: "PathPrefix(`/local`)", middlewares: [local], service: site}
    moved: {rule: "PathPrefix(`/moved`)", middlewares: [moved], service: site}

  services:
    site:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
