//! The products, in SQLite. Every query names the tenant.

use std::path::Path;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use serde::Deserialize;

#[derive(Debug, PartialEq)]
pub struct Product {
    pub id: i64,
    pub details: Details,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Details {
    pub name: String,
    pub price: u32,
    pub cost: u32,
}

pub struct Store(Mutex<Connection>);

impl Store {
    pub fn open(file: &Path) -> Result<Self> {
        let mut connection = Connection::open(file)?;
        let transaction = connection.transaction()?;
        if transaction.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 0 {
            transaction.execute_batch(include_str!("schema.sql"))?;
        }
        transaction.commit()?;
        Ok(Self(Mutex::new(connection)))
    }

    pub fn list(&self, tenant: &str) -> Result<Vec<Product>> {
        let sql = "SELECT * FROM products WHERE tenant = ?1 ORDER BY id";
        self.0.lock().prepare(sql)?.query_map([tenant], product)?.collect()
    }

    pub fn read(&self, tenant: &str, id: i64) -> Result<Option<Product>> {
        let sql = "SELECT * FROM products WHERE tenant = ?1 AND id = ?2";
        self.0.lock().query_one(sql, params![tenant, id], product).optional()
    }

    pub fn create(&self, tenant: &str, details: Details) -> Result<Product> {
        let mut connection = self.0.lock();
        let transaction = connection.transaction()?;
        let sql = "INSERT INTO tenants VALUES (?1, 1)
                   ON CONFLICT DO UPDATE SET last_product = last_product + 1
                   RETURNING last_product";
        let id = transaction.query_one(sql, [tenant], |row| row.get(0))?;
        let sql = "INSERT INTO products VALUES (?1, ?2, ?3, ?4, ?5)";
        transaction.execute(sql, params![tenant, id, details.name, details.price, details.cost])?;
        transaction.commit()?;
        Ok(Product { id, details })
    }

    pub fn update(&self, tenant: &str, id: i64, details: Details) -> Result<Option<Product>> {
        let sql = "UPDATE products SET name = ?3, price = ?4, cost = ?5
                   WHERE tenant = ?1 AND id = ?2";
        let values = params![tenant, id, details.name, details.price, details.cost];
        let changed = self.0.lock().execute(sql, values)?;
        Ok((changed > 0).then_some(Product { id, details }))
    }

    /// Whether the tenant had such a product.
    pub fn delete(&self, tenant: &str, id: i64) -> Result<bool> {
        let sql = "DELETE FROM products WHERE tenant = ?1 AND id = ?2";
        Ok(self.0.lock().execute(sql, params![tenant, id])? > 0)
    }
}

fn product(row: &Row) -> Result<Product> {
    let details =
        Details { name: row.get("name")?, price: row.get("price")?, cost: row.get("cost")? };
    Ok(Product { id: row.get("id")?, details })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeded() -> Store {
        Store::open(Path::new(":memory:")).unwrap()
    }

    fn lamp() -> Details {
        Details { name: "Lamp".into(), price: 9, cost: 4 }
    }

    fn names(store: &Store, tenant: &str) -> Vec<String> {
        store.list(tenant).unwrap().into_iter().map(|product| product.details.name).collect()
    }

    #[test]
    fn a_tenant_reads_only_its_own_products() {
        let store = seeded();
        assert_eq!(names(&store, "globex"), ["Hammock", "Desk globe"]);
        assert_eq!(store.read("globex", 1).unwrap().unwrap().details.name, "Hammock");
        assert_eq!(store.read("acme", 3).unwrap().unwrap().details.name, "Giant magnet");
        assert_eq!(store.read("globex", 3).unwrap(), None);
        assert_eq!(store.list("' OR ''='").unwrap(), []);
    }

    #[test]
    fn a_tenant_changes_only_its_own_products() {
        let store = seeded();
        let before = store.list("acme").unwrap();
        assert!(store.update("globex", 1, lamp()).unwrap().is_some());
        assert!(store.delete("globex", 2).unwrap());
        assert_eq!(store.update("globex", 3, lamp()).unwrap(), None);
        assert!(!store.delete("globex", 3).unwrap());
        store.create("globex", lamp()).unwrap();
        assert_eq!(names(&store, "globex"), ["Lamp", "Lamp"]);
        assert_eq!(store.list("acme").unwrap(), before);
    }

    #[test]
    fn each_tenant_counts_its_own_ids_and_reuses_none() {
        let store = seeded();
        assert!(store.delete("acme", 3).unwrap());
        assert_eq!(store.create("acme", lamp()).unwrap().id, 4);
        assert_eq!(store.create("initech", lamp()).unwrap().id, 1);
    }
}
