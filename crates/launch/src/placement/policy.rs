//! What the user asked for with `--map-by`, `--bind-to` and their kin.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::topology::Level;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub map: MapBy,
    pub bind: Option<BindTo>,
    /// From a rankfile: the place of each rank, in order. It overrides `map`.
    pub pins: Vec<Pin>,
    /// The batch system's processors for each rank, used where a node has them.
    pub cpus_per_task: Option<u32>,
    /// Whether each rank should see only the GPU nearest to it.
    pub nearest_gpu: bool,
    pub report_bindings: bool,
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
    pub threads_as_cores: bool,
    pub oversubscribe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindTo {
    /// [`Level::Node`] is no binding.
    pub level: Level,
    pub overload: bool,
}

/// One line of a rankfile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// A name, or `+nN` for the job's Nth node.
    pub host: String,
    /// Cores by their position in a package, or in the node; with no list, all of them.
    pub cores: Vec<(Option<u32>, Option<BTreeSet<u32>>)>,
}

fn level(word: &str) -> Result<Level, String> {
    Ok(match word {
        "node" | "board" | "none" => Level::Node,
        "package" | "socket" => Level::Package,
        "numa" => Level::Numa,
        "l3cache" => Level::L3,
        "core" | "l2cache" | "l1cache" => Level::Core,
        "hwthread" => Level::Thread,
        _ => {
            return Err(format!(
                "`{word}` is not one of node, package, socket, numa, l3cache, core, hwthread"
            ));
        }
    })
}

fn positive(word: &str) -> Result<u32, String> {
    word.parse().ok().filter(|&n| n > 0).ok_or_else(|| format!("`{word}` is not a positive number"))
}

impl FromStr for MapBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']);
        let mut map = Self::default();
        match words.next().unwrap_or_default() {
            "" | "slot" => {}
            "ppr" => {
                let (count, part) = words.next().zip(words.next()).ok_or("write ppr:N:PART")?;
                (map.per_part, map.level) = (Some(positive(count)?), Some(level(part)?));
            }
            word => map.level = Some(level(word)?),
        }
        map.threads_as_cores = map.level == Some(Level::Thread);
        for word in words {
            match (word, word.strip_prefix("pe=")) {
                (_, Some(width)) => map.width = Some(positive(width)?),
                ("oversubscribe", _) => map.oversubscribe = true,
                ("nooversubscribe" | "corecpus", _) => {}
                ("hwtcpus", _) => map.threads_as_cores = true,
                _ => return Err(format!("`{word}` is not one of PE=N, OVERSUBSCRIBE, HWTCPUS")),
            }
        }
        Ok(map)
    }
}

impl FromStr for BindTo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']);
        let mut bind = Self { level: level(words.next().unwrap_or_default())?, overload: false };
        for word in words {
            match word {
                "overload-allowed" => bind.overload = true,
                "if-supported" => {}
                _ => return Err(format!("`{word}` is not one of overload-allowed, if-supported")),
            }
        }
        Ok(bind)
    }
}
