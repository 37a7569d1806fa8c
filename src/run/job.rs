//! Turns the command line, and the settings of the program's own launcher, into a planned run.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use regatta_batch::{Host, merge};
use regatta_launch::mpi::{Family, LauncherSettings, Linkage};
use regatta_launch::placement::parse_hostfile;
use regatta_launch::{AppSpec, JobSpec, OutputFiles, OutputOptions, Tag};
use regatta_node::{Environment, terminal};
use regatta_observe::Options;
use regatta_run::{
    JobTarget, NodeChoice, PlannedRun, Preload, current_allocation, read_text_file, site_switches,
};

use super::args::{Args, Program};

/// Looking at the ranks' stacks more often than this allows would slow them.
const SHORTEST_STALL: Duration = Duration::from_secs(1);

/// A name and a value.
type Variable = (OsString, OsString);

pub(super) fn plan(args: &Args) -> anyhow::Result<PlannedRun> {
    let mut spec = JobSpec::inherit();
    let for_all = variables_for_all(args);
    spec.apps =
        args.programs().map(|program| app(program, &for_all)).collect::<anyhow::Result<_>>()?;
    let linkage = Linkage::of_command(&spec.apps[0].argv, spec.apps[0].cwd.as_ref());
    let env: Environment = spec.env.iter().chain(&spec.apps[0].env).cloned().collect();
    let settings = LauncherSettings::find(&env, &linkage);
    for warning in &settings.warnings {
        terminal::warn(warning);
    }
    spec.env.extend(settings.exported.iter().filter_map(|word| assignment(word.as_ref())));
    if let [only] = &mut spec.apps[..] {
        only.count = only.count.or(settings.ranks);
    }
    let mut spec = JobSpec {
        placement: args.placement.placement(&settings)?,
        display_map: args.placement.display_map,
        stdin: args.stdin,
        line_buffered: args.line_buffer
            || std::io::stdout().is_terminal()
            || linkage.family() == Some(Family::OpenMpi),
        hints: !args.no_hints,
        keep_going: args.keep_going || args.tolerates_faults() || settings.keep_going,
        hold: args.hold,
        timeout: args.timeout.or(settings.timeout).filter(|limit| !limit.is_zero()),
        stall: args.stall.filter(|time| !time.is_zero()).map(|time| time.max(SHORTEST_STALL)),
        endpoints: args.endpoints,
        switches: site_switches(args.topology.as_deref())?,
        ..spec
    };
    spec.placement.default_binding = linkage.default_binding(settings.threads);
    let has_asked_for_cores = spec.placement.map.width.is_some();
    Ok(PlannedRun {
        target: target(args, &settings, &mut spec)?,
        spec,
        preload: Preload {
            programs: args.preload,
            folders: args.preload_dir.clone(),
            files: args.preload_files.clone(),
        },
        output: output(args, &settings)?,
        observe: Options {
            has_asked_for_cores,
            is_preloaded: args.preload,
            ..args.observe.options()
        },
    })
}

/// Where the job runs. What the nodes imply for its placement is put in `spec`.
fn target(
    args: &Args,
    settings: &LauncherSettings,
    spec: &mut JobSpec,
) -> anyhow::Result<JobTarget> {
    let mut nodes = node_choice(args, settings)?;
    if let Some(name) = &args.pool {
        for app in spec.apps.iter_mut().filter(|app| app.hosts.is_empty()) {
            app.hosts = nodes.hosts.clone();
        }
        return Ok(JobTarget::Pool(name.clone()));
    }
    if nodes.hosts.is_empty() {
        nodes.hosts = hosts_named_by_programs(spec);
    }
    if args.nodes.hostfile.is_none() && spec.placement.pins.is_empty() && !nodes.hosts.is_empty() {
        // As for mpirun and Hydra, a bare name is one slot. If all are bare, any number of ranks fits.
        spec.placement.map.oversubscribe |= nodes.hosts.iter().all(|host| host.slots.is_none());
        for host in &mut nodes.hosts {
            host.slots.get_or_insert(1);
        }
    }
    if nodes.hosts.is_empty()
        && let Some(path) = settings.hostfile.as_ref()
    {
        nodes.hosts = read_text_file(path, parse_hostfile)?;
    }
    let allocation = current_allocation()?;
    spec.placement.cpus_per_task =
        allocation.as_ref().and_then(|allocation| allocation.cpus_per_task);
    Ok(JobTarget::Cluster(nodes.cluster(allocation.as_ref())?))
}

fn node_choice(args: &Args, settings: &LauncherSettings) -> anyhow::Result<NodeChoice> {
    let flags = args.nodes.choice()?;
    let mut parameters = args.programs().flat_map(|program| program.mca.chunks_exact(2));
    let shell_parameter =
        parameters.find(|pair| pair[0] == "plm_rsh_agent" || pair[0] == "plm_ssh_agent");
    let mut usual_shell = args.bootstrap_exec.clone().or(settings.remote_shell.clone());
    if let Some(arguments) = &settings.remote_shell_arguments {
        usual_shell = Some(format!("{} {arguments}", usual_shell.as_deref().unwrap_or("ssh")));
    }
    Ok(NodeChoice {
        remote_shell: flags.remote_shell.or(shell_parameter.and(usual_shell.clone())),
        usual_remote_shell: usual_shell,
        bootstrap: flags.bootstrap.or(settings.bootstrap.clone()),
        ports: flags.ports.or(settings.ports),
        ..flags
    })
}

/// The nodes that the programs' own flags and the rankfile name.
fn hosts_named_by_programs(spec: &JobSpec) -> Vec<Host> {
    let pinned = spec.placement.pins.iter().filter(|pin| !pin.host.starts_with('+'));
    let pinned = pinned.map(|pin| Host { name: pin.host.clone(), slots: None });
    merge(spec.apps.iter().flat_map(|app| app.hosts.clone()).chain(pinned))
}

fn output(args: &Args, settings: &LauncherSettings) -> anyhow::Result<OutputOptions> {
    let tag = if args.tag_output || (settings.tag_output && !args.prepend_rank) {
        Tag::JobRankAndStream
    } else if args.prepend_rank || settings.prepend_rank {
        Tag::Rank
    } else {
        Tag::None
    };
    let folder = args.output_filename.as_ref().or(settings.output_folder.as_ref());
    let files = folder.map(|folder| OutputFiles::create(folder).with_context(|| folder.clone()));
    Ok(OutputOptions {
        tag,
        files: files.transpose()?,
        shows_repeats: settings.shows_repeats,
        merges_streams: args.merge_stderr_to_stdout,
    })
}

/// The variables that the command line sets for every program.
fn variables_for_all(args: &Args) -> Vec<Variable> {
    let mut variables = Vec::new();
    if args.tolerates_faults() {
        variables.push(("OMPI_MCA_mpi_ft_enable".into(), "1".into()));
    }
    for program in args.programs() {
        variables.extend(pairs("OMPI_MCA_", &program.mca));
    }
    variables.extend(pairs("PRTE_MCA_", &args.prtemca));
    variables.extend(pairs("PMIX_MCA_", &args.pmixmca));
    variables.extend(pairs("", &args.genv));
    variables
}

/// Names and values in turn, with a prefix for each name.
fn pairs(prefix: &str, words: &[OsString]) -> Vec<Variable> {
    let variable =
        |pair: &[OsString]| ([OsStr::new(prefix), &pair[0]].into_iter().collect(), pair[1].clone());
    words.chunks_exact(2).map(variable).collect()
}

/// Reads `NAME=VALUE`. A name alone sets nothing, since every variable is passed on.
fn assignment(word: &OsStr) -> Option<Variable> {
    let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((halves.next()?.to_owned(), halves.next()?.to_owned()))
}

/// The working directory by the shell's name for it, which may be the only one that other nodes know.
fn working_directory() -> anyhow::Result<PathBuf> {
    let real = std::env::current_dir().context("the working directory")?;
    let known = std::env::var_os("PWD")
        .filter(|known| Path::new(known).canonicalize().is_ok_and(|it| it == real));
    Ok(known.map(std::path::absolute).transpose()?.unwrap_or(real))
}

fn app(program: &Program, for_all: &[Variable]) -> anyhow::Result<AppSpec> {
    let mut cwd = working_directory()?;
    let mut argv = program.argv.clone();
    if let Some(wdir) = &program.wdir {
        // A path that the user's shell completed is relative to where she is.
        if argv[0].as_bytes().contains(&b'/') && !cwd.join(wdir).join(&argv[0]).exists() {
            argv[0] = cwd.join(&argv[0]).into();
        }
        cwd.push(wdir);
    }
    let mut env = for_all.to_vec();
    env.extend(program.export.iter().filter_map(|word| assignment(word)));
    env.extend(pairs("", &program.env));
    Ok(AppSpec {
        argv,
        count: program.count,
        env,
        cwd: cwd.into(),
        hosts: program.host.clone().map(|list| list.0).unwrap_or_default(),
        pset: program.pset.clone(),
    })
}
