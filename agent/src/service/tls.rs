//! TCP, which is only ever served with mutual TLS. A certificate stands for the local user that the operator has given it.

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

use super::connection::{Connection, RESPITE, Reception};
use crate::{config::Tcp, trust::Caller};

const HANDSHAKE: Duration = Duration::from_secs(5);
/// Connections that have yet to stand for a user. Further ones wait.
const MAX_STRANGERS: usize = 128;

fn acceptor(tcp: &Tcp) -> Result<TlsAcceptor, Box<dyn Error>> {
    let certificates = |path: &std::path::Path| {
        CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|error| format!("{}: {error}", path.display()))
    };
    let mut authorities = RootCertStore::empty();
    certificates(&tcp.client_ca)?.into_iter().try_for_each(|certificate| authorities.add(certificate))?;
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

/// By fingerprint, in lower case and without the colons that openssl prints.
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

struct Gate {
    acceptor: TlsAcceptor,
    users: HashMap<String, User>,
    reception: Arc<Reception>,
}

impl Gate {
    async fn shake_hands(&self, stream: TcpStream) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        let address = stream.set_nodelay(true).and_then(|()| stream.peer_addr())?;
        let stream = timeout(HANDSHAKE, self.acceptor.accept(stream)).await??;
        let certificate =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or("it has no certificate")?;
        let digest = ring::digest::digest(&ring::digest::SHA256, certificate);
        let fingerprint = hex::encode(digest);
        let (origin, Reception { waive_yama, accounts }) = (format!("{address} with {fingerprint}"), &*self.reception);
        let Some(user) = self.users.get(&fingerprint) else {
            tracing::info!(target: "audit", from = origin, outcome = "its certificate stands for no user");
            return Ok(Connection::new(stream, None, accounts)?);
        };
        Ok(Connection::new(stream, Some(Caller::remote(user, origin, *waive_yama, accounts)?), accounts)?)
    }
}

/// Sends on each connection whose handshake succeeds.
pub async fn listen(
    tcp: &Tcp,
    reception: Arc<Reception>,
    connections: mpsc::Sender<Connection>,
) -> Result<(), Box<dyn Error>> {
    let gate = Arc::new(Gate { acceptor: acceptor(tcp)?, users: users(tcp)?, reception });
    let (listener, room) = (TcpListener::bind(tcp.listen).await?, Arc::new(Semaphore::new(MAX_STRANGERS)));
    tracing::info!("listening on {}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok(seat) = Arc::clone(&room).acquire_owned().await {
            let Ok((stream, from)) = listener.accept().await else {
                tokio::time::sleep(RESPITE).await;
                continue;
            };
            let (gate, connections) = (Arc::clone(&gate), connections.clone());
            tokio::spawn(async move {
                match gate.shake_hands(stream).await {
                    Ok(connection) => drop(connections.send(connection).await),
                    Err(error) => tracing::info!(target: "audit", from = from.to_string(), outcome = error.to_string()),
                }
                drop(seat);
            });
        }
    });
    Ok(())
}
