//! What each path answers: `/metrics` and `/debug/pprof/profile`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Request, StatusCode};
use regatta_record::profile::Profile;
use tokio::task::spawn_blocking;

use super::body::Body;
use crate::monitor::Monitor;
use crate::profile;

const LONGEST_PROFILE_S: u64 = 300;

type Response = hyper::Response<Body>;

pub(super) struct Routes {
    pub(super) monitor: Monitor,
    /// The hash of the one password or token that is let in, if any is needed.
    pub(super) credential: Option<blake3::Hash>,
    /// With this, CEEMS's metrics are exported too, under that host name.
    pub(super) ceems_host: Option<String>,
}

impl Routes {
    pub(super) async fn answer(&self, request: Request<Incoming>) -> Response {
        let offered = request.headers().get(AUTHORIZATION).and_then(hash_of_credential);
        if self.credential.is_some() && offered != self.credential {
            let mut refusal = text(StatusCode::UNAUTHORIZED, "A password or token is needed.");
            let challenge = HeaderValue::from_static("Basic realm=\"regatta\"");
            refusal.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            return refusal;
        }
        if request.method() != Method::GET {
            return text(StatusCode::METHOD_NOT_ALLOWED, "Only GET is served.");
        }
        match request.uri().path() {
            "/metrics" => self.metrics(),
            "/debug/pprof/profile" => self.profile(request.uri().query().unwrap_or_default()).await,
            "/" => text(StatusCode::OK, "regatta watch: see /metrics and /debug/pprof/profile"),
            _ => text(StatusCode::NOT_FOUND, "See /metrics and /debug/pprof/profile."),
        }
    }

    fn metrics(&self) -> Response {
        let monitor = self.monitor.clone();
        let ceems_host = self.ceems_host.clone();
        let body = Body::written_by(move |out| monitor.scrape(ceems_host).write_to(out));
        response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", body)
    }

    /// The samples of the next `seconds`, or without that all so far, of `job_id` or of every job.
    async fn profile(&self, query: &str) -> Response {
        let parameter = |wanted| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs.find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
        };
        let job = parameter("job_id");
        let Some(mut profiles) = self.job_profiles(job.clone()).await else {
            return text(StatusCode::NOT_FOUND, "Start `regatta watch` with --profile.");
        };
        match parameter("seconds").map(|seconds| seconds.parse()) {
            Some(Ok(seconds @ ..=LONGEST_PROFILE_S)) => {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                let earlier = profiles;
                profiles = self.job_profiles(job).await.unwrap_or_default();
                subtract(&mut profiles, &earlier);
            }
            Some(_) => {
                return text(
                    StatusCode::BAD_REQUEST,
                    "`seconds` must be a whole number up to 300.",
                );
            }
            None if job.is_some() && profiles.is_empty() => {
                return text(StatusCode::NOT_FOUND, "That job has no samples.");
            }
            None => {}
        }
        match profile::pprof(&profiles) {
            Ok(pprof) => response(StatusCode::OK, "application/octet-stream", Body::whole(pprof)),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        }
    }

    async fn job_profiles(&self, job: Option<String>) -> Option<Vec<(String, Profile)>> {
        let monitor = self.monitor.clone();
        spawn_blocking(move || monitor.job_profiles(job.as_deref())).await.ok()?
    }
}

/// Takes from each job's profile the samples that it had earlier.
fn subtract(profiles: &mut [(String, Profile)], earlier: &[(String, Profile)]) {
    for (job, profile) in profiles {
        let Some((_, earlier)) = earlier.iter().find(|(id, _)| id == job) else { continue };
        for (stack, samples) in &mut profile.stacks {
            *samples = samples.saturating_sub(earlier.stacks.get(stack).copied().unwrap_or(0));
        }
    }
}

fn hash_of_credential(header: &HeaderValue) -> Option<blake3::Hash> {
    let (scheme, value) = str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "basic" => Some(blake3::hash(&BASE64_STANDARD.decode(value.trim()).ok()?)),
        "bearer" => Some(blake3::hash(value.trim().as_bytes())),
        _ => None,
    }
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn text(status: StatusCode, line: &str) -> Response {
    response(status, "text/plain; charset=utf-8", Body::whole(format!("{line}\n")))
}
