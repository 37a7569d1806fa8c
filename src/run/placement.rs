//! The flags of `regatta run` that say where ranks run.

use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::RangedI64ValueParser;
use regatta_launch::Level;
use regatta_launch::mpi::LauncherSettings;
use regatta_launch::placement::{BindTo, MapBy, Placement, RankBy, parse_rankfile};
use regatta_run::read_text_file;

pub(super) fn positive() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct PlacementFlags {
    /// slot, node, package, numa, l3cache, core, hwthread or ppr:N:PART; then :PE=CORES or :SPAN
    #[arg(long, value_name = "HOW")]
    map_by: Option<MapBy>,
    /// Number the ranks by slot, fill, node, span or a part
    #[arg(long, value_name = "HOW")]
    rank_by: Option<RankBy>,
    /// none, package, numa, l3cache, core or hwthread
    #[arg(long, value_name = "PART")]
    bind_to: Option<BindTo>,
    /// As under PALS: none, numa, socket, core, thread, depth, list:CPUS:... or mask:MASK:...
    #[arg(long, value_name = "HOW", value_parser = BindTo::from_pals, conflicts_with = "bind_to")]
    cpu_bind: Option<BindTo>,
    /// Cores for each rank, or with --cpu-bind depth hardware threads
    #[arg(long, short_alias = 'd', aliases = ["cpus-per-proc", "cpus-per-rank"], value_name = "N", value_parser = positive())]
    depth: Option<u32>,
    /// Ranks on each node
    #[arg(long, short_alias = 'N', aliases = ["npernode", "perhost", "grr"], value_name = "N", value_parser = positive())]
    ppn: Option<u32>,
    /// As --map-by ppr:N:package
    #[arg(long, value_name = "N", value_parser = positive(), hide = true, conflicts_with = "ppn")]
    npersocket: Option<u32>,
    /// As --ppn 1
    #[arg(long, hide = true, conflicts_with = "ppn")]
    pernode: bool,
    /// As --map-by node
    #[arg(long, alias = "rr", conflicts_with = "map_by")]
    bynode: bool,
    /// As --map-by slot, which is the default
    #[arg(long, hide = true, conflicts_with_all = ["map_by", "bynode"])]
    byslot: bool,
    /// Place each rank by a line of `rank N=HOST slot=CORES`
    #[arg(long, alias = "rf", value_name = "FILE")]
    rankfile: Option<PathBuf>,
    /// Allow more ranks than the slots that you or the batch system stated
    #[arg(long)]
    oversubscribe: bool,
    /// Count hardware threads as cores
    #[arg(long)]
    use_hwthread_cpus: bool,
    /// Show each rank only the GPU nearest to its cores
    #[arg(long)]
    nearest_gpu: bool,
    /// Print where each rank is bound
    #[arg(long)]
    report_bindings: bool,
    /// Print which ranks each node gets
    #[arg(long, alias = "print-rank-map")]
    pub(super) display_map: bool,
}

impl PlacementFlags {
    /// What the flags ask for, and where they are silent what the settings do.
    pub(super) fn placement(&self, settings: &LauncherSettings) -> anyhow::Result<Placement> {
        let rankfile = self.rankfile.as_ref().or(settings.rankfile.as_ref());
        Ok(Placement {
            map: self.map(settings)?,
            rank_by: self.rank_by.or(settings.rank_by),
            bind: self.bind_to.clone().or(self.cpu_bind.clone()).or(settings.bind.clone()),
            pins: rankfile
                .map(|path| read_text_file(path, parse_rankfile))
                .transpose()?
                .unwrap_or_default(),
            nearest_gpu: self.nearest_gpu,
            report_bindings: self.report_bindings || settings.report_bindings,
            ..Placement::default()
        })
    }

    fn map(&self, settings: &LauncherSettings) -> anyhow::Result<MapBy> {
        let per_node = self.ppn.or(self.pernode.then_some(1)).map(|count| (Level::Node, count));
        let mut per_part = per_node.or(self.npersocket.map(|count| (Level::Package, count)));
        let mut map = match &self.map_by {
            Some(map) => map.clone(),
            None if self.bynode => MapBy { level: Some(Level::Node), ..MapBy::default() },
            None if self.byslot || per_part.is_some() => MapBy::default(),
            None => settings.map.clone().unwrap_or_default(),
        };
        ensure!(
            per_part.is_none() || map.per_part.is_none(),
            "--ppn and --map-by ppr both say how many ranks a node takes"
        );
        if map.per_part.is_none() && !self.bynode {
            per_part = per_part.or(settings.ranks_per_node.map(|count| (Level::Node, count)));
        }
        if let Some((level, count)) = per_part {
            map.level = Some(level);
            map.per_part = Some(count);
        }
        map.width = self.depth.or(map.width).or(settings.depth);
        map.oversubscribe |= self.oversubscribe || settings.oversubscribe;
        let binds_threads = self.cpu_bind.as_ref().is_some_and(|bind| bind.level == Level::Thread);
        map.threads_as_cores |=
            self.use_hwthread_cpus || binds_threads || settings.threads_as_cores;
        Ok(map)
    }
}
