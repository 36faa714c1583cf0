# Four views of each tenant's items, which one write changes, and public items. Redis comes from the environment.
upstreams:
  versioned:
    url: ${UPSTREAM}

auth:
  users:
    jwt: { secret: "${SECRET}" }
    tenant: tenant
    permissions: roles

plugins:
  by-role: { file: "${PLUGIN}" }

routes:
  - path: /items/{id}
    auth: users
    plugin: by-role
    consistency: ${CONSISTENCY}
    cache: { ttl: 1h, tags: "item:{id}" }
    purge: "item:{id}"

  - path: /mine/{id}
    auth: users
    cache: { ttl: 1h, tags: "item:{id}" }

  - path: /reports/{id} # only its response names its tag
    auth: users
    cache: { ttl: 1h, share: tenant }

  - path: /hot/{id}
    auth: users
    cache: { ttl: 200ms, share: tenant, tags: "item:{id}" }

  - path: /public/{id}
    consistency: ${CONSISTENCY}
    cache: { ttl: 1h }
