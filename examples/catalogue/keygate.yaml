# One node on L1 alone. Set KEYGATE_REDIS_URL to add L2 and to run several nodes.
listen: 127.0.0.1:8080
namespace: catalogue

upstreams:
  catalogue:
    url: "${CATALOGUE_URL:-http://127.0.0.1:3000}"

auth:
  users:
    jwt:
      secret: "${JWT_SECRET:-a-public-secret-for-the-catalogue-example}"
    tenant: tenant
    subject: sub
    permissions: roles

plugins:
  by-role:
    file: ../../target/plugins/tenant-roles.wasm

# No route names a purge: a write purges its own path and the parent, which is the list.
routes:
  - name: product
    path: /products/{id}
    auth: users
    plugin: by-role
    cache: { ttl: 5m }

  - name: products
    path: /products
    auth: users
    plugin: by-role
    cache: { ttl: 5m }

  # Without the plugin, each user has entries of their own.
  - name: me
    path: /me
    auth: users
    cache: { ttl: 1m }
