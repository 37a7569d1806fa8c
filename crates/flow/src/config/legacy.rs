//! The configuration of Swift 0.94 and earlier: `swift.properties`, `sites.xml` and `tc.data`.

use regatta_swift::{Diagnostic, MAX_NESTING, SourceId, Sources, Span};
use roxmltree::Node;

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

/// Keys of the `globus` namespace and the execution options that replaced them.
const EXECUTION_OPTIONS: [(&str, &str); 18] = [
    ("slots", "maxJobs"),
    ("jobsPerNode", "tasksPerNode"),
    ("workersPerNode", "tasksPerNode"),
    ("coastersPerNode", "tasksPerNode"),
    ("maxNodes", "maxNodesPerJob"),
    ("maxTime", "maxJobTime"),
    ("queue", "jobQueue"),
    ("project", "jobProject"),
    ("nodeGranularity", "nodeGranularity"),
    ("lowOverallocation", "lowOverallocation"),
    ("highOverallocation", "highOverallocation"),
    ("allocationStepSize", "allocationStepSize"),
    ("spread", "spread"),
    ("reserve", "reserve"),
    ("maxWorkerIdleTime", "maxWorkerIdleTime"),
    ("userHomeOverride", "userHomeOverride"),
    ("regatta", "regatta"),
    ("internalHostname", "internalHostName"),
];

/// The `swift.conf` key for an old property; one that does nothing here becomes `tracingEnabled`,
/// which does nothing.
pub(crate) fn modern_key(property: &str) -> Option<&'static str> {
    let ignored = IGNORED_PROPERTIES
        .iter()
        .any(|old| old.eq_ignore_ascii_case(property))
        .then_some("tracingEnabled");
    PROPERTIES
        .iter()
        .find(|(old, _)| old.eq_ignore_ascii_case(property))
        .map(|(_, new)| *new)
        .or(ignored)
}

/// An environment variable, as `env.NAME`, `NAME` or one of Java's `user.*` properties.
pub(crate) fn variable(name: &str) -> Option<String> {
    match name.strip_prefix("env.").unwrap_or(name) {
        "user.home" => std::env::var("HOME").ok(),
        "user.name" | "USER" => std::env::var("USER")
            .or_else(|_| std::env::var("LOGNAME"))
            .ok()
            .or_else(|| Some(rustix::process::getuid().as_raw().to_string())),
        "user.dir" => Some(std::env::current_dir().ok()?.display().to_string()),
        name => std::env::var(name).ok(),
    }
}

/// Fills in `${name}` and `{env.NAME}` where they are set.
pub(super) fn expand(text: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) =
        rest.split_once('{').and_then(|(before, inner)| Some((before, inner.split_once('}')?)))
    {
        match variable(name).filter(|_| before.ends_with('$') || name.contains('.')) {
            Some(value) => expanded.extend([before.strip_suffix('$').unwrap_or(before), &value]),
            None => expanded.extend([before, "{", name, "}"]),
        }
        rest = after;
    }
    expanded + rest
}

/// The lines that are neither blank nor comments.
fn lines(text: &str, source: SourceId) -> impl Iterator<Item = (&str, Span)> {
    let starts = text
        .split_inclusive('\n')
        .scan(0, |next, line| Some((line, std::mem::replace(next, *next + line.len()))));
    let spanned = starts.map(move |(line, start)| {
        (line.trim(), Span::new(source, start..start + line.trim_end().len()))
    });
    spanned.filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', '!']))
}

/// Whether a file given to `-config` is in the old form.
pub(super) fn is_properties(text: &str) -> bool {
    lines(text, SourceId::default()).any(|(line, _)| {
        line.split_once('=').is_some_and(|(key, _)| modern_key(key.trim()).is_some())
    })
}

pub(super) fn read_properties(
    sources: &Sources,
    source: SourceId,
    tree: &mut Tree,
) -> Result<(), Box<Diagnostic>> {
    for (line, span) in lines(sources.text(source), source) {
        let Some((key, value)) = line
            .split_once(['=', ':'])
            .or_else(|| line.split_once(char::is_whitespace))
            .filter(|_| !line.ends_with('{'))
        else {
            return Err(Box::new(
                Diagnostic::at(span, "expected `name=value`")
                    .help("sites belong in `swift.conf` or `sites.xml`"),
            ));
        };
        tree.set_text(
            &[modern_key(key.trim()).unwrap_or(key.trim())],
            expand(value.trim().trim_matches('"')),
            Some(span),
        );
    }
    Ok(())
}

/// Applies a profile entry to one app of a site.
fn set_app_profile(
    tree: &mut Tree,
    site: &str,
    app: &str,
    (namespace, key, value): (&str, &str, &str),
    span: Span,
) {
    let place: &[&str] = match (namespace.to_lowercase().as_str(), key.to_lowercase().as_str()) {
        ("env", _) => &["env", key],
        (_, "maxwalltime") => &["maxWallTime"],
        (_, "queue") => &["options", "jobQueue"],
        (_, "project") => &["options", "jobProject"],
        (_, "jobtype") => &["options", "jobType"],
        _ => &["options", key],
    };
    tree.set_text(&[&["site", site, "app", app], place].concat(), value, Some(span));
}

fn set_site_profile(
    tree: &mut Tree,
    site: &str,
    profile @ (namespace, key, value): (&str, &str, &str),
    span: Span,
) {
    let renamed = EXECUTION_OPTIONS
        .iter()
        .find(|(old, _)| old.eq_ignore_ascii_case(key))
        .map(|(_, new)| *new);
    let mut set = |steps: &[&str], value: &str| {
        tree.set_text(&[&["site", site], steps].concat(), value, Some(span))
    };
    match (namespace.to_lowercase().as_str(), key.to_lowercase().as_str(), renamed) {
        ("env", ..) | (_, "maxwalltime" | "count" | "jobtype", _) => {
            set_app_profile(tree, site, "ALL", profile, span)
        }
        ("karajan", ..) => set(&[key], value),
        ("swift", "stagingmethod", _) => {
            set(&["staging"], if value == "sfs" { "shared-fs" } else { "local" })
        }
        ("swift", ..) => {}
        // This one time is in seconds.
        (.., Some("maxJobTime")) if !value.contains(':') => {
            set(&["execution", "options", "maxJobTime"], &format!("0:0:{value}"))
        }
        (.., Some(option)) => set(&["execution", "options", option], value),
        _ => set(
            &[vec!["execution", "options", "jobOptions"], key.split('.').collect()].concat(),
            value,
        ),
    }
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.attributes()
        .find(|attribute| attribute.name().eq_ignore_ascii_case(name))
        .map(|attribute| attribute.value().trim())
}

fn read_pool_element(tree: &mut Tree, site: &str, element: Node, span: Span) {
    let text = expand(element.text().unwrap_or_default().trim());
    let mut set = |steps: &[&str], value: Option<&str>| {
        value.inspect(|value| {
            tree.set_text(&[&["site", site], steps].concat(), expand(value), Some(span))
        });
    };
    match element.tag_name().name().to_lowercase().as_str() {
        "execution" => {
            set(&["execution", "type"], attribute(element, "provider"));
            set(&["execution", "URL"], attribute(element, "url"));
            set(&["execution", "jobManager"], attribute(element, "jobmanager"));
        }
        "jobmanager" => set(&["execution", "type"], Some("gram")),
        "filesystem" => set(&["filesystem", "type"], attribute(element, "provider")),
        "gridftp" => set(
            &["filesystem", "type"],
            attribute(element, "url").and_then(|url| url.split(':').next()),
        ),
        "workdirectory" => set(&["workDirectory"], Some(&text)),
        "scratch" => set(&["scratch"], Some(&text)),
        "profile" => {
            let named = |name| attribute(element, name).unwrap_or_default();
            set_site_profile(tree, site, (named("namespace"), named("key"), &text), span);
        }
        other => set(&[other], Some(&text)),
    }
}

/// Gives the names of the pools.
pub(super) fn read_sites(
    sources: &Sources,
    source: SourceId,
    tree: &mut Tree,
) -> Result<Vec<String>, Box<Diagnostic>> {
    let whole = sources.text(source);
    let (text, offset) = (whole.trim_start(), whole.len() - whole.trim_start().len());
    let span =
        |range: std::ops::Range<usize>| Span::new(source, range.start + offset..range.end + offset);
    // The parser recurses, so depth is checked before it starts.
    let mut depth = 0usize;
    for tag in text.split('<').skip(1).filter(|tag| !tag.starts_with(['!', '?'])) {
        let is_empty = tag.split('>').next().is_some_and(|inside| inside.ends_with('/'));
        depth = if tag.starts_with('/') {
            depth.saturating_sub(1)
        } else {
            depth + usize::from(!is_empty)
        };
        if depth > MAX_NESTING {
            return Err(Box::new(Diagnostic::at(
                span(0..0),
                format!("elements are nested more than {MAX_NESTING} deep"),
            )));
        }
    }
    let document = roxmltree::Document::parse(text).map_err(|cause| {
        let line: usize = text
            .split_inclusive('\n')
            .take(cause.pos().row.saturating_sub(1) as usize)
            .map(str::len)
            .sum();
        Diagnostic::at(span(line..text.len()), "this is not well-formed XML")
            .note(cause.to_string())
    })?;
    let mut names = Vec::new();
    for pool in document.descendants().filter(|node| {
        ["pool", "site"].iter().any(|name| node.tag_name().name().eq_ignore_ascii_case(name))
    }) {
        let name = attribute(pool, "handle")
            .or(attribute(pool, "name"))
            .ok_or_else(|| Diagnostic::at(span(pool.range()), "this pool has no `handle`"))?;
        tree.set(path(&["site", name]), Value::Object, Some(span(pool.range())));
        pool.children()
            .filter(Node::is_element)
            .for_each(|element| read_pool_element(tree, name, element, span(element.range())));
        names.push(name.to_owned());
    }
    if names.is_empty() {
        Err(Box::new(Diagnostic::at(span(0..0), "this file has no `<pool>`")))
    } else {
        Ok(names)
    }
}

/// Splits at `is_separator`, except between double quotes.
fn split_unquoted(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let pieces = text.split(|c| {
        is_quoted ^= c == '"';
        !is_quoted && is_separator(c)
    });
    pieces.filter(|piece| !piece.is_empty()).collect()
}

/// Gives the names of the sites that the catalogue lists.
pub(super) fn read_catalogue(
    sources: &Sources,
    source: SourceId,
    tree: &mut Tree,
) -> Result<Vec<String>, Box<Diagnostic>> {
    let mut sites = Vec::new();
    for (line, span) in lines(sources.text(source), source) {
        let words: Vec<String> = split_unquoted(line, char::is_whitespace)
            .into_iter()
            .take_while(|word| !word.starts_with('#'))
            .map(expand)
            .collect();
        let plain: Vec<&str> = words.iter().map(|word| word.trim_matches('"')).collect();
        let [site, app, executable, ..] = plain[..] else {
            return Err(Box::new(Diagnostic::at(
                span,
                "expected a site, an app's name and its path",
            )));
        };
        let app = if app == "*" { "ALL" } else { app };
        tree.set_text(
            &["site", site, "app", app, "executable"],
            executable.strip_prefix("file://").unwrap_or(executable),
            Some(span),
        );
        sites.extend((!sites.iter().any(|known| known == site)).then(|| site.to_owned()));
        let (profiles, mut namespace) = (words.get(5..).unwrap_or_default().join(" "), "");
        for entry in split_unquoted(&profiles, |c| c == ';' || c == ',')
            .into_iter()
            .filter(|entry| !entry.trim().eq_ignore_ascii_case("null"))
        {
            let (name, value) = entry.split_once('=').ok_or_else(|| {
                Diagnostic::at(
                    span,
                    format!("expected `NAMESPACE::key=\"value\"`, found `{entry}`"),
                )
            })?;
            let key;
            (namespace, key) = name.trim().split_once("::").unwrap_or((namespace, name.trim()));
            set_app_profile(
                tree,
                site,
                app,
                (namespace, key, value.trim().trim_matches('"')),
                span,
            );
        }
    }
    Ok(sites)
}
