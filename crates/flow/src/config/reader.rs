//! From the tree of settings to a checked [`Config`].

use std::collections::BTreeSet;
use std::time::Duration;

use regatta_swift::Diagnostic;

use super::keys::BUILT_IN_SITES;
use super::script_names::ScriptNames;
use super::settings::{Clustering, Config, SiteConfig};
use super::tree::{Tree, path};
use super::values::Reader;
use crate::scheduler::Replication;

/// Gives the configuration and any warnings, or else the errors. `is_legacy` says that the settings
/// came from the files of Swift 0.95 or earlier, which had other defaults.
pub(super) fn read(
    tree: Tree,
    is_legacy: bool,
    script: &ScriptNames,
) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
    let mut reader = Reader { tree: &tree, script, problems: Vec::new() };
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

impl Reader<'_> {
    fn selected_sites(&mut self, defined: &BTreeSet<String>, is_legacy: bool) -> Vec<SiteConfig> {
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
                let error = self.problems.pop().map(|error| error.suggest(name, defined));
                self.problems.extend(error);
            } else if sites.iter().all(|site| site.name != name) {
                sites.push(self.site(name, is_legacy));
            }
        }
        if sites.is_empty() && self.problems.iter().all(|problem| problem.is_warning) {
            self.complain(&["sites"], "no site is selected".into(), None);
        }
        sites
    }

    fn config(&mut self, is_legacy: bool) -> Config {
        self.check_keys(&[]);
        let mut defined = self.tree.children(&path(&["site"]));
        defined.extend(BUILT_IN_SITES.map(String::from));
        let sites = self.selected_sites(&defined, is_legacy);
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
        let replicates = self.flag(&["replicationEnabled"]).unwrap_or(sites.len() > 1);
        let clusters = self.flag(&["clusteringEnabled"]).unwrap_or(false);
        Config {
            // Each dialect keeps the default that its distribution had.
            lazy_errors: self.flag(&["lazyErrors"]).unwrap_or(!is_legacy),
            retries: self
                .parsed(&["executionRetries"], "a whole number", |text| text.parse().ok())
                .unwrap_or(0),
            max_iterations: self.count(&["maxForeachThreads"]).unwrap_or(16_384),
            removes_temporaries: self.flag(&["fileGCEnabled"]),
            replication: if replicates { Some(replication) } else { None },
            clustering: if clusters { Some(clustering) } else { None },
            submit_throttle: self.count(&["jobSubmitThrottle"]).unwrap_or(4),
            site_submit_throttle: self.count(&["hostJobSubmitThrottle"]).unwrap_or(2),
            transfer_throttle: self.count(&["fileTransfersThrottle"]).unwrap_or(4),
            ports: self.parsed(&["TCPPortRange"], "two ports, such as \"50000, 50100\"", ports),
            listing: self.tree.listing(),
            defined_sites: defined.into_iter().collect(),
            sites,
        }
    }
}
