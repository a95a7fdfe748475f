//! Makes TLS connections from the user's PEM files, and tells when the peer's certificate expires.

use super::network::NetworkConfig;
use crate::sync::lock;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

/// The user's PEM files. They are read for each connection, so a renewal needs no restart.
pub(super) struct Credentials {
    authority: Option<PathBuf>,
    /// A certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    /// What the files held when they last made sense. During a renewal, a new certificate may lie
    /// beside the old key.
    last_good: Mutex<Configs>,
}

/// A connection whose handshake is over.
pub(super) struct Connection {
    pub(super) stream: TlsStream<TcpStream>,
    pub(super) peer: PeerCertificate,
}

/// Tells whether the chain that a peer has shown is valid at a given time.
pub(super) struct PeerCertificate(Box<dyn Fn(UnixTime) -> bool + Send + Sync>);

#[derive(Clone)]
struct Configs {
    client: Arc<ClientConfig>,
    server_verifier: Arc<WebPkiServerVerifier>,
    /// `None` without a certificate of our own.
    server: Option<Arc<ServerConfig>>,
    /// `None` if clients are asked for no certificate.
    client_verifier: Option<Arc<dyn ClientCertVerifier>>,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Credentials {
    /// Reads the files for the first time. An `Err` says what is wrong with them.
    pub(super) fn read(settings: &NetworkConfig) -> Result<Self, String> {
        // The program may change its directory before they are read again.
        let pin = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let authority = settings.authority.as_ref().map(pin);
        let identity = settings.identity.as_ref().map(|(chain, key)| (pin(chain), pin(key)));
        let configs = Configs::read(authority.as_deref(), identity.as_ref())?;
        Ok(Self { authority, identity, last_good: Mutex::new(configs) })
    }

    /// Shakes hands as the side that listens.
    pub(super) async fn accept(self: &Arc<Self>, socket: TcpStream) -> io::Result<Connection> {
        let configs = self.current().await?;
        let config = configs.server.expect("a listener without a certificate is refused");
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let is_valid_at = move |time| match (&configs.client_verifier, chain.split_first()) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(verifier), Some((own, issuers))) => {
                verifier.verify_client_cert(own, issuers, time).is_ok()
            }
        };
        Ok(Connection { stream: stream.into(), peer: PeerCertificate(Box::new(is_valid_at)) })
    }

    /// Shakes hands with a listener whose certificate must have `name`.
    pub(super) async fn connect(
        self: &Arc<Self>,
        socket: TcpStream,
        name: ServerName<'static>,
    ) -> io::Result<Connection> {
        let Configs { client, server_verifier, .. } = self.current().await?;
        let stream = TlsConnector::from(client).connect(name.clone(), socket).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let is_valid_at = move |time| {
            chain.split_first().is_some_and(|(own, issuers)| {
                server_verifier.verify_server_cert(own, issuers, &name, &[], time).is_ok()
            })
        };
        Ok(Connection { stream: stream.into(), peer: PeerCertificate(Box::new(is_valid_at)) })
    }

    /// Reads the files again, on another thread, so that a slow disk delays no open connection.
    async fn current(self: &Arc<Self>) -> io::Result<Configs> {
        let this = self.clone();
        let reading = spawn_blocking(move || {
            match Configs::read(this.authority.as_deref(), this.identity.as_ref()) {
                Ok(configs) => *lock(&this.last_good) = configs,
                Err(cause) => log::warn!("going on with the earlier certificates: {cause}"),
            }
            lock(&this.last_good).clone()
        });
        Ok(reading.await?)
    }
}

impl PeerCertificate {
    /// Returns within a second of the chain's expiry, or within a minute if the clock jumps past it.
    pub(super) async fn expired(&self) {
        const SECOND: Duration = Duration::from_secs(1);
        const MINUTE: Duration = Duration::from_secs(60);
        let is_valid_in = |delay| {
            let now = Duration::from_secs(UnixTime::now().as_secs());
            (self.0)(UnixTime::since_unix_epoch(now + delay))
        };
        loop {
            if is_valid_in(MINUTE) {
                tokio::time::sleep(MINUTE).await;
            } else if is_valid_in(Duration::ZERO) {
                tokio::time::sleep(SECOND).await;
            } else {
                return;
            }
        }
    }
}

impl Configs {
    fn read(
        authority: Option<&Path>,
        identity: Option<&(PathBuf, PathBuf)>,
    ) -> Result<Self, String> {
        let provider = provider();
        let roots = Arc::new(match authority {
            Some(path) => read_roots(path)?,
            None => public_roots(),
        });
        let server_verifier =
            WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
                .build()
                .map_err(unusable)?;
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_webpki_verifier(server_verifier.clone());
        let Some((chain_file, key_file)) = identity else {
            let client = Arc::new(client.with_no_client_auth());
            return Ok(Self { client, server_verifier, server: None, client_verifier: None });
        };

        let (chain, key) = read_identity(chain_file, key_file)?;
        let no_pair = |error| {
            let chain = chain_file.display();
            let key = key_file.display();
            format!("`{chain}` and `{key}` are not a certificate and its key: {error}")
        };
        let client = client.with_client_auth_cert(chain.clone(), key.clone_key());
        let client = Arc::new(client.map_err(no_pair)?);

        // The public authorities sign for anybody, so only a private one can vouch for a client.
        let client_verifier = authority
            .map(|_| WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build())
            .transpose()
            .map_err(unusable)?;
        let verifier = client_verifier.clone().unwrap_or_else(WebPkiClientVerifier::no_client_auth);
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(no_pair)?;
        // A config serves one connection, so nothing could be resumed.
        server.send_tls13_tickets = 0;
        Ok(Self { client, server_verifier, server: Some(Arc::new(server)), client_verifier })
    }
}

/// The program's own choice if it has made one. We make none for it.
#[allow(deprecated, reason = "the other provider, AWS-LC, takes minutes to build")]
fn provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

fn public_roots() -> RootCertStore {
    RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() }
}

fn read_roots(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        let added = roots.add(certificate);
        added.map_err(|error| format!("`{}` is no authority: {error}", path.display()))?;
    }
    Ok(roots)
}

fn read_identity(chain: &Path, key: &Path) -> Result<Identity, String> {
    let chain = read_certificates(chain)?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(unreadable(key, "private key"))?;
    Ok((chain, key))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = || {
        let all: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
        if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) }
    };
    read().map_err(unreadable(path, "certificate"))
}

fn unreadable(path: &Path, wanted: &str) -> impl FnOnce(pem::Error) -> String {
    move |error| match error {
        pem::Error::Io(error) => format!("cannot read `{}`: {error}", path.display()),
        // The parser's own message may quote a line of the key.
        _ => format!("`{}` holds no {wanted} in PEM format", path.display()),
    }
}

fn unusable(error: impl std::error::Error) -> String {
    format!("rustls cannot be set up: {error}")
}
