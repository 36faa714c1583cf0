//! A multi-tenant product catalogue that knows nothing of caching.

mod api;
mod store;
mod user;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use api::Api;
use store::Store;
use user::{Tokens, User};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The HS256 key of the tokens
    #[arg(long, env = "JWT_SECRET", hide_env_values = true, global = true)]
    #[arg(default_value = "a-public-secret-for-the-catalogue-example")]
    secret: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Serve the API
    Serve {
        /// Port 0 takes a free port
        #[arg(long, default_value = "127.0.0.1:3000")]
        listen: SocketAddr,
        /// An SQLite file; a new one gets the tenants acme and globex
        #[arg(long, default_value = ":memory:")]
        database: PathBuf,
    },
    /// Print a token that is valid for a day, in place of an identity provider
    Token { tenant: String, subject: String, roles: Vec<String> },
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let tokens = Tokens::new(&arguments.secret)?;
    match arguments.action {
        Action::Serve { listen, database } => serve(listen, &database, tokens).await,
        Action::Token { tenant, subject, roles } => {
            println!("{}", tokens.issue(&User { tenant, subject, roles })?);
            Ok(())
        }
    }
}

async fn serve(address: SocketAddr, database: &Path, tokens: Tokens) -> Result<()> {
    let store = Store::open(database).with_context(|| format!("cannot open {database:?}"))?;
    let api = Arc::new(Api { store, tokens });
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    eprintln!("catalogue on http://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        let api = api.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| async {
                Ok::<_, Infallible>(api.clone().answer(request).await)
            });
            // A connection that fails concerns its own client only.
            let _ = stream.set_nodelay(true);
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        });
    }
}
