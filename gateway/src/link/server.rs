//! Where Redis is, and how to log in.

use std::fmt;

use redis::{
    ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo,
    TlsCertificates,
};

pub struct Deployment {
    /// The one server; or, for those that are discovered, all but their address.
    pub server: Server,
    pub discovery: Discovery,
}

pub enum Discovery {
    None,
    Sentinel { primary: String, sentinels: Vec<Server> },
    Cluster { seeds: Vec<Server> },
}

#[derive(Clone)]
pub struct Server(pub(super) ConnectionInfo);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Discovery {
    /// As `HELLO` names it, on a server that holds data.
    pub(super) fn mode(&self) -> &'static str {
        if matches!(self, Self::Cluster { .. }) { "cluster" } else { "standalone" }
    }
}

impl std::str::FromStr for Server {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        // The URL may hold a password, so the message does not repeat it.
        let info = url.into_connection_info().map_err(|error| {
            format!("expected a URL such as `redis://127.0.0.1:6379` ({error})")
        })?;
        let resp3 = in_resp3(info.redis_settings().clone());
        let no_delay = info.tcp_settings().clone().set_nodelay(true);
        Ok(Self(info.set_redis_settings(resp3).set_tcp_settings(no_delay)))
    }
}

impl Server {
    pub fn address(&self) -> Address {
        match self.0.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Address { host: host.clone(), port: *port }
            }
            socket => Address { host: socket.to_string(), port: 0 },
        }
    }

    pub fn database(&self) -> i64 {
        self.0.redis_settings().db()
    }

    pub fn has_password(&self) -> bool {
        self.0.redis_settings().password().is_some()
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self.0.addr(), ConnectionAddr::TcpTls { .. })
    }

    pub fn with_login(self, username: Option<&str>, password: Option<&str>) -> Self {
        let login = self.0.redis_settings().clone();
        let login = username.into_iter().fold(login, RedisConnectionInfo::set_username);
        let login = password.into_iter().fold(login, RedisConnectionInfo::set_password);
        Self(self.0.set_redis_settings(login))
    }

    pub fn without_login(self) -> Self {
        Self(self.0.set_redis_settings(in_resp3(RedisConnectionInfo::default())))
    }

    pub fn with_certificates(self, certificates: TlsCertificates) -> redis::RedisResult<Self> {
        let client = redis::Client::build_with_tls(self.0, certificates)?;
        Ok(Self(client.get_connection_info().clone()))
    }

    /// Another server, with this one's login and certificates.
    pub(super) fn at(&self, address: &Address) -> Self {
        let mut target = self.0.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut target
        {
            (*host, *port) = (address.host.clone(), address.port);
        }
        Self(self.0.clone().set_addr(target))
    }
}

/// Without `CLIENT SETINFO`, which 7.0 lacks and an ACL would have to allow.
fn in_resp3(login: RedisConnectionInfo) -> RedisConnectionInfo {
    login.set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name()
}
