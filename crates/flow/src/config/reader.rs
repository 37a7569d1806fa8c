//! From the tree of settings to a checked [`Config`].

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_swift::Diagnostic;

use super::providers::provider_named;
use super::tree::{Entry, Tree, Value, parse_time, path};
use super::{AppConfig, Clustering, Coasters, Config, Provider, SiteConfig, Staging};
use crate::scheduler::{Replication, weight};

pub(crate) const GLOBAL_KEYS: &[&str] = &[
    "sites",
    "site",
    "app",
    "staging",
    "lazyErrors",
    "executionRetries",
    "keepSiteDir",
    "maxForeachThreads",
    "fileGCEnabled",
    "replicationEnabled",
    "replicationMinQueueTime",
    "replicationLimit",
    "clusteringEnabled",
    "clusteringQueueDelay",
    "clusteringMinTime",
    "jobSubmitThrottle",
    "hostJobSubmitThrottle",
    "fileTransfersThrottle",
    "siteScoreThrottlingFactor",
    "TCPPortRange",
    "useProviderStaging",
    "sitesFile",
    "tcFile",
];

/// Settings of parts of Swift/K that have no counterpart.
pub(crate) const IGNORED_KEYS: &[&str] = &[
    "tracingEnabled",
    "logProvenance",
    "alwaysTransferWrapperLog",
    "cachingAlgorithm",
    "fileOperationsThrottle",
    "hostName",
    "providerStagingPinSwiftFiles",
    "mappingCheckerEnabled",
    "tickerEnabled",
    "tickerPrefix",
    "tickerDateFormat",
    "CDMBroadcastMode",
    "CDMFile",
    "wrapperInvocationMode",
    "wrapperStagingLocalServer",
    "maxThreads",
    "OS",
    "wrapperInterpreter",
    "statusMode",
    "wrapperInterpreterOptions",
    "wrapperScript",
    "cleanupCommand",
    "cleanupCommandOptions",
    "wrapperParameterMode",
    "credentials",
    "exclusive",
];

const SITE_KEYS: &[&str] = &[
    "execution",
    "filesystem",
    "staging",
    "workDirectory",
    "scratch",
    "maxParallelTasks",
    "initialParallelTasks",
    "delayBase",
    "maxSubmitRate",
    "keepSiteDir",
    "app",
    "jobThrottle",
    "initialScore",
];
const EXECUTION_KEYS: &[&str] = &["type", "URL", "jobManager", "options"];
const APP_KEYS: &[&str] = &["executable", "maxWallTime", "env", "options"];

/// Sites that need no definition. All but `local` run pilots on the cluster that this host submits
/// to.
const BUILT_IN_SITES: [&str; 6] = ["local", "slurm", "condor", "htcondor", "pbs", "sge"];

/// The keys that the object at `parent` may have, if they are fixed.
fn keys_of(parent: &[String]) -> Option<&'static [&'static str]> {
    let steps: Vec<&str> = parent.iter().map(String::as_str).collect();
    match steps[..] {
        [] => Some(GLOBAL_KEYS),
        ["site", _] => Some(SITE_KEYS),
        ["site", _, "execution" | "filesystem"] => Some(EXECUTION_KEYS),
        ["app", _] | ["site", _, "app", _] => Some(APP_KEYS),
        _ => None,
    }
}

/// Gives each fixed key in `path` its usual letter case.
pub(super) fn canonical(mut path: Vec<String>) -> Vec<String> {
    for at in 0..path.len().min(5) {
        if let Some(usual) = keys_of(&path[..at])
            .and_then(|keys| keys.iter().find(|key| key.eq_ignore_ascii_case(&path[at])))
        {
            path[at] = (*usual).into();
        }
    }
    path
}

struct Reader<'t> {
    tree: &'t Tree,
    problems: Vec<Diagnostic>,
}

pub(super) fn read(
    tree: Tree,
    is_legacy: bool,
) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
    let mut reader = Reader { tree: &tree, problems: Vec::new() };
    let config = reader.config(is_legacy);
    let mut problems = reader.problems;
    problems.dedup();
    problems.truncate(20);
    if problems.iter().all(|problem| problem.is_warning) {
        Ok((config, problems))
    } else {
        Err(problems)
    }
}

impl<'t> Reader<'t> {
    fn complain(&mut self, steps: &[&str], message: String, advice: Option<&str>) {
        let entry = self.tree.under(&path(steps)).next().map(|(_, entry)| entry);
        let error =
            entry.map_or_else(|| Diagnostic::new(&message), |entry| entry.error(message.clone()));
        self.problems.push(advice.into_iter().fold(error, Diagnostic::help));
    }

    fn plain(&mut self, name: &str, entry: &Entry) -> Option<String> {
        let problem = match &entry.value {
            Value::Text(text) => return Some(text.clone()),
            Value::List(items) => return Some(items.join(",")),
            Value::Object => format!("`{name}` takes a value, not an object"),
            Value::Unresolved(missing) => {
                format!("`${{{missing}}}` is not set, in the environment or above this line")
            }
        };
        self.problems.push(entry.error(problem));
        None
    }

    fn text(&mut self, steps: &[&str]) -> Option<String> {
        self.plain(steps.last()?, self.tree.get(&path(steps))?)
    }

    fn parsed<T>(
        &mut self,
        steps: &[&str],
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(steps)?;
        let value = parse(&text.trim().to_lowercase());
        if value.is_none() {
            self.complain(
                steps,
                format!("`{}` must be {wanted}, not `{text:.80}`", steps.last()?),
                None,
            );
        }
        value
    }

    fn flag(&mut self, steps: &[&str]) -> Option<bool> {
        self.parsed(steps, "true or false", |text| match text {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    fn count(&mut self, steps: &[&str]) -> Option<usize> {
        let parse = |text: &str| {
            if text == "off" {
                Some(u32::MAX)
            } else {
                text.parse().ok().filter(|count| *count > 0)
            }
        };
        self.parsed(steps, "a whole number above zero", parse).map(|count| count as usize)
    }

    fn number(&mut self, steps: &[&str]) -> Option<f64> {
        let parse = |text: &str| {
            if text == "off" {
                Some(1e6)
            } else {
                text.parse().ok().filter(|number| (0.0..=1e9).contains(number))
            }
        };
        self.parsed(steps, "a number that is not negative", parse)
    }

    fn seconds(&mut self, steps: &[&str]) -> Option<Duration> {
        self.number(steps).map(Duration::from_secs_f64)
    }

    fn time(&mut self, steps: &[&str]) -> Option<Duration> {
        self.parsed(steps, "a time such as \"01:30:00\", or a number of minutes", parse_time)
    }

    /// Everything below `steps`, by dotted key.
    fn table(&mut self, steps: &[&str]) -> BTreeMap<String, String> {
        let prefix = path(steps);
        let leaves = self
            .tree
            .under(&prefix)
            .filter(|(rest, entry)| !rest.is_empty() && !matches!(entry.value, Value::Object));
        leaves.filter_map(|(rest, entry)| Some((rest.join("."), self.plain("", entry)?))).collect()
    }

    fn check_keys(&mut self, steps: &[&str]) {
        let (parent, mut seen) = (path(steps), None);
        let known = keys_of(&parent).unwrap_or_default();
        for (key, entry) in self
            .tree
            .under(&parent)
            .filter_map(|(rest, entry)| Some((rest.first()?.as_str(), entry)))
        {
            if seen.replace(key) != Some(key)
                && !known.contains(&key)
                && !IGNORED_KEYS.iter().any(|it| it.eq_ignore_ascii_case(key))
            {
                self.problems.push(
                    entry
                        .error(format!("the setting `{key}` is not known, and is ignored"))
                        .warning()
                        .suggest(key, known),
                );
            }
        }
    }

    fn config(&mut self, is_legacy: bool) -> Config {
        self.check_keys(&[]);
        let mut defined = self.tree.children(&path(&["site"]));
        defined.extend(BUILT_IN_SITES.map(String::from));
        let mut sites: Vec<SiteConfig> = Vec::new();
        for name in self
            .text(&["sites"])
            .unwrap_or("local".into())
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
        {
            if !defined.contains(name) {
                let all = defined.iter().cloned().collect::<Vec<_>>().join(", ");
                self.complain(
                    &["sites"],
                    format!("there is no site `{name}`"),
                    Some(&format!("the sites are: {all}")),
                );
                let error = self.problems.pop().map(|error| error.suggest(name, &defined));
                self.problems.extend(error);
            } else if sites.iter().all(|site| site.name != name) {
                sites.push(self.site(name, is_legacy));
            }
        }
        if sites.is_empty() && self.problems.iter().all(|problem| problem.is_warning) {
            self.complain(&["sites"], "no site is selected".into(), None);
        }
        let replication = Replication {
            min_queue_time: self
                .seconds(&["replicationMinQueueTime"])
                .unwrap_or(Duration::from_secs(60)),
            limit: self.count(&["replicationLimit"]).unwrap_or(3),
        };
        let clustering = Clustering {
            queue_delay: self.seconds(&["clusteringQueueDelay"]).unwrap_or(Duration::from_secs(4)),
            min_time: self.seconds(&["clusteringMinTime"]).unwrap_or(Duration::from_secs(60)),
        };
        let ports = |text: &str| {
            text.split_once(',')
                .and_then(|(low, high)| Some((low.trim().parse().ok()?, high.trim().parse().ok()?)))
        };
        Config {
            // Each dialect keeps the default that its distribution had.
            lazy_errors: self.flag(&["lazyErrors"]).unwrap_or(!is_legacy),
            retries: self
                .parsed(&["executionRetries"], "a whole number", |text| text.parse().ok())
                .unwrap_or(0),
            max_iterations: self.count(&["maxForeachThreads"]).unwrap_or(16_384),
            removes_temporaries: self.flag(&["fileGCEnabled"]),
            replication: self
                .flag(&["replicationEnabled"])
                .unwrap_or(sites.len() > 1)
                .then_some(replication),
            clustering: self.flag(&["clusteringEnabled"]).unwrap_or(false).then_some(clustering),
            submit_throttle: self.count(&["jobSubmitThrottle"]).unwrap_or(4),
            site_submit_throttle: self.count(&["hostJobSubmitThrottle"]).unwrap_or(2),
            transfer_throttle: self.count(&["fileTransfersThrottle"]).unwrap_or(4),
            ports: self.parsed(&["TCPPortRange"], "two ports, such as \"50000, 50100\"", ports),
            listing: self.tree.listing(),
            defined_sites: defined.into_iter().collect(),
            sites,
        }
    }

    fn site(&mut self, name: &str, is_legacy: bool) -> SiteConfig {
        let key = |last| ["site", name, last];
        [&["site", name][..], &key("execution")]
            .into_iter()
            .for_each(|object| self.check_keys(object));
        let (provider, login, has_coasters) = self.execution(name);
        let (max_parallel, initial_parallel) = self.parallelism(name);
        let has_catalogue = is_legacy && self.tree.get(&path(&["tcFile"])).is_some();
        SiteConfig {
            name: name.into(),
            span: self
                .tree
                .get(&path(&["site", name, "execution", "type"]))
                .and_then(|entry| entry.span),
            provider,
            login,
            coasters: has_coasters.then(|| self.coasters(name)),
            staging: self.staging(name),
            work_directory: self.text(&key("workDirectory")),
            scratch: self.text(&key("scratch")),
            keep_directories: self
                .flag(&key("keepSiteDir"))
                .or_else(|| self.flag(&["keepSiteDir"]))
                .unwrap_or(false),
            max_parallel,
            initial_parallel,
            delay_base: self.number(&key("delayBase")).unwrap_or(2.0),
            max_submit_rate: self.number(&key("maxSubmitRate")).filter(|rate| *rate >= 1e-6),
            options: self.table(&["site", name, "execution", "options"]),
            apps: self.apps(name, has_catalogue),
        }
    }

    /// The old `jobThrottle` and `initialScore` mean what they did in Swift/K's formula.
    fn parallelism(&mut self, name: &str) -> (Option<usize>, Option<usize>) {
        let throttle = self
            .number(&["site", name, "jobThrottle"])
            .or_else(|| self.number(&["siteScoreThrottlingFactor"]));
        let score = self.parsed(&["site", name, "initialScore"], "a number", |text| {
            text.parse::<f64>().ok().filter(|it| it.is_finite())
        });
        let allowed =
            |weight: f64| throttle.map(|throttle| (throttle * weight).round() as usize + 1);
        let max = self.count(&["site", name, "maxParallelTasks"]).or(allowed(100.0));
        (
            max,
            self.count(&["site", name, "initialParallelTasks"])
                .or(score.and_then(|score| allowed(weight(score)))),
        )
    }

    fn staging(&mut self, name: &str) -> Option<Staging> {
        let at = ["site", name, "filesystem", "type"];
        if let Some(gone) = self.text(&at).filter(|kind| {
            ["gsiftp", "gridftp", "gt2", "gt4"].contains(&kind.to_lowercase().as_str())
        }) {
            self.complain(
                &at,
                format!("the `{gone}` file provider no longer exists"),
                Some("remove it: files travel over ssh or the workers' link"),
            );
        }
        let parse = |text: &str| match text {
            "direct" | "shared-fs" | "wrapper" => Some(Staging::Shared),
            "swift" => Some(Staging::WorkDirectory),
            "local" | "service-local" => Some(Staging::Link),
            _ => None,
        };
        let wanted = "swift, local, service-local, shared-fs, wrapper or direct";
        let staging = self
            .parsed(&["site", name, "staging"], wanted, parse)
            .or_else(|| self.parsed(&["staging"], wanted, parse));
        staging.or_else(|| {
            self.flag(&["useProviderStaging"]).and_then(|is_on| is_on.then_some(Staging::Link))
        })
    }

    /// The provider, the host to reach it through, and whether there are pilots.
    fn execution(&mut self, name: &str) -> (Provider, Option<String>, bool) {
        let key = |last| ["site", name, "execution", last];
        let is_cluster = name != "local" && BUILT_IN_SITES.contains(&name);
        let kind = self
            .text(&key("type"))
            .unwrap_or(if is_cluster { "coaster" } else { "local" }.into())
            .to_lowercase();
        let manager = self
            .text(&key("jobManager"))
            .unwrap_or(if is_cluster { name } else { "local" }.into())
            .to_lowercase();
        let has_coasters = matches!(kind.as_str(), "coaster" | "coasters");
        let is_ssh = |word: &str| matches!(word, "ssh" | "ssh-cl");
        let chain: Vec<&str> = match &kind {
            _ if has_coasters => manager.split(':').collect(),
            _ if is_ssh(&kind) => [kind.as_str()].into_iter().chain(manager.split(':')).collect(),
            _ => kind.split(':').collect(),
        };
        let mut provider = Provider::Local;
        for word in chain.iter().filter(|word| !is_ssh(word)) {
            match provider_named(word) {
                Ok(Provider::Local) => {}
                Ok(known) => provider = known,
                Err((message, advice)) => self.complain(
                    &key(if kind.contains(word) { "type" } else { "jobManager" }),
                    message,
                    Some(advice),
                ),
            }
        }
        if !chain.iter().any(|word| is_ssh(word)) {
            return (provider, None, has_coasters);
        }
        let url = self.text(&key("URL")).unwrap_or_default();
        let host = url.rsplit("://").next().unwrap_or_default().trim_end_matches('/');
        if host.is_empty()
            || host.starts_with('-')
            || host.contains(|c: char| !c.is_alphanumeric() && !"@.:-_[]".contains(c))
        {
            self.complain(
                &["site", name, "execution"],
                format!("the site `{name}` uses ssh, so its `URL` must be a host's name"),
                None,
            );
        }
        (provider, Some(host.into()), has_coasters)
    }

    fn coasters(&mut self, name: &str) -> Coasters {
        let key = |last| ["site", name, "execution", "options", last];
        Coasters {
            max_jobs: self.count(&key("maxJobs")).unwrap_or(20),
            tasks_per_node: self.count(&key("tasksPerNode")),
            node_granularity: self.count(&key("nodeGranularity")).unwrap_or(1).min(1 << 20),
            max_nodes_per_job: self.count(&key("maxNodesPerJob")),
            max_job_time: self.time(&key("maxJobTime")),
            low_overallocation: self.number(&key("lowOverallocation")).unwrap_or(10.0),
            high_overallocation: self.number(&key("highOverallocation")).unwrap_or(1.0),
            allocation_step_size: self.number(&key("allocationStepSize")).unwrap_or(0.1),
            spread: self.number(&key("spread")).unwrap_or(0.9),
            reserve: self.seconds(&key("reserve")),
            idle_time: self.seconds(&key("maxWorkerIdleTime")).unwrap_or(Duration::from_secs(60)),
        }
    }

    /// A site's own settings for an app override the global ones, and both override those for
    /// `ALL`.
    fn apps(&mut self, site: &str, has_catalogue: bool) -> BTreeMap<String, AppConfig> {
        let mut names = self.tree.children(&path(&["site", site, "app"]));
        names.extend(self.tree.children(&path(&["app"])));
        let has_wildcard =
            [&["site", site, "app", "ALL", "executable"][..], &["app", "ALL", "executable"]]
                .iter()
                .any(|at| self.tree.get(&path(at)).is_some());
        names.remove("ALL");
        if has_wildcard || (!has_catalogue && (names.is_empty() || BUILT_IN_SITES.contains(&site)))
        {
            names.insert("ALL".into());
        }
        let app = |name: String| {
            let mut app = AppConfig::default();
            for place in [
                &["app", "ALL"][..],
                &["site", site, "app", "ALL"],
                &["app", &name],
                &["site", site, "app", &name],
            ] {
                let key = |last| [place, &[last]].concat();
                self.check_keys(place);
                app.executable = self
                    .text(&key("executable"))
                    .or(app.executable)
                    .filter(|executable| executable != "*");
                app.walltime = self.time(&key("maxWallTime")).or(app.walltime);
                app.environment.extend(self.table(&key("env")));
                app.options.extend(self.table(&key("options")));
            }
            (name, app)
        };
        names.into_iter().map(app).collect()
    }
}
