# Caches an API's authenticated reads for a minute, for each user, on one node.
upstreams:
  api:
    url: http://127.0.0.1:3000

auth:
  users:
    jwt:
      secret: ${JWT_SECRET}

routes:
  - path: /{*rest}
    auth: users
    cache:
      ttl: 1m
