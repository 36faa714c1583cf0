# Every key. A value marked "default" may be left out. docs/configuration.md explains each.

listen: 127.0.0.1:8080 # default; or a list
admin:
  listen: 127.0.0.1:9090 # default
  token: ${KEYGATE_ADMIN_TOKEN:-} # while it is empty, /v1/ is off
trusted_proxies: [10.0.0.0/8] # whose X-Forwarded-* and Forwarded are believed; default: none
namespace: shop:prod # starts every Redis key's name; default: keygate

l1:
  size: 256MiB # default

redis: # without it: one node, L1 only
  url: redis://127.0.0.1:6379 # or one of the next two; docs/redis.md explains them
  # sentinel: { primary: mymaster, urls: ["redis://s1:26379", "redis://s2:26379", "redis://s3:26379"] }
  # cluster: { urls: ["redis://n1:6379", "redis://n2:6379"] }
  # tls: { ca: ca.pem, cert: client.pem, key: client.key } # with rediss:// URLs
  username: ${REDIS_USERNAME:-} # default: none
  password: ${REDIS_PASSWORD:-} # default: none
  timeout: 250ms # default
  outage_ttl: 0s # default

upstreams:
  api:
    url: http://127.0.0.1:3000
    timeout: 30s # default
    max_concurrency: 256 # default
    queue_timeout: 5s # default
    settle: 0s # default

auth:
  users:
    jwt:
      jwks_url: https://id.example.com/jwks # or `secret`, or `public_key`
      jwks_refresh: 5m # default
      algorithm: RS256 # default: the usual one for the key
      issuer: https://id.example.com
      audience: api
    tenant: org_id # default: one tenant
    subject: sub # default
    permissions: [/realm_access/roles, scope]

plugins:
  by-role:
    file: ../target/plugins/tenant-roles.wasm # relative to this file
    settings:
      per_user: [owner]
    limits:
      timeout: 50ms # default
      memory: 64MiB # default

routes:
  - name: product # default: made from the host and the path
    host: "{shop}.example.com" # default: any
    path: /products/{id}
    methods: [GET, PUT, DELETE] # default: all
    upstream: api # default: the only one
    auth: users # default: none, a public route
    consistency: strong # default
    cache:
      mode: on # default
      ttl: 5m
      max_ttl: 1h
      share: permissions # default: user
      version: 2 # default: 1
      tags: ["product:{id}"]
      max_body: 8MiB # default
      key:
        ignore_query: ["utm_*"]
        ignore_headers: [x-app-build]
      ignore_upstream: [cache-control, set-cookie, "vary:cookie"]
    purge:
      - "product:{id}"
      - { tag: catalogue, tenant: "*", soft: true }
      - { url: "/products/{id}/reviews" } # or `subject`, `route` or `all`

  - path: /search
    auth: users
    cache: { ttl: 1m, methods: [POST] } # reads, keyed by their bodies

  - path: /products
    auth: users
    plugin: by-role
    cache:
      ttl: 1m
      tags: [catalogue]
