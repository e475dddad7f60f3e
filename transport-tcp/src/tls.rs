//! Mutual TLS on a socket.

use std::fmt;
use std::io::{self, IoSlice, Read, Write};
use std::sync::Arc;
use std::task::{Poll, ready};

use penstock_core::log::FileRange;
use penstock_core::transport::{ByteStream, TransportError, copy_or_pad};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};

use crate::socket::Socket;

/// A node's certificate and key, and the authorities whose certificates it accepts.
///
/// Both ends of every connection show a certificate, over TLS 1.3. That of the end that is dialled
/// must name the host in its URL. The cryptography is that of the provider which the process has
/// installed for rustls, or else ring's, which has no post-quantum key exchange.
#[derive(Clone)]
pub struct Tls {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Tls {
    /// Reads all three from PEM. The node's own certificate comes first in `chain`.
    pub fn from_pem(chain: &[u8], key: &[u8], authorities: &[u8]) -> io::Result<Self> {
        fn invalid<E: fmt::Display>(what: &str) -> impl Fn(E) -> io::Error {
            move |error| {
                io::Error::new(io::ErrorKind::InvalidInput, format!("cannot use {what}: {error}"))
            }
        }
        let certificates =
            |pem| CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>();
        let chain = certificates(chain).map_err(invalid("the certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(invalid("the key"))?;
        let mut roots = RootCertStore::empty();
        for authority in certificates(authorities).map_err(invalid("the authorities"))? {
            roots.add(authority).map_err(invalid("the authorities"))?;
        }
        #[allow(
            deprecated,
            reason = "ring builds quickly, and a program can install another provider"
        )]
        let ring = || Arc::new(rustls::crypto::ring::default_provider());
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let verifier = verifier.build().map_err(invalid("the authorities"))?;
        let versions = &[&rustls::version::TLS13];
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .and_then(|it| {
                it.with_client_cert_verifier(verifier)
                    .with_single_cert(chain.clone(), key.clone_key())
            });
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .and_then(|it| it.with_root_certificates(roots).with_client_auth_cert(chain, key));
        let unusable = invalid("the certificate with that key");
        Ok(Self {
            client: client.map_err(&unusable)?.into(),
            server: server.map_err(&unusable)?.into(),
        })
    }

    /// The accepting side's settings, for another server that is to admit the same peers.
    #[doc(hidden)]
    pub fn server_config(&self) -> Arc<ServerConfig> {
        self.server.clone()
    }

    pub(crate) fn dial(&self, address: &str) -> Result<Session, TransportError> {
        let host =
            address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(TransportError::permanent)?;
        let connection =
            ClientConnection::new(self.client.clone(), name).map_err(TransportError::new)?;
        Ok(Session(Box::new(connection.into())))
    }

    pub(crate) fn accept(&self) -> io::Result<Session> {
        let connection = ServerConnection::new(self.server.clone()).map_err(io::Error::other)?;
        Ok(Session(Box::new(connection.into())))
    }
}

/// Some editors begin a text file with a byte order mark.
fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// The handshake runs beneath the link's own, whose deadline and limits so cover it too.
pub(crate) struct Session(Box<rustls::Connection>);

pub(crate) struct Encrypted<'a>(pub(crate) &'a mut Session, pub(crate) &'a mut Socket);

impl Encrypted<'_> {
    fn flush(&mut self) -> Poll<Result<(), TransportError>> {
        let Self(Session(session), socket) = self;
        while session.wants_write() {
            ready!(socket.write_with(|stream| session.write_tls(stream)))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl ByteStream for Encrypted<'_> {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        loop {
            // This is called whenever the socket has news, so what a write has left goes from here.
            let flushed = self.flush();
            let Self(Session(session), socket) = self;
            match session.reader().read(slices[0]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // A link knows by its own frames whether it was cut short.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Poll::Ready(Ok(0));
                }
                read => return Poll::Ready(read.map_err(TransportError::new)),
            }
            if socket.read_with(|mut stream| session.read_tls(&mut stream))?.is_pending() {
                // Only a failure of the flush matters here.
                let _ = flushed?;
                return Poll::Pending;
            }
            if let Err(error) = session.process_new_packets() {
                // This sends the alert that tells the peer why, if the socket takes it.
                let _ = self.flush();
                return Poll::Ready(Err(TransportError::permanent(format_args!("TLS: {error}"))));
            }
        }
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        ready!(self.flush())?;
        let slices: Vec<_> = slices.iter().map(|slice| IoSlice::new(slice)).collect();
        let written = self.0.0.writer().write_vectored(&slices).map_err(TransportError::new)?;
        // What does not fit the socket now waits for room.
        let _ = self.flush()?;
        Poll::Ready(Ok(written))
    }

    fn write_file(&mut self, range: &FileRange) -> Poll<Result<usize, TransportError>> {
        ready!(self.flush())?;
        self.write(&[copy_or_pad(range, &mut [0; 32 << 10])])
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
