//! OpenTelemetry's environment variables.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, pem};
use ureq::http::{HeaderName, HeaderValue};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::tls;

/// Why spans cannot be sent.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// A variable has a value that cannot be served.
    #[error("{name}: expected {expected}")]
    Variable {
        /// The variable.
        name: String,
        /// What it may hold.
        expected: &'static str,
    },
    /// A file of certificates cannot be read.
    #[error("{}: {cause}", path.display())]
    Certificate {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: pem::Error,
    },
    /// The client's key cannot be read.
    #[error("{}: {cause}", path.display())]
    Key {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: ureq::Error,
    },
    /// The sending thread cannot be started.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// A variable that is set and not empty.
struct Variable<'a> {
    name: String,
    value: &'a OsStr,
}

impl Variable<'_> {
    fn text(&self) -> String {
        self.value.to_string_lossy().trim().to_ascii_lowercase()
    }

    fn expected(&self, expected: &'static str) -> ExportError {
        ExportError::Variable { name: self.name.clone(), expected }
    }
}

/// A job's environment.
pub(super) struct Environment<'a>(pub(super) &'a [(OsString, OsString)]);

impl Environment<'_> {
    pub(super) fn get(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.0.iter().rfind(|(own, _)| own == name)?;
        (!value.is_empty()).then_some(value.as_os_str())
    }

    /// The exporter's variable with this ending. That for traces overrides the general one.
    fn exporter(&self, ending: &str) -> Option<Variable<'_>> {
        ["OTEL_EXPORTER_OTLP_TRACES", "OTEL_EXPORTER_OTLP"].into_iter().find_map(|start| {
            let name = format!("{start}_{ending}");
            Some(Variable { value: self.get(&name)?, name })
        })
    }

    /// Reads `name=value,name=value`. The values are percent-encoded, but a plus sign is itself.
    pub(super) fn headers(&self) -> Result<Vec<(HeaderName, HeaderValue)>, ExportError> {
        let Some(variable) = self.exporter("HEADERS") else { return Ok(Vec::new()) };
        let list = variable.value.to_string_lossy();
        let query = list.trim().replace('+', "%2B").replace('&', "%26").replace(',', "&");
        let pairs = form_urlencoded::parse(query.as_bytes());
        let headers = pairs
            .map(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
        headers.collect::<Option<_>>().ok_or_else(|| variable.expected("name=value,name=value"))
    }

    /// How long one request may take.
    pub(super) fn timeout(&self) -> Result<Option<Duration>, ExportError> {
        let Some(variable) = self.exporter("TIMEOUT") else {
            return Ok(Some(Duration::from_secs(10)));
        };
        match variable.text().parse::<u32>() {
            Ok(0) => Ok(None),
            Ok(milliseconds) => Ok(Some(Duration::from_millis(milliseconds.into()))),
            Err(_) => Err(variable.expected("a whole number of milliseconds")),
        }
    }

    /// Whether requests are compressed.
    pub(super) fn uses_gzip(&self) -> Result<bool, ExportError> {
        let Some(variable) = self.exporter("COMPRESSION") else { return Ok(false) };
        match variable.text().as_str() {
            "gzip" => Ok(true),
            "none" => Ok(false),
            _ => Err(variable.expected("gzip or none")),
        }
    }

    /// A warning if another protocol than ours is asked for.
    pub(super) fn other_protocol(&self) -> Option<String> {
        let variable = self.exporter("PROTOCOL")?;
        let warning =
            || format!("{} is not followed: spans are sent as http/protobuf", variable.name);
        (variable.text() != "http/protobuf").then(warning)
    }

    pub(super) fn tls(&self) -> Result<TlsConfig, ExportError> {
        let config = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::crypto())
            .root_certs(self.trusted_certificates()?)
            .client_cert(self.client_certificate()?);
        Ok(config.build())
    }

    /// Those that are named, or else the system's, or on a system with none Mozilla's.
    fn trusted_certificates(&self) -> Result<RootCerts, ExportError> {
        if let Some(variable) = self.exporter("CERTIFICATE") {
            return Ok(read_certificates(variable.value.as_ref())?.into());
        }
        let file = self.get("SSL_CERT_FILE").map(Path::new);
        let folder = self.get("SSL_CERT_DIR").map(Path::new);
        let system = match (file, folder) {
            (None, None) => rustls_native_certs::load_native_certs(),
            _ => rustls_native_certs::load_certs_from_paths(file, folder),
        };
        if system.certs.is_empty() {
            return Ok(RootCerts::WebPki);
        }
        Ok(system.certs.iter().map(for_ureq).into())
    }

    fn client_certificate(&self) -> Result<Option<ClientCert>, ExportError> {
        let (chain, key) = match (self.exporter("CLIENT_CERTIFICATE"), self.exporter("CLIENT_KEY"))
        {
            (Some(chain), Some(key)) => (chain, key),
            (None, None) => return Ok(None),
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(alone.expected("both a client certificate and its key"));
            }
        };
        let read_key = || PrivateKey::from_pem(&std::fs::read(key.value)?);
        let secret =
            read_key().map_err(|cause| ExportError::Key { path: key.value.into(), cause })?;
        Ok(Some(ClientCert::new_with_certs(&read_certificates(chain.value.as_ref())?, secret)))
    }
}

fn for_ureq(certificate: &CertificateDer<'_>) -> Certificate<'static> {
    Certificate::from_der(certificate).to_owned()
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate<'static>>, ExportError> {
    match tls::certificates(path) {
        Ok(certificates) => Ok(certificates.iter().map(for_ureq).collect()),
        Err(cause) => Err(ExportError::Certificate { path: path.into(), cause }),
    }
}
