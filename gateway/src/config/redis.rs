//! The `redis` section.

use std::path::Path;
use std::time::Duration;

use redis::{ClientTlsConfig, TlsCertificates};

use super::document::read_text;
use super::fault::{Fault, Key};
use super::values::{Many, Parsed};
use super::{Context, schema};
use crate::link::{Deployment, Discovery, Server};

pub struct RedisConfig {
    pub deployment: Deployment,
    pub timeout: Duration,
    pub outage_ttl: Duration,
}

pub fn build(section: schema::Redis, context: &Context<'_>) -> Result<RedisConfig, Fault> {
    let key = Key::of(["redis"]);
    let certificates =
        section.tls.map(|tls| certificates(tls, &key.at("tls"), context.folder)).transpose()?;
    let secured = |server: Server| match &certificates {
        None => Ok(server),
        Some(_) if !server.uses_tls() => {
            Err(key.at("tls").fault("has no effect unless every URL starts with `rediss://`"))
        }
        Some(certificates) => server
            .with_certificates(certificates.clone())
            .map_err(|error| key.at("tls").fault(error)),
    };
    // Empty stands for absent, so that `${VAR:-}` suits a Redis with or without a password.
    let [username, password] = [&section.username, &section.password]
        .map(|text| Some(text.as_str()).filter(|text| !text.is_empty()));
    let logged_in = |server: Server| server.with_login(username, password);

    let deployment = match (section.url, section.sentinel, section.cluster) {
        (Some(url), None, None) => {
            Deployment { server: logged_in(secured(url.0)?), discovery: Discovery::None }
        }
        (None, Some(sentinel), None) => {
            let sentinels = servers(sentinel.urls, &key.at("sentinel").at("urls"), secured)?;
            Deployment {
                server: logged_in(sentinels[0].clone().without_login()),
                discovery: Discovery::Sentinel { primary: sentinel.primary, sentinels },
            }
        }
        (None, None, Some(cluster)) => {
            let prepared = |server| secured(server).map(logged_in);
            let seeds = servers(cluster.urls, &key.at("cluster").at("urls"), prepared)?;
            Deployment { server: seeds[0].clone(), discovery: Discovery::Cluster { seeds } }
        }
        _ => return Err(key.fault("give exactly one of `url`, `sentinel` and `cluster`")),
    };
    if username.is_some() && !deployment.server.has_password() {
        return Err(key.at("username").fault("has no effect without a `password`"));
    }
    Ok(RedisConfig { deployment, timeout: section.timeout.0, outage_ttl: section.outage_ttl.0 })
}

/// At least one, and each only once, as each is a vote.
fn servers(
    urls: Many<Parsed<Server>>,
    key: &Key,
    prepare: impl Fn(Server) -> Result<Server, Fault>,
) -> Result<Vec<Server>, Fault> {
    let mut servers = Vec::<Server>::new();
    for (index, server) in urls.into_vec().into_iter().enumerate() {
        if server.database() != 0 || server.address().port == 0 {
            return Err(key.at(index).fault("expected a host and a port, with no database number"));
        }
        if servers.iter().any(|earlier| earlier.address() == server.address()) {
            return Err(key.at(index).fault("this server is listed twice"));
        }
        servers.push(prepare(server)?);
    }
    if servers.is_empty() { Err(key.fault("name at least one server")) } else { Ok(servers) }
}

fn certificates(tls: schema::RedisTls, key: &Key, folder: &Path) -> Result<TlsCertificates, Fault> {
    let read = |name: &str, file: &Path, label: &str| {
        let unusable =
            |cause: String| key.at(name).fault(format!("cannot use {}: {cause}", file.display()));
        let text = read_text(&folder.join(file)).map_err(|error| unusable(error.to_string()))?;
        if !text.contains(&format!("{label}-----")) {
            return Err(unusable(format!("it holds no {} in PEM form", label.to_lowercase())));
        }
        Ok(text.trim_start_matches('\u{feff}').into())
    };
    let client_tls = match (tls.cert, tls.key) {
        (Some(cert), Some(key)) => Some(ClientTlsConfig {
            client_cert: read("cert", &cert, "CERTIFICATE")?,
            client_key: read("key", &key, "PRIVATE KEY")?,
        }),
        (None, None) => None,
        _ => return Err(key.fault("give `cert` and `key` together")),
    };
    let root_cert = tls.ca.map(|file| read("ca", &file, "CERTIFICATE")).transpose()?;
    Ok(TlsCertificates { client_tls, root_cert })
}
