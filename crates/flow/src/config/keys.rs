//! The keys that settings may have.

use regatta_swift::Diagnostic;

/// The keys of the top level.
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
    "jobType",
    "workerLoggingLevel",
    "workerLoggingDirectory",
    "workerManager",
    "softImage",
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
    "cores",
    "memory",
    "gpus",
];
const EXECUTION_KEYS: &[&str] = &["type", "URL", "jobManager", "options"];
const APP_KEYS: &[&str] = &[
    "executable",
    "maxWallTime",
    "env",
    "options",
    "cores",
    "memory",
    "gpus",
    "conda",
    "container",
    "setup",
    "site",
];

/// The keys of a site's `execution.options`.
const SITE_OPTIONS: &[&str] = &[
    "jobQueue",
    "queue",
    "jobProject",
    "project",
    "jobOptions",
    "tasksPerNode",
    "maxJobs",
    "nodeGranularity",
    "maxNodesPerJob",
    "maxJobTime",
    "lowOverallocation",
    "highOverallocation",
    "allocationStepSize",
    "spread",
    "reserve",
    "maxWorkerIdleTime",
    "internalHostName",
    "userHomeOverride",
    "regatta",
];

/// The keys of an app's `options`, which are also those of its `profile` lines.
pub(crate) const APP_OPTIONS: &[&str] = &[
    "maxWallTime",
    "ranks",
    "mpi.processes",
    "mpi",
    "count",
    "jobQueue",
    "queue",
    "jobProject",
    "project",
    "jobOptions",
    "cores",
    "memory",
    "gpus",
    "conda",
    "container",
    "setup",
    "site",
];

/// Sites that need no definition. All but `local` run pilots on the cluster that this host submits
/// to.
pub(super) const BUILT_IN_SITES: [&str; 6] = ["local", "slurm", "condor", "htcondor", "pbs", "sge"];

/// The keys that the object at `parent` may have, if they are fixed.
pub(super) fn keys_of(parent: &[String]) -> Option<&'static [&'static str]> {
    let steps: Vec<&str> = parent.iter().map(String::as_str).collect();
    match steps[..] {
        [] => Some(GLOBAL_KEYS),
        ["site", _] => Some(SITE_KEYS),
        ["site", _, "execution" | "filesystem"] => Some(EXECUTION_KEYS),
        ["app", _] | ["site", _, "app", _] => Some(APP_KEYS),
        ["site", _, "execution", "options"] => Some(SITE_OPTIONS),
        ["app", _, "options"] | ["site", _, "app", _, "options"] => Some(APP_OPTIONS),
        _ => None,
    }
}

/// Gives each fixed key in `path` its usual letter case.
pub(super) fn canonical(mut path: Vec<String>) -> Vec<String> {
    for at in 0..path.len().min(6) {
        if let Some(usual) = keys_of(&path[..at])
            .and_then(|keys| keys.iter().find(|key| key.eq_ignore_ascii_case(&path[at])))
        {
            path[at] = (*usual).into();
        }
    }
    path
}

/// The usual spelling of a `profile` line's key, unless it is not known.
pub(crate) fn profile_key(written: &str) -> Option<String> {
    let (first, rest) = written.split_at(written.find('.').unwrap_or(written.len()));
    let mut known = APP_OPTIONS.iter().chain(IGNORED_KEYS);
    known.find(|key| key.eq_ignore_ascii_case(first)).map(|key| format!("{key}{rest}"))
}

/// Adds to a `warning` about an unknown `key` which of the `known` ones was probably meant.
pub(crate) fn suggest_key(warning: Diagnostic, key: &str, known: &[&str]) -> Diagnostic {
    // These are Nextflow's and Snakemake's words. By spelling, the nearest to `cpus` is `gpus`.
    let ours = match key {
        "cpu" | "cpus" | "threads" => "cores",
        "mem" | "mem_mb" => "memory",
        "time" | "runtime" => "maxWallTime",
        _ => key,
    };
    if known.contains(&ours) {
        warning.help(format!("did you mean `{ours}`?"))
    } else {
        warning.suggest(key, known)
    }
}
