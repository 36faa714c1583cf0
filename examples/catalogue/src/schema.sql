-- Each tenant numbers its own products, so /products/1 is another product for every tenant.
CREATE TABLE tenants (
  name TEXT PRIMARY KEY,
  last_product INTEGER NOT NULL
) STRICT;

CREATE TABLE products (
  tenant TEXT NOT NULL REFERENCES tenants,
  id INTEGER NOT NULL,
  name TEXT NOT NULL,
  price INTEGER NOT NULL,
  cost INTEGER NOT NULL,
  PRIMARY KEY (tenant, id)
) STRICT;

INSERT INTO tenants VALUES ('acme', 3), ('globex', 2);

INSERT INTO products VALUES
  ('acme', 1, 'Anvil', 120, 70),
  ('acme', 2, 'Rocket skates', 450, 310),
  ('acme', 3, 'Giant magnet', 80, 35),
  ('globex', 1, 'Hammock', 60, 25),
  ('globex', 2, 'Desk globe', 40, 15);

PRAGMA user_version = 1;
