//! What the user asked for with `--map-by`, `--bind-to` and their kin.

use std::str::FromStr;

use regatta_batch::CpusPerTask;
use serde::{Deserialize, Serialize};

use crate::topology::{Cpus, Level, parse_list, parse_mask};

/// Everything that decides where a job's ranks run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// How ranks are dealt out to nodes and to their parts.
    pub map: MapBy,
    /// How the ranks are numbered, if not in the order in which they were dealt out.
    pub rank_by: Option<RankBy>,
    /// What each rank is bound to, if the user said.
    pub bind: Option<BindTo>,
    /// What each rank is bound to otherwise.
    pub default_binding: DefaultBinding,
    /// The place of each rank, in order, from a rankfile. It overrides `map`.
    pub pins: Vec<Pin>,
    /// The batch system's processors for each rank, used where a node has them.
    pub cpus_per_task: Option<CpusPerTask>,
    /// Whether each rank should see only the GPU nearest to it.
    pub nearest_gpu: bool,
    /// Whether each rank's binding is printed.
    pub report_bindings: bool,
}

/// How ranks are bound when the user does not say. It is never tighter than under the launcher of
/// the program's own MPI library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DefaultBinding {
    /// As under mpirun: two ranks get a core each, and more get a NUMA node each.
    #[default]
    LikeMpirun,
    /// As under mpirun, but for ranks with threads, which are never bound to one core.
    LikeMpirunWithThreads,
    /// As under Hydra and torchrun: not at all.
    Unbound,
}

/// How ranks are dealt out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MapBy {
    /// The parts that take ranks in turn. With none, slots are filled in order.
    pub level: Option<Level>,
    /// `ppr`: each of those parts takes this many ranks at once, and no more.
    pub per_part: Option<u32>,
    /// `PE`: the cores, or hardware threads, that each rank gets.
    pub width: Option<u32>,
    /// `SPAN`: the parts of all nodes take their turns, so that no node is filled first.
    pub spans_nodes: bool,
    /// Whether each hardware thread counts as a core.
    pub threads_as_cores: bool,
    /// Whether a node may get more ranks than it has slots.
    pub oversubscribe: bool,
}

/// The order in which placed ranks are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RankBy {
    /// Node after node, and on each in the order in which they were dealt out.
    Slot,
    /// Node after node, and on each in the order of their processors.
    Fill,
    /// One on each node in turn.
    Node,
    /// Node after node, and on each one in each of these parts in turn.
    Part(Level),
    /// One in each of the parts that they were dealt out to, over all nodes.
    Span,
}

/// What each rank is bound to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindTo {
    /// The kind of part. [`Level::Node`] is no binding.
    pub level: Level,
    /// How many cores or hardware threads, if not one.
    pub width: Option<u32>,
    /// Whether ranks may share processors when there are too few.
    pub overload: bool,
    /// Whether the node's processors are divided evenly among its ranks, as Intel MPI does.
    pub divides_evenly: bool,
    /// The processors of each of a node's ranks, if they are named.
    pub lists: CpuLists,
}

/// Sets of processors by the kernel's numbers. A node's ranks take them in turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuLists(pub(super) Vec<Cpus>);

/// One line of a rankfile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// A name, or `+nN` for the job's Nth node.
    pub host: String,
    pub(super) cores: Vec<PinnedCores>,
}

/// Cores that a rankfile names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PinnedCores {
    /// The package within which they are counted, if not within the whole node.
    pub(super) package: Option<u32>,
    /// Their positions there. With none, all are meant.
    pub(super) positions: Option<Cpus>,
}

/// What is wrong with the value of `--map-by`, `--bind-to` or their kin.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// A word is none of those that can stand there.
    #[error("`{0}` is not one of {1}")]
    Unknown(String, &'static str),
    /// A word should be a count.
    #[error("`{0}` is not a positive number")]
    NotPositive(String),
    /// A word should name processors.
    #[error("`{0}` is not a list or mask of processors")]
    NotProcessors(String),
    /// `ppr` lacks its count or its part.
    #[error("write ppr:N:PART")]
    IncompletePpr,
}

fn level(word: &str) -> Result<Level, PolicyError> {
    const LEVELS: &str = "node, package, socket, numa, l3cache, core, hwthread";
    Ok(match word {
        "node" | "board" | "none" => Level::Node,
        "package" | "socket" => Level::Package,
        "numa" => Level::Numa,
        "l3cache" => Level::L3,
        "core" | "l2cache" | "l1cache" => Level::Core,
        "hwthread" => Level::Thread,
        _ => return Err(PolicyError::Unknown(word.into(), LEVELS)),
    })
}

fn positive(word: &str) -> Result<u32, PolicyError> {
    word.parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| PolicyError::NotPositive(word.into()))
}

impl FromStr for MapBy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        const MODIFIERS: &str = "PE=N, SPAN, OVERSUBSCRIBE, HWTCPUS";
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']);
        let mut map = Self::default();
        match words.next().unwrap_or_default() {
            "" | "slot" => {}
            "ppr" => {
                let (count, part) =
                    words.next().zip(words.next()).ok_or(PolicyError::IncompletePpr)?;
                map.per_part = Some(positive(count)?);
                map.level = Some(level(part)?);
            }
            word => map.level = Some(level(word)?),
        }
        map.threads_as_cores = map.level == Some(Level::Thread);
        for word in words {
            match (word, word.strip_prefix("pe=")) {
                (_, Some(width)) => map.width = Some(positive(width)?),
                // Hydra's `core:4` gives each rank four.
                _ if map.level >= Some(Level::Core) && positive(word).is_ok() => {
                    map.width = Some(positive(word)?);
                }
                ("span", _) => map.spans_nodes = true,
                ("oversubscribe", _) => map.oversubscribe = true,
                ("nooversubscribe" | "corecpus", _) => {}
                ("hwtcpus", _) => map.threads_as_cores = true,
                _ => return Err(PolicyError::Unknown(word.into(), MODIFIERS)),
            }
        }
        Ok(map)
    }
}

impl FromStr for RankBy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let text = text.to_ascii_lowercase();
        let (first, modifier) = text.split_once(':').unwrap_or((&text, ""));
        let order = match first {
            "slot" => Self::Slot,
            "fill" | "core" | "hwthread" => Self::Fill,
            "node" => Self::Node,
            "span" => Self::Span,
            part => Self::Part(level(part)?),
        };
        match modifier {
            "" => Ok(order),
            "fill" => Ok(Self::Fill),
            "span" => Ok(Self::Span),
            other => Err(PolicyError::Unknown(other.into(), "SPAN, FILL")),
        }
    }
}

impl BindTo {
    /// Binds each rank to the part of this kind that holds its cores.
    pub fn level(level: Level) -> Self {
        Self {
            level,
            width: None,
            overload: false,
            divides_evenly: false,
            lists: CpuLists::default(),
        }
    }

    /// Binds a node's ranks to the processors that `read` finds in each of `items`.
    fn listed<'a>(
        items: impl Iterator<Item = &'a str>,
        read: impl Fn(&str) -> Option<Cpus>,
    ) -> Result<Self, PolicyError> {
        let cpus = |item: &str| read(item).ok_or_else(|| PolicyError::NotProcessors(item.into()));
        let lists = CpuLists(items.map(cpus).collect::<Result<_, _>>()?);
        Ok(Self { lists, ..Self::level(Level::Thread) })
    }

    /// Reads the `--cpu-bind` of PALS. Its `--depth` gives the width.
    pub fn from_pals(text: &str) -> Result<Self, PolicyError> {
        let text = text.to_ascii_lowercase();
        match text.split_once(':') {
            Some(("list", lists)) => Self::listed(lists.split(':'), parse_list),
            Some(("mask", masks)) => Self::listed(masks.split([':', ',']), parse_mask),
            _ if text == "depth" || text == "thread" => Ok(Self::level(Level::Thread)),
            _ => Ok(Self::level(level(&text)?)),
        }
    }

    /// Reads Intel MPI's `I_MPI_PIN_DOMAIN`. `threads` is the value of `OMP_NUM_THREADS`.
    pub(crate) fn from_intel_domain(text: &str, threads: Option<u32>) -> Result<Self, PolicyError> {
        let text = text.to_ascii_lowercase();
        if let Some(masks) = text.strip_prefix('[').and_then(|masks| masks.strip_suffix(']')) {
            return Self::listed(masks.split(','), parse_mask);
        }
        let (size, layout) = text.split_once(':').unwrap_or((&text, "compact"));
        if layout != "compact" {
            return Err(PolicyError::Unknown(layout.into(), "compact"));
        }
        let of_threads = |width| Self { width: Some(width), ..Self::level(Level::Thread) };
        Ok(match size {
            "auto" => Self { divides_evenly: true, ..Self::level(Level::Thread) },
            "omp" => threads.map_or(Self::level(Level::Node), of_threads),
            "cache" | "cache3" => Self::level(Level::L3),
            "cache1" | "cache2" => Self::level(Level::Core),
            _ if size.starts_with(|c: char| c.is_ascii_digit()) => of_threads(positive(size)?),
            _ => Self::level(level(size)?),
        })
    }

    /// Reads Intel MPI's `I_MPI_PIN_PROCESSOR_LIST`, which has one processor for each rank.
    pub(crate) fn from_intel_list(text: &str) -> Result<Self, PolicyError> {
        match text.to_ascii_lowercase().as_str() {
            "all" => return Ok(Self::level(Level::Thread)),
            "allcores" => return Ok(Self::level(Level::Core)),
            "allsocks" => return Ok(Self::level(Level::Package)),
            _ => {}
        }
        let ranges = Self::listed(text.split(','), parse_list)?;
        let each = ranges.lists.0.iter().flatten().map(|&cpu| Cpus::from([cpu]));
        Ok(Self { lists: CpuLists(each.collect()), ..ranges })
    }
}

impl FromStr for BindTo {
    type Err = PolicyError;

    /// Reads the `--bind-to` of mpirun, and that of Hydra with its `core:4` and `user:0+1,2+3`.
    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let text = text.to_ascii_lowercase();
        if let Some(lists) = text.strip_prefix("user:") {
            return Self::listed(lists.split(','), |list| parse_list(&list.replace('+', ",")));
        }
        let mut words = text.split([':', ',']);
        let mut bind = match words.next().unwrap_or_default() {
            "rr" => Self::level(Level::Thread),
            word => Self::level(level(word)?),
        };
        for word in words {
            match word {
                "overload-allowed" | "overload" => bind.overload = true,
                "if-supported" | "no-overload" | "1" => {}
                _ if bind.level >= Level::Core && positive(word).is_ok() => {
                    bind.width = Some(positive(word)?);
                }
                _ => {
                    return Err(PolicyError::Unknown(
                        word.into(),
                        "overload-allowed, if-supported",
                    ));
                }
            }
        }
        Ok(bind)
    }
}
