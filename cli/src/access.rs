//! Who may connect: the cluster token, TLS, and the rule on listening without either.

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use penstock::{NodeBuilder, Tls, Token};

const TOKEN_VARIABLE: &str = "PENSTOCK_TOKEN";

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub(crate) struct Options {
    /// A file with the secret that every process must have [default: $PENSTOCK_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use mutual TLS over TCP, with this certificate chain
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authorities whose certificates are accepted
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// Listen beyond loopback with neither a token nor TLS
    #[arg(long)]
    trusted_network: bool,
    /// A file may be a pipe, which can be read only once.
    #[arg(skip)]
    loaded: OnceLock<Access>,
}

#[derive(Clone)]
pub(crate) struct Access {
    token: Option<Token>,
    pub(crate) tls: Option<Tls>,
    is_trusted: bool,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {path:?}"))
}

impl Options {
    pub(crate) fn load(&self) -> Result<&Access> {
        if let Some(access) = self.loaded.get() {
            return Ok(access);
        }
        let secret = match &self.token_file {
            Some(path) => Some(read(path)?),
            None => env::var_os(TOKEN_VARIABLE).map(|secret| secret.into_encoded_bytes()),
        };
        let token = secret.map(|secret| {
            Token::new(crate::lines::without_mark(&secret).trim_ascii())
                .with_context(|| format!("the token must have 1 to {} bytes", Token::LEN_MAX))
        });
        let tls = match (&self.tls_cert, &self.tls_key, &self.tls_ca) {
            (Some(chain), Some(key), Some(ca)) => {
                Some(Tls::from_pem(&read(chain)?, &read(key)?, &read(ca)?)?)
            }
            _ => None,
        };
        let access = Access { token: token.transpose()?, tls, is_trusted: self.trusted_network };
        Ok(self.loaded.get_or_init(|| access))
    }
}

impl Access {
    /// For a command that runs both ends, and so can keep a secret to itself.
    pub(crate) fn with_own_token(&self) -> Result<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)?;
        Ok(Self { token: self.token.or(Token::new(&secret)), ..self.clone() })
    }

    pub(crate) fn apply(&self, node: NodeBuilder) -> NodeBuilder {
        let node = node.token(self.token.unwrap_or(Token::NONE));
        match &self.tls {
            Some(tls) => node.tls(tls.clone()),
            None => node,
        }
    }

    /// Refuses a node's URL at which anyone on the network could connect.
    pub(crate) fn check_link(&self, url: &str) -> Result<()> {
        let (scheme, address) = url.split_once("://").unwrap_or_default();
        let is_locked = self.token.is_some() || (self.tls.is_some() && scheme != "rdma");
        if is_locked || matches!(scheme, "unix" | "shm" | "serial") {
            return Ok(());
        }
        self.check_open(address, "--token-file, --tls-cert for TCP, or --trusted-network")
    }

    /// Refuses an address beyond loopback for a server that admits everybody.
    pub(crate) fn check_open(&self, address: &str, remedy: &str) -> Result<()> {
        ensure!(
            self.is_trusted || is_loopback(address),
            "anyone who can reach {address:?} could use it; give {remedy}"
        );
        Ok(())
    }
}

/// An address that does not resolve cannot be listened on either, and that error says more.
fn is_loopback(address: &str) -> bool {
    address.to_socket_addrs().into_iter().flatten().all(|it| it.ip().to_canonical().is_loopback())
}
