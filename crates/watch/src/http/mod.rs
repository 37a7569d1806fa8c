//! The HTTP side of `regatta watch`: its port, its TLS and its limits.

mod body;
mod routes;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::{self, PemObject};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::monitor::Monitor;
use crate::tls;
use routes::Routes;

const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: usize = 8192;
/// The time limit for a handshake, for a whole request to arrive, and for a whole answer to leave.
const PATIENCE: Duration = Duration::from_secs(10);

/// How the daemon serves metrics and profiles.
#[derive(Clone, Debug)]
pub struct HttpOptions {
    /// A host and port.
    pub listen: String,
    /// Whether to export CEEMS's metrics too.
    pub ceems: bool,
    /// PEM files of a certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// A file that holds `user:password` or a bearer token.
    pub auth_file: Option<PathBuf>,
}

/// Why the daemon cannot serve HTTP.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// The port cannot be bound.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The host and port.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A certificate or key cannot be read.
    #[error("{}: {cause}", path.display())]
    Pem {
        /// Its file.
        path: PathBuf,
        /// What is wrong with it.
        cause: pem::Error,
    },
    /// The certificate cannot be used with its key.
    #[error("{}: {cause}", path.display())]
    Certificate {
        /// The certificate's file.
        path: PathBuf,
        /// What is wrong with it.
        cause: rustls::Error,
    },
    /// The file of the password or token cannot be read.
    #[error("{}: {cause}", path.display())]
    UnreadableCredential {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// That file is empty, or has several lines.
    #[error("{}: expected one line: user:password, or a token", .0.display())]
    BadCredential(PathBuf),
}

/// A bound port that does not answer yet.
pub(crate) struct HttpServer {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    /// The hash of the one credential that is let in. Hashes compare in constant time.
    credential: Option<blake3::Hash>,
    ceems_host: Option<String>,
}

impl HttpServer {
    /// Reads the files and binds the port. It must be called inside a tokio runtime.
    pub(crate) fn bind(options: &HttpOptions) -> Result<Self, HttpError> {
        let tls = options.tls.as_ref().map(|(chain, key)| tls_acceptor(chain, key)).transpose()?;
        let credential = options.auth_file.as_deref().map(read_credential).transpose()?;
        let failed = |cause| HttpError::Listen { address: options.listen.clone(), cause };
        let listener = std::net::TcpListener::bind(&options.listen).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        Ok(Self {
            address: listener.local_addr().map_err(failed)?,
            listener: TcpListener::from_std(listener).map_err(failed)?,
            tls,
            credential,
            ceems_host: options.ceems.then(regatta_host::name),
        })
    }

    pub(crate) fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// Answers for as long as it is awaited.
    pub(crate) async fn serve(self, monitor: Monitor) {
        let Self { listener, tls, credential, ceems_host, .. } = self;
        let routes = Arc::new(Routes { monitor, credential, ceems_host });
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // There may be no descriptor to spare just now.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = places.clone().try_acquire_owned() else { continue };
            let connection = serve_connection(stream, tls.clone(), routes.clone());
            tokio::spawn(async move {
                connection.await;
                drop(place);
            });
        }
    }
}

async fn serve_connection(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Arc<Routes>) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve_request(stream, &routes).await };
    if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
        serve_request(stream, &routes).await;
    }
}

/// Answers one request, and gives up on a client that is slow to send it or to read the answer.
async fn serve_request(stream: impl AsyncRead + AsyncWrite + Unpin, routes: &Routes) {
    let answer_is_ready = Notify::new();
    let service = service_fn(|request| async {
        let response = routes.answer(request).await;
        answer_is_ready.notify_one();
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(LONGEST_HEAD)
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    let reader_is_too_slow = async {
        answer_is_ready.notified().await;
        sleep(PATIENCE).await;
    };
    tokio::select! {
        result = connection => tracing::debug!("an HTTP connection ended: {result:?}"),
        () = reader_is_too_slow => tracing::debug!("an HTTP client was too slow"),
    }
}

fn tls_acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, HttpError> {
    let certificates =
        tls::certificates(chain).map_err(|cause| HttpError::Pem { path: chain.into(), cause })?;
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|cause| HttpError::Pem { path: key.into(), cause })?;
    let config = ServerConfig::builder_with_provider(tls::crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret))
        .map_err(|cause| HttpError::Certificate { path: chain.into(), cause })?;
    Ok(Arc::new(config).into())
}

fn read_credential(path: &Path) -> Result<blake3::Hash, HttpError> {
    let text = fs::read_to_string(path)
        .map_err(|cause| HttpError::UnreadableCredential { path: path.into(), cause })?;
    let line = text.trim_start_matches('\u{feff}').trim();
    if line.lines().count() != 1 {
        return Err(HttpError::BadCredential(path.into()));
    }
    Ok(blake3::hash(line.as_bytes()))
}
