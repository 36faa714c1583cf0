# keygate with Redis, and every setting at its default.
redis:
  url: "@REDIS_URL@"

upstreams:
  bench:
    url: "http://@UPSTREAM@"

auth:
  users:
    jwt: { secret: "@SECRET@" }
    tenant: tenant
    subject: sub
    permissions: roles

plugins:
  by-role: { file: "@PLUGIN@" }

routes:
  - path: /authenticated/{id}
    auth: users
    plugin: by-role

  - path: /public/{id}

  - path: /uncached/{id}
    cache: { mode: off }
