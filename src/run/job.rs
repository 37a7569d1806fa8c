//! Turns the command line into a job, and the nodes for it.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, ensure};
use regatta_batch::{Allocation, Host, merge};
use regatta_launch::placement::{Placement, parse_rankfile};
use regatta_launch::{AppSpec, Cluster, JobSpec, Level};
use regatta_observe::Options;

use super::args::{Args, Program};
use crate::cluster::read_file;

/// The job, and unless it runs in a pool the nodes on which to start agents.
pub(super) fn plan(args: &mut Args) -> anyhow::Result<(JobSpec, Option<Cluster>)> {
    let parameters = || args.programs().flat_map(|program| program.mca.chunks_exact(2));
    let has_asked_for_cores = args.map_by.as_ref().is_some_and(|map| map.width.is_some());
    let mut spec = JobSpec {
        apps: args.programs().map(app).collect::<anyhow::Result<_>>()?,
        placement: placement(args)?,
        stdin: args.stdin,
        terminal: std::io::stdout().is_terminal(),
        hints: !args.no_hints,
        keep_going: args.keep_going,
        hold: args.hold,
        timeout: args.timeout.filter(|limit| !limit.is_zero()),
        diagnoses: true,
        stall: args
            .stall
            .filter(|time| !time.is_zero())
            .map(|time| time.max(Duration::from_secs(1))),
        endpoints: args.endpoints,
        observe: Options { has_asked_for_cores, ..args.observe.options() }.encode(),
        ..JobSpec::inherit()
    };
    spec.env.extend(
        parameters().map(|pair| (format!("OMPI_MCA_{}", pair[0]).into(), pair[1].clone().into())),
    );
    spec.env.extend(pairs(&args.genv));
    let shell = parameters().find(|pair| pair[0] == "plm_rsh_agent" || pair[0] == "plm_ssh_agent");
    args.nodes.rsh = args.nodes.rsh.clone().or(shell.map(|pair| pair[1].clone()));

    let listed = args.nodes.listed()?;
    if args.pool.is_some() {
        for app in spec.apps.iter_mut().filter(|app| app.hosts.is_empty()) {
            app.hosts = listed.clone().unwrap_or_default();
        }
        return Ok((spec, None));
    }
    let allocation = Allocation::current()?;
    spec.placement.cpus_per_task =
        allocation.as_ref().and_then(|allocation| Some(allocation.cpus_per_task?.count));
    let mut hosts = listed.unwrap_or_else(|| named_hosts(&spec));
    if args.nodes.hostfile.is_none() && spec.placement.pins.is_empty() && !hosts.is_empty() {
        // As for mpirun and Hydra, a bare name is one slot. If all are bare, any number of ranks fits.
        spec.placement.map.oversubscribe |= hosts.iter().all(|host| host.slots.is_none());
        hosts.iter_mut().for_each(|host| host.slots = host.slots.or(Some(1)));
    }
    let cluster = args.nodes.cluster(hosts, allocation)?;
    Ok((spec, Some(cluster)))
}

/// The nodes that the programs' own flags and the rankfile name.
fn named_hosts(spec: &JobSpec) -> Vec<Host> {
    let pinned = spec.placement.pins.iter().filter(|pin| !pin.host.starts_with('+'));
    let pinned = pinned.map(|pin| Host { name: pin.host.clone(), slots: None });
    merge(spec.apps.iter().flat_map(|app| app.hosts.clone()).chain(pinned))
}

fn pairs(words: &[OsString]) -> impl Iterator<Item = (OsString, OsString)> {
    words.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone()))
}

fn app(program: &Program) -> anyhow::Result<AppSpec> {
    let assignment = |word: &OsString| {
        let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        Some((halves.next()?.to_owned(), halves.next()?.to_owned()))
    };
    let mut cwd = std::env::current_dir().context("the working directory")?;
    // The shell's name for it may be the only one that other nodes know.
    if let Some(known) = std::env::var_os("PWD")
        .filter(|known| std::fs::canonicalize(known).is_ok_and(|real| real == cwd))
    {
        cwd = std::path::absolute(known)?;
    }
    let mut argv = program.argv.clone();
    if let Some(wdir) = &program.wdir {
        // A path that the user's shell completed is relative to where they are.
        if argv[0].as_bytes().contains(&b'/') && !cwd.join(wdir).join(&argv[0]).exists() {
            argv[0] = cwd.join(&argv[0]).into();
        }
        cwd.push(wdir);
    }
    Ok(AppSpec {
        argv,
        count: program.count,
        env: program.export.iter().filter_map(assignment).chain(pairs(&program.env)).collect(),
        cwd: cwd.into(),
        hosts: program.host.clone().map(|list| list.0).unwrap_or_default(),
        pset: program.pset.clone(),
    })
}

fn placement(args: &Args) -> anyhow::Result<Placement> {
    let mut map = args.map_by.clone().unwrap_or_default();
    if let Some(count) = args.ppn {
        ensure!(
            map.per_part.is_none(),
            "--ppn and --map-by ppr both say how many ranks a node takes"
        );
        (map.level, map.per_part) = (Some(Level::Node), Some(count));
    }
    map.oversubscribe |= args.oversubscribe;
    map.threads_as_cores |= args.use_hwthread_cpus;
    let pins = args.rankfile.as_deref().map(|path| read_file(path, parse_rankfile)).transpose()?;
    Ok(Placement {
        map,
        bind: args.bind_to,
        pins: pins.unwrap_or_default(),
        cpus_per_task: None,
        nearest_gpu: args.nearest_gpu,
        report_bindings: args.report_bindings,
    })
}
