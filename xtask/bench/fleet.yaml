# One node of a fleet. Redis comes from the environment.
upstreams:
  bench:
    url: "http://@UPSTREAM@"
  gated:
    url: "@GATED@"

auth:
  users:
    jwt: { secret: "@SECRET@" }
    tenant: tenant
    permissions: roles

routes:
  - path: /{*rest}
    upstream: bench
    auth: users
    cache: { share: permissions }

  - path: /eventual/{id}
    upstream: bench
    auth: users
    consistency: eventual

  - path: /gated/{id}
    upstream: gated
    cache: { ttl: 1h }
