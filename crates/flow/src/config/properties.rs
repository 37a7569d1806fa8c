//! `swift.properties`: the settings of Swift 0.94, and the sites and apps that 0.95 added to them.

use regatta_swift::{Diagnostic, SourceId, Sources, Span};

use super::legacy::set_site_profile;
use super::text::{expand, lines, variable};
use super::tree::{Tree, Value, path};

/// Old property names and the keys that replaced them.
const PROPERTIES: [(&str, &str); 22] = [
    ("sites.file", "sitesFile"),
    ("tc.file", "tcFile"),
    ("lazy.errors", "lazyErrors"),
    ("execution.retries", "executionRetries"),
    ("sitedir.keep", "keepSiteDir"),
    ("foreach.max.threads", "maxForeachThreads"),
    ("file.gc.enabled", "fileGCEnabled"),
    ("throttle.submit", "jobSubmitThrottle"),
    ("throttle.host.submit", "hostJobSubmitThrottle"),
    ("throttle.transfers", "fileTransfersThrottle"),
    ("throttle.file.operations", "fileOperationsThrottle"),
    ("throttle.score.job.factor", "siteScoreThrottlingFactor"),
    ("clustering.enabled", "clusteringEnabled"),
    ("clustering.queue.delay", "clusteringQueueDelay"),
    ("clustering.min.time", "clusteringMinTime"),
    ("replication.enabled", "replicationEnabled"),
    ("replication.min.queue.time", "replicationMinQueueTime"),
    ("replication.limit", "replicationLimit"),
    ("use.provider.staging", "useProviderStaging"),
    ("tcp.port.range", "TCPPortRange"),
    ("provenance.log", "logProvenance"),
    ("site", "sites"),
];

/// Properties of parts of Swift/K that have no counterpart.
const IGNORED_PROPERTIES: [&str; 16] = [
    "status.mode",
    "wrapperlog.always.transfer",
    "wrapper.parameter.mode",
    "wrapper.invocation.mode",
    "caching.algorithm",
    "provider.staging.pin.swiftfiles",
    "use.wrapper.staging",
    "kickstart.enabled",
    "kickstart.always.transfer",
    "pgraph",
    "pgraph.graph.options",
    "pgraph.node.options",
    "ip.address",
    "tracing.enabled",
    "ticker.date.format",
    "ticker.prefix",
];

/// The `swift.conf` key for an old property; one that does nothing here becomes `tracingEnabled`,
/// which does nothing.
pub(crate) fn modern_key(property: &str) -> Option<&'static str> {
    if let Some((_, key)) = PROPERTIES.iter().find(|(old, _)| old.eq_ignore_ascii_case(property)) {
        return Some(key);
    }
    let is_ignored = IGNORED_PROPERTIES.iter().any(|old| old.eq_ignore_ascii_case(property));
    if is_ignored { Some("tracingEnabled") } else { None }
}

/// Whether a file given to `-config` is in the old form.
pub(super) fn is_properties(text: &str) -> bool {
    lines(text, SourceId::default()).any(|(line, _)| {
        line.split_once('=').is_some_and(|(key, _)| modern_key(key.trim()).is_some())
    })
}

/// Adds a file's settings to `tree`.
pub(super) fn read(
    sources: &Sources,
    source: SourceId,
    tree: &mut Tree,
) -> Result<(), Box<Diagnostic>> {
    // The keys of the block that is open, and the line that opened it.
    let mut block: Option<(&str, Span)> = None;
    for (line, span) in lines(sources.text(source), source) {
        let error = |message: &str| Err(Box::new(Diagnostic::at(span, message)));
        if let Some(prefix) = line.strip_suffix('{').filter(|prefix| !prefix.contains('=')) {
            if block.replace((prefix.trim(), span)).is_some() {
                return error("a block cannot lie within another; is a `}` missing above?");
            }
            if let Some(site) = prefix.trim().strip_prefix("site.") {
                tree.set(path(&["site", site]), Value::Object, Some(span));
            }
        } else if line == "}" {
            if block.take().is_none() {
                return error("this closes nothing");
            }
        } else {
            let pair = line.split_once(['=', ':']).or_else(|| line.split_once(char::is_whitespace));
            let Some((key, value)) = pair else { return error("expected `name=value`") };
            let key = match block {
                Some((prefix, _)) => format!("{prefix}.{}", key.trim()),
                None => key.trim().into(),
            };
            set(tree, &key, &expand(value.trim().trim_matches('"')), span);
        }
    }
    match block {
        Some((_, opener)) => Err(Box::new(Diagnostic::at(opener, "this `{` is never closed"))),
        None => Ok(()),
    }
}

fn set(tree: &mut Tree, key: &str, value: &str, span: Span) {
    match key.splitn(3, '.').collect::<Vec<_>>()[..] {
        ["site", site, key] => set_site(tree, site, key, &expand_bare(value), span),
        ["app", site, app] => {
            let app = if app == "*" { "ALL" } else { app };
            tree.set_text(
                &["site", site, "app", app, "executable"],
                expand_bare(value),
                Some(span),
            );
        }
        _ => tree.set_text(&[modern_key(key).unwrap_or(key)], value, Some(span)),
    }
}

/// Fills in each `$NAME` that is set. Swift's `$RUNDIRECTORY` is where the flow runs.
fn expand_bare(text: &str) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(piece.len());
        let (name, rest) = piece.split_at(end);
        let value = if name == "RUNDIRECTORY" { Some(".".into()) } else { variable(name) };
        expanded += &value.unwrap_or_else(|| format!("${name}"));
        expanded += rest;
    }
    expanded
}

/// Applies one property of a site.
fn set_site(tree: &mut Tree, site: &str, key: &str, value: &str, span: Span) {
    let steps: &[&str] = match key.to_lowercase().as_str() {
        "jobmanager" | "provider" => return set_job_manager(tree, site, value, span),
        "filesystem" => &["filesystem", "type"],
        "workdir" => &["workDirectory"],
        "taskdir" => &["scratch"],
        "taskthrottle" => &["maxParallelTasks"],
        "jobthrottle" | "initialscore" => &[key],
        "taskwalltime" | "maxwalltime" => &["app", "ALL", "maxWallTime"],
        "tasksperworker" => &["execution", "options", "tasksPerNode"],
        "jobwalltime" => &["execution", "options", "maxJobTime"],
        "jobgranularity" => &["execution", "options", "nodeGranularity"],
        "jobspernode" | "slots" | "maxnodes" | "maxtime" | "pe" => {
            return set_site_profile(tree, site, ("globus", key, value), span);
        }
        "providerattributes" => {
            for attribute in value.split(';').filter(|attribute| !attribute.is_empty()) {
                let (key, value) = attribute.split_once('=').unwrap_or((attribute, "true"));
                set_site_profile(tree, site, ("globus", key.trim(), value.trim()), span);
            }
            return;
        }
        // Such as `slurm.qos`, which is in the batch system's own terms.
        _ if key.contains('.') => {
            return set_site_profile(tree, site, ("globus", key, value), span);
        }
        _ => &["execution", "options", key],
    };
    tree.set_text(&[&["site", site], steps].concat(), value, Some(span));
}

/// A job manager is `local`, a batch system, or `HOST:SYSTEM` for one that is reached through ssh.
fn set_job_manager(tree: &mut Tree, site: &str, manager: &str, span: Span) {
    let mut set =
        |key, value: &str| tree.set_text(&["site", site, "execution", key], value, Some(span));
    match manager.split_once(':').unwrap_or(("local", manager)) {
        ("local", "local") => set("type", "local"),
        (retired @ "coaster-persistent", _) => set("type", retired),
        ("local", system) => {
            set("type", "coaster");
            set("jobManager", &format!("local:{system}"));
        }
        (host, system) => {
            set("type", "coaster");
            set("jobManager", &format!("ssh:{system}"));
            set("URL", host);
        }
    }
}
