//! The HTTP side of `regatta watch`: `/metrics` and `/debug/pprof/profile`, one request a connection.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::metrics::Scrape;
use crate::{Monitor, profile};

const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: usize = 8192;
/// For a whole request to arrive, and for a whole answer to leave.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PROFILE_S: u64 = 300;

#[derive(Clone, Debug)]
pub struct ExporterOptions {
    pub listen: String,
    /// Whether to export CEEMS's metrics too.
    pub ceems: bool,
    /// PEM files of a certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// A file that holds `user:password` or a bearer token.
    pub auth_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExporterError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
}

fn in_file<E: ToString>(path: &Path) -> impl FnOnce(E) -> ExporterError {
    |cause| ExporterError::File { path: path.into(), cause: cause.to_string() }
}

/// A bound port that does not answer yet.
pub struct Exporter {
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    /// The hash of the one credential that is let in. Hashes compare in constant time.
    credential: Option<blake3::Hash>,
    ceems_host: Option<String>,
}

impl Exporter {
    pub fn bind(options: &ExporterOptions) -> Result<Self, ExporterError> {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Ok(Self {
            tls: options.tls.as_ref().map(|(chain, key)| tls_config(chain, key)).transpose()?,
            credential: options.auth_file.as_deref().map(credential).transpose()?,
            ceems_host: options.ceems.then(host),
            listener: TcpListener::bind(&options.listen).map_err(|cause| {
                ExporterError::Listen { address: options.listen.clone(), cause }
            })?,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers from now on, in the background.
    pub fn serve(self, monitor: Monitor) -> io::Result<()> {
        let this = Arc::new(self);
        let accept = move || {
            for stream in this.listener.incoming() {
                match stream {
                    Ok(stream) if Arc::strong_count(&this) <= MOST_CONNECTIONS => {
                        let (this, monitor) = (this.clone(), monitor.clone());
                        let _ =
                            thread::Builder::new().spawn(move || this.connect(stream, &monitor));
                    }
                    Ok(_) => {}
                    Err(_) => thread::sleep(Duration::from_millis(100)),
                }
            }
        };
        thread::Builder::new().name("http".into()).spawn(accept).map(drop)
    }

    fn connect(&self, stream: TcpStream, monitor: &Monitor) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut stream = Hurried { stream, deadline: Instant::now() + PATIENCE };
        let Some(config) = &self.tls else {
            let response = self.answer(&read_head(&mut stream)?, monitor);
            stream.deadline = Instant::now() + PATIENCE;
            return response.write_to(&mut stream);
        };
        let mut tls = StreamOwned::new(
            ServerConnection::new(config.clone()).map_err(io::Error::other)?,
            stream,
        );
        let response = self.answer(&read_head(&mut tls)?, monitor);
        tls.sock.deadline = Instant::now() + PATIENCE;
        response.write_to(&mut tls)?;
        tls.conn.send_close_notify();
        tls.flush()
    }

    fn answer(&self, head: &[u8], monitor: &Monitor) -> Response {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if !request.parse(head).is_ok_and(|status| status.is_complete()) {
            return Response::text(
                "400 Bad Request",
                "This is not an HTTP request of at most 8 KiB.",
            );
        }
        let offered =
            request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("authorization"));
        if self.credential.is_some()
            && offered.and_then(|header| offered_credential(header.value)) != self.credential
        {
            return Response::text("401 Unauthorized", "A password or token is needed.");
        }
        if request.method != Some("GET") {
            return Response::text("405 Method Not Allowed", "Only GET is served.");
        }
        let target = request.path.unwrap_or_default();
        match target.split_once('?').unwrap_or((target, "")) {
            ("/metrics", _) => {
                let body = Body::Scrape(monitor.metrics(self.ceems_host.clone()));
                Response {
                    status: "200 OK",
                    kind: "text/plain; version=0.0.4; charset=utf-8",
                    body,
                }
            }
            ("/debug/pprof/profile", query) => cpu_profile(monitor, query),
            ("/", _) => {
                Response::text("200 OK", "regatta watch: see /metrics and /debug/pprof/profile")
            }
            _ => Response::text("404 Not Found", "See /metrics and /debug/pprof/profile."),
        }
    }
}

/// The samples of the next `seconds`, or without that all so far, of `job_id` or of every job.
fn cpu_profile(monitor: &Monitor, query: &str) -> Response {
    let parameter = |name| {
        form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).map(|pair| pair.1)
    };
    let job = parameter("job_id");
    let Some(mut profiles) = monitor.job_profiles(job.as_deref()) else {
        return Response::text("404 Not Found", "Start `regatta watch` with --profile.");
    };
    if let Some(seconds) = parameter("seconds") {
        let Some(seconds) = seconds.parse().ok().filter(|&seconds| seconds <= LONGEST_PROFILE_S)
        else {
            return Response::text(
                "400 Bad Request",
                "`seconds` must be a whole number up to 300.",
            );
        };
        thread::sleep(Duration::from_secs(seconds));
        let before = std::mem::replace(
            &mut profiles,
            monitor.job_profiles(job.as_deref()).unwrap_or_default(),
        );
        for (id, profile) in &mut profiles {
            let Some((_, earlier)) = before.iter().find(|(earlier, _)| earlier == id) else {
                continue;
            };
            for (stack, samples) in &mut profile.stacks {
                *samples = samples.saturating_sub(earlier.stacks.get(stack).copied().unwrap_or(0));
            }
        }
    } else if job.is_some() && profiles.is_empty() {
        return Response::text("404 Not Found", "That job has no samples.");
    }
    match profile::pprof(&profiles) {
        Ok(body) => {
            Response { status: "200 OK", kind: "application/octet-stream", body: Body::Bytes(body) }
        }
        Err(error) => Response::text("500 Internal Server Error", &error.to_string()),
    }
}

#[allow(
    deprecated,
    reason = "the post-quantum provider that rustls prefers takes minutes to build"
)]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn tls_config(chain: &Path, key: &Path) -> Result<Arc<ServerConfig>, ExporterError> {
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.map_err(in_file(chain))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(in_file(key))?;
    let config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret));
    config.map(Arc::new).map_err(in_file(chain))
}

fn credential(path: &Path) -> Result<blake3::Hash, ExporterError> {
    let text = fs::read_to_string(path).map_err(in_file(path))?;
    match text.trim_start_matches('\u{feff}').trim() {
        line if line.lines().count() == 1 => Ok(blake3::hash(line.as_bytes())),
        _ => Err(in_file(path)("expected one line: user:password, or a token")),
    }
}

fn offered_credential(header: &[u8]) -> Option<blake3::Hash> {
    let (scheme, value) = str::from_utf8(header).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "basic" => Some(blake3::hash(&BASE64_STANDARD.decode(value.trim()).ok()?)),
        "bearer" => Some(blake3::hash(value.trim().as_bytes())),
        _ => None,
    }
}

fn read_head(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut head, mut length) = (vec![0; LONGEST_HEAD], 0);
    loop {
        let read = stream.read(&mut head[length..])?;
        length += read;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let partial = httparse::Request::new(&mut headers)
            .parse(&head[..length])
            .is_ok_and(|s| s.is_partial());
        if read == 0 || length == LONGEST_HEAD || !partial {
            head.truncate(length);
            return Ok(head);
        }
    }
}

struct Response {
    status: &'static str,
    kind: &'static str,
    body: Body,
}

enum Body {
    Bytes(Vec<u8>),
    Scrape(Scrape),
}

impl Body {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => out.write_all(bytes),
            Self::Scrape(scrape) => scrape.write_to(out),
        }
    }
}

/// Counts what is written to it, so that a scrape has a length without being held whole.
struct Length(usize);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Response {
    fn text(status: &'static str, text: &str) -> Self {
        Self {
            status,
            kind: "text/plain; charset=utf-8",
            body: Body::Bytes(format!("{text}\n").into()),
        }
    }

    fn write_to(&self, stream: &mut impl Write) -> io::Result<()> {
        let Self { status, kind, body } = self;
        let challenge = if status.starts_with("401") {
            "WWW-Authenticate: Basic realm=\"regatta\"\r\n"
        } else {
            ""
        };
        let mut length = Length(0);
        body.write_to(&mut length)?;
        let Length(length) = length;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n{challenge}Connection: close\r\n\r\n"
        );
        stream.write_all(head.as_bytes())?;
        body.write_to(stream)
    }
}

/// A connection with a deadline, which a peer cannot put off by trickling bytes.
struct Hurried {
    stream: TcpStream,
    deadline: Instant,
}

impl Hurried {
    fn left(&self) -> io::Result<Option<Duration>> {
        self.deadline
            .checked_duration_since(Instant::now())
            .map(Some)
            .ok_or(io::ErrorKind::TimedOut.into())
    }
}

impl Read for Hurried {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.left()?)?;
        self.stream.read(buffer)
    }
}

impl Write for Hurried {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
