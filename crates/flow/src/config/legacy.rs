//! The sites and programs of Swift 0.94 and earlier: `sites.xml` and `tc.data`.

use regatta_swift::{Diagnostic, MAX_NESTING, SourceId, Sources, Span};
use roxmltree::Node;

use super::text::{expand, lines};
use super::tree::{Tree, Value, path};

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

/// Applies a profile entry, which is a namespace, a key and a value, to a site.
pub(super) fn set_site_profile(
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
        if let Some(value) = value {
            tree.set_text(&[&["site", site], steps].concat(), expand(value), Some(span));
        }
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
    let text = whole.trim_start();
    let offset = whole.len() - text.len();
    let span =
        |range: std::ops::Range<usize>| Span::new(source, range.start + offset..range.end + offset);
    // The parser recurses, so depth is checked before it starts.
    let mut depth = 0usize;
    for tag in text.split('<').skip(1).filter(|tag| !tag.starts_with(['!', '?'])) {
        let is_empty = tag.split('>').next().is_some_and(|inside| inside.ends_with('/'));
        depth = if tag.starts_with('/') {
            depth.saturating_sub(1)
        } else if is_empty {
            depth
        } else {
            depth + 1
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
        for element in pool.children().filter(Node::is_element) {
            read_pool_element(tree, name, element, span(element.range()));
        }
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
        if !sites.iter().any(|known| known == site) {
            sites.push(site.to_owned());
        }
        let profiles = words.get(5..).unwrap_or_default().join(" ");
        let mut namespace = "";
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
