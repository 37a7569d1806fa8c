//! Reading the settings of one site.

use std::collections::BTreeMap;
use std::time::Duration;

use super::keys::BUILT_IN_SITES;
use super::providers::provider_named;
use super::requirements::{REQUIREMENT_KEYS, Requirements};
use super::script_names::ScriptNames;
use super::settings::{AppConfig, PilotSettings, Provider, SiteConfig, Staging};
use super::tree::{Entry, path};
use super::values::Reader;
use crate::resources::{StatedResources, parse_memory};
use crate::scheduler::weight;

/// What a site's `execution` says.
struct ExecutionSettings {
    provider: Provider,
    /// The host to reach the provider through.
    login: Option<String>,
    has_pilots: bool,
}

impl Reader<'_> {
    pub(super) fn site(&mut self, name: &str, is_legacy: bool) -> SiteConfig {
        let key = |last| ["site", name, last];
        self.check_keys(&["site", name]);
        self.check_keys(&key("execution"));
        self.check_keys(&["site", name, "execution", "options"]);
        let ExecutionSettings { provider, login, has_pilots } = self.execution(name);
        let (mut max_parallel, initial_parallel) = self.parallelism(name);
        if provider == Provider::Local && !has_pilots {
            let per_node = self.count(&["site", name, "execution", "options", "tasksPerNode"]);
            max_parallel = max_parallel.into_iter().chain(per_node).min();
        }
        let has_catalogue = is_legacy && self.tree.get(&path(&["tcFile"])).is_some();
        SiteConfig {
            name: name.into(),
            span: self
                .tree
                .get(&path(&["site", name, "execution", "type"]))
                .and_then(|entry| entry.span),
            provider,
            login,
            pilots: if has_pilots { Some(self.pilots(name)) } else { None },
            staging: self.staging(name),
            work_directory: self.text(&key("workDirectory")),
            scratch: self.text(&key("scratch")),
            node: self.node(name),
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
            procedures: self.procedures(name),
            requirements: self.requirements(name),
        }
    }

    /// The site's `maxParallelTasks` and its `initialParallelTasks`. Where they are not set, they come
    /// from the older `jobThrottle` and `initialScore`, by Swift/K's formula.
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
        let initial = self.count(&["site", name, "initialParallelTasks"]);
        (max, initial.or(score.and_then(|score| allowed(weight(score)))))
    }

    /// What the site says that each of its nodes has.
    fn node(&mut self, name: &str) -> StatedResources {
        let key = |last| ["site", name, last];
        StatedResources {
            cores: self.count(&key("cores")).map(|cores| cores.try_into().unwrap_or(u32::MAX)),
            memory: self.parsed(&key("memory"), "a size such as \"64 GB\"", parse_memory),
            gpus: self.parsed(&key("gpus"), "a whole number", |text| text.parse().ok()),
        }
    }

    /// What apps ask of the site. Its own settings come after the global ones.
    fn requirements(&mut self, site: &str) -> BTreeMap<String, Vec<(String, String)>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for apps in [&["app"][..], &["site", site, "app"]] {
            for name in self.tree.children(&path(apps)) {
                for place in [&[name.as_str(), "options"][..], &[name.as_str()]] {
                    for key in REQUIREMENT_KEYS {
                        let at = [apps, place, &[key]].concat();
                        let Some(value) = self.text(&at) else { continue };
                        match Requirements::default().set(key, &value) {
                            Ok(()) => {
                                all.entry(name.clone()).or_default().push((key.into(), value))
                            }
                            Err(error) => self.complain(&at, error.to_string(), None),
                        }
                    }
                }
            }
        }
        all
    }

    /// Whether an `app.NAME` says nothing but what the app asks for. It then is no entry in the
    /// site's list of programs.
    fn only_has_requirements(&self, site: &str, name: &str) -> bool {
        let mut keys = self.tree.children(&path(&["app", name]));
        keys.extend(self.tree.children(&path(&["site", site, "app", name])));
        !keys.is_empty() && keys.iter().all(|key| REQUIREMENT_KEYS.contains(&key.as_str()))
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
        if staging.is_none() && self.flag(&["useProviderStaging"]) == Some(true) {
            return Some(Staging::Link);
        }
        staging
    }

    fn execution(&mut self, name: &str) -> ExecutionSettings {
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
        let has_pilots = matches!(kind.as_str(), "coaster" | "coasters");
        let is_ssh = |word: &str| matches!(word, "ssh" | "ssh-cl");
        let chain: Vec<&str> = match &kind {
            _ if has_pilots => manager.split(':').collect(),
            _ if is_ssh(&kind) => [kind.as_str()].into_iter().chain(manager.split(':')).collect(),
            _ => kind.split(':').collect(),
        };
        let mut provider = Provider::Local;
        for word in chain.iter().filter(|word| !is_ssh(word)) {
            match provider_named(word) {
                Ok(Provider::Local) => {}
                Ok(known) => provider = known,
                Err(error) => self.complain(
                    &key(if kind.contains(word) { "type" } else { "jobManager" }),
                    error.to_string(),
                    Some(error.advice()),
                ),
            }
        }
        if !chain.iter().any(|word| is_ssh(word)) {
            return ExecutionSettings { provider, login: None, has_pilots };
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
        ExecutionSettings { provider, login: Some(host.into()), has_pilots }
    }

    fn pilots(&mut self, name: &str) -> PilotSettings {
        let key = |last| ["site", name, "execution", "options", last];
        PilotSettings {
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
        for name in &names {
            self.check_app_name(site, name);
        }
        names.retain(|name| !self.only_has_requirements(site, name));
        names.retain(|name| !self.is_for_procedure(site, name));
        if has_wildcard || (!has_catalogue && (names.is_empty() || BUILT_IN_SITES.contains(&site)))
        {
            names.insert("ALL".into());
        }
        let app = |name: String| {
            let for_all = [&["app", "ALL"][..], &["site", site, "app", "ALL"]];
            let own = [&["app", &name][..], &["site", site, "app", &name]];
            let app = self.app_settings(&[for_all, own].concat());
            (name, app)
        };
        names.into_iter().map(app).collect()
    }

    /// The settings of the script's apps that have some under their own names.
    fn procedures(&mut self, site: &str) -> BTreeMap<String, AppConfig> {
        let mut all = BTreeMap::new();
        for name in &self.script.apps {
            if self.is_for_procedure(site, name) {
                let settings = self.app_settings(&[&["app", name], &["site", site, "app", name]]);
                all.insert(name.clone(), settings);
            }
        }
        all.retain(|_, settings| *settings != AppConfig::default());
        all
    }

    /// The settings that are at these places, of which the later ones win.
    fn app_settings(&mut self, places: &[&[&str]]) -> AppConfig {
        let mut app = AppConfig::default();
        for &place in places {
            let key = |last| [place, &[last]].concat();
            self.check_keys(place);
            self.check_keys(&key("options"));
            app.executable = self
                .text(&key("executable"))
                .or(app.executable)
                .filter(|executable| executable != "*");
            app.walltime = self.time(&key("maxWallTime")).or(app.walltime);
            app.environment.extend(self.table(&key("env")));
            app.options.extend(self.table(&key("options")));
        }
        app
    }

    /// The setting `key` under `app.NAME`, the site's own before the global one.
    fn app_entry(&self, site: &str, name: &str, key: &str) -> Option<&Entry> {
        let own = self.tree.get(&path(&["site", site, "app", name, key]));
        own.or_else(|| self.tree.get(&path(&["app", name, key])))
    }

    /// Whether `app.NAME` is about one of the script's apps, and not about a program.
    fn is_for_procedure(&self, site: &str, name: &str) -> bool {
        self.script.apps.contains(name)
            && !self.script.programs.contains(name)
            && self.app_entry(site, name, "executable").is_none()
    }

    /// Warns of an `app.NAME` that seems meant for the script, and applies to nothing in it. One with
    /// an `executable` is left alone, as a site's catalogue lists the programs of many scripts.
    fn check_app_name(&mut self, site: &str, name: &str) {
        let ScriptNames { apps, programs } = self.script;
        if apps.contains(name)
            || programs.contains(name)
            || self.app_entry(site, name, "executable").is_some()
        {
            return;
        }
        let Some(near) = regatta_text::nearest(name, apps.iter().chain(programs)) else { return };
        let places = [path(&["site", site, "app", name]), path(&["app", name])];
        let Some((_, entry)) = places.iter().find_map(|place| self.tree.under(place).next()) else {
            return;
        };
        let warning = entry.error(format!("this script has no app or program `{name}`")).warning();
        self.problems.push(warning.help(format!("did you mean `{near}`?")));
    }
}
