//! The TCP listener, which always requires mutual TLS. A client acts as the local user to whom the operator has mapped
//! its certificate.

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use nix::unistd::User;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
        version,
    },
};

use super::connection::{ACCEPT_RETRY_DELAY, AccessPolicy, Connection};
use crate::{config::Tcp, trust::Caller};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The most TLS handshakes in progress at once. Further connections wait to be accepted.
const MAX_HANDSHAKES: usize = 128;

/// Builds a TLS 1.3 acceptor that demands a client certificate from the configured authority.
fn acceptor(tcp: &Tcp) -> Result<TlsAcceptor, Box<dyn Error>> {
    let certificates = |path: &std::path::Path| {
        CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|error| format!("{}: {error}", path.display()))
    };
    let mut authorities = RootCertStore::empty();
    for certificate in certificates(&tcp.client_ca)? {
        authorities.add(certificate)?;
    }
    let key = PrivateKeyDer::from_pem_file(&tcp.key).map_err(|error| format!("{}: {error}", tcp.key.display()))?;
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds in a fraction of the time of AWS-LC"
    )]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(authorities.into(), Arc::clone(&provider)).build()?;
    let builder = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&version::TLS13])?
        .with_client_cert_verifier(verifier);
    let mut config = builder.with_single_cert(certificates(&tcp.certificate)?, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

/// Returns the local user for each certificate fingerprint. The fingerprints are in lower case, without the colons that
/// openssl prints.
fn users(tcp: &Tcp) -> Result<HashMap<String, User>, Box<dyn Error>> {
    let entry = |(fingerprint, name): (&String, &String)| {
        let digits = fingerprint.to_lowercase().replace([':', ' '], "");
        if digits.len() != 64 || !digits.chars().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(format!("`{fingerprint}` is no SHA-256 fingerprint").into());
        }
        Ok((digits, User::from_name(name.trim())?.ok_or(format!("there is no user `{name}`"))?))
    };
    tcp.users.iter().map(entry).collect()
}

struct Authenticator {
    acceptor: TlsAcceptor,
    users: HashMap<String, User>,
    policy: Arc<AccessPolicy>,
}

impl Authenticator {
    /// Performs the TLS handshake, and identifies the client by its certificate. A client whose certificate is mapped
    /// to no user still gets a connection, so that its requests can be refused with a reason.
    async fn authenticate(&self, stream: TcpStream) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        let address = stream.set_nodelay(true).and_then(|()| stream.peer_addr())?;
        let stream = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await??;
        let certificate =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or("it has no certificate")?;
        let digest = ring::digest::digest(&ring::digest::SHA256, certificate);
        let fingerprint = hex::encode(digest);
        let origin = format!("{address} with {fingerprint}");
        let AccessPolicy { waive_yama, accounts } = &*self.policy;
        let Some(user) = self.users.get(&fingerprint) else {
            tracing::info!(target: "audit", from = origin, outcome = "its certificate stands for no user");
            return Ok(Connection::new(stream, None, accounts)?);
        };
        Ok(Connection::new(stream, Some(Caller::remote(user, origin, *waive_yama, accounts)?), accounts)?)
    }
}

/// Binds the TCP address, and spawns a task that sends each connection whose handshake succeeds to `connections`.
pub async fn listen(
    tcp: &Tcp,
    policy: Arc<AccessPolicy>,
    connections: mpsc::Sender<Connection>,
) -> Result<(), Box<dyn Error>> {
    let authenticator = Arc::new(Authenticator { acceptor: acceptor(tcp)?, users: users(tcp)?, policy });
    let listener = TcpListener::bind(tcp.listen).await?;
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    tracing::info!("listening on {}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok(permit) = Arc::clone(&handshakes).acquire_owned().await {
            let Ok((stream, from)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            let (authenticator, connections) = (Arc::clone(&authenticator), connections.clone());
            tokio::spawn(async move {
                match authenticator.authenticate(stream).await {
                    Ok(connection) => _ = connections.send(connection).await,
                    Err(error) => tracing::info!(target: "audit", from = from.to_string(), outcome = error.to_string()),
                }
                drop(permit);
            });
        }
    });
    Ok(())
}
