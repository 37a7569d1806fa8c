//! The address of a collector.

use std::str::FromStr;
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use ureq::http::Uri;

/// Where spans go: an OTLP/HTTP endpoint, or Zipkin's if the URL ends in `/api/v2/spans`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collector(String);

/// The text names no collector.
#[derive(Debug, thiserror::Error)]
#[error("expected an http or https URL, such as http://localhost:4318, or `env`; got `{0}`")]
pub struct BadCollector(String);

impl Collector {
    pub(super) fn url(&self) -> &str {
        &self.0
    }

    pub(super) fn is_zipkin(&self) -> bool {
        self.0.ends_with("/api/v2/spans")
    }

    /// As OpenTelemetry's variables say: that for traces is a whole URL, and the general one a base.
    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self, BadCollector> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let url = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").unwrap_or_else(|| {
            let base = variable("OTEL_EXPORTER_OTLP_ENDPOINT");
            with_traces_path(base.as_deref().unwrap_or("http://localhost:4318"))
        });
        parse_url(&url)?;
        Ok(Self(url))
    }
}

fn with_traces_path(base: &str) -> String {
    format!("{}/v1/traces", base.trim_end_matches('/'))
}

fn parse_url(text: &str) -> Result<Uri, BadCollector> {
    match text.parse::<Uri>() {
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(uri),
        _ => Err(BadCollector(regatta_text::printable(text))),
    }
}

impl FromStr for Collector {
    type Err = BadCollector;

    /// Takes a URL, or `env` for the one that OpenTelemetry's variables name.
    fn from_str(text: &str) -> Result<Self, BadCollector> {
        if text == "env" {
            return Self::from_variables(|name| env::var(name).ok());
        }
        let uri = parse_url(text)?;
        let is_bare = uri.path() == "/" && uri.query().is_none();
        Ok(Self(if is_bare { with_traces_path(text) } else { text.into() }))
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_address_gets_otlps_path_and_other_urls_stay() {
        let url = |text: &str| text.parse::<Collector>().map(|collector| collector.0);
        assert_eq!(url("http://c:4318/").unwrap(), "http://c:4318/v1/traces");
        assert_eq!(url("https://c/api/v2/spans").unwrap(), "https://c/api/v2/spans");
        assert!(url("c:4317").is_err() && url("grpc://c").is_err() && url("").is_err());
    }

    #[test]
    fn the_variable_for_traces_is_used_as_it_is_and_the_general_one_gets_the_path() {
        let url = |traces: &str| {
            let variable = |name: &str| {
                Some(if name.contains("TRACES") { traces } else { "http://a/b/" }.into())
            };
            Collector::from_variables(variable).unwrap().0
        };
        assert_eq!(url(""), "http://a/b/v1/traces");
        assert_eq!(url("http://c:1"), "http://c:1");
    }
}
