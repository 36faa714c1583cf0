//! `keygate purge`: one call to a node's admin port.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use clap::Args;
use http::{Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use serde_json::{Value, json};

use crate::config::{AdminConfig, Sources};
use crate::upstream::client_for;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Args)]
#[command(after_help = "The admin token comes from KEYGATE_ADMIN_TOKEN, or from the config.")]
pub struct PurgeArgs {
    #[command(flatten)]
    targets: Targets,
    /// Mark the entries stale instead of gone.
    #[arg(long)]
    soft: bool,
    /// The admin port of any node [default: `admin.listen` in the config, or 127.0.0.1:9090].
    #[arg(long, value_name = "URL", value_parser = admin_url)]
    admin: Option<Uri>,
    /// The YAML file that names the admin port and its token.
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
#[group(required = true)]
struct Targets {
    /// Entries with this tag. May be repeated.
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// This path or URL, in every host, query, scope and variant. May be repeated.
    #[arg(long = "url", value_name = "URL")]
    urls: Vec<String>,
    /// The entries that are this user's alone.
    #[arg(long)]
    subject: Option<String>,
    /// The entries of the route with this name.
    #[arg(long)]
    route: Option<String>,
    /// Everything.
    #[arg(long)]
    all: bool,
    /// Narrow the purge to this tenant's entries and public ones; alone, purge all of those.
    #[arg(long)]
    tenant: Option<String>,
}

pub async fn run(args: PurgeArgs) -> anyhow::Result<()> {
    let AdminConfig { listen, token } = AdminConfig::load(&Sources::new(args.config, Vec::new()))?;
    let token = token.context("set KEYGATE_ADMIN_TOKEN, or name a --config with `admin.token`")?;
    let admin = args.admin.map_or_else(|| admin_url(&reachable(listen).to_string()), Ok)?;
    let request = Request::post(format!("{}/v1/purge", admin.to_string().trim_end_matches('/')))
        .header("authorization", format!("Bearer {token}"))
        .header("content-type", "application/json")
        .body(Full::new(Bytes::from(args.targets.order(args.soft).to_string())))
        .context("the admin token cannot be sent in a header")?;
    let exchange = async {
        let (head, body) = client_for(&admin).request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|e| anyhow!(e))?;
        anyhow::Ok((head.status, serde_json::from_slice(&body.to_bytes()).unwrap_or(Value::Null)))
    };
    let answered = tokio::time::timeout(TIMEOUT, exchange).await.context("no answer in time");
    let (status, reply) = answered.flatten().with_context(|| format!("cannot reach {admin}"))?;
    match reply["detail"].as_str() {
        _ if status.is_success() && reply["purged"].is_u64() => println!("Purged on every node."),
        Some(detail) => bail!("{detail} ({status})"),
        None => bail!("{admin} answered {status}, and not as keygate's admin port does"),
    }
    Ok(())
}

impl Targets {
    fn order(self, soft: bool) -> Value {
        let listed = |names: Vec<String>| Some(names).filter(|names| !names.is_empty());
        let mut order = json!({
            "tags": listed(self.tags),
            "urls": listed(self.urls),
            "subject": self.subject,
            "route": self.route,
            "all": self.all.then_some(true),
            "tenant": self.tenant,
            "soft": soft,
        });
        order.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, v| !v.is_null()));
        order
    }
}

fn reachable(listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listen.port()).into() } else { listen }
}

fn admin_url(text: &str) -> Result<Uri, http::uri::InvalidUri> {
    if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }
}
