//! What a machine file must satisfy beyond the types of its keys.

use regatta_trace::Collective;

use super::cache::{Cache, LevelShape};
use super::description::Machine;
use super::mpi::Algorithm;
use super::network::{Framing, Network, Protocol, Topology};

/// The most nodes that a machine may have.
const MAX_NODES: u64 = 1 << 24;
const SIZES_IN_ORDER: &str = "list the sizes from the smallest up, each once, to more than 0 B";

/// A key whose value breaks a rule.
pub(super) struct Fault {
    pub(super) key: &'static str,
    pub(super) rule: String,
}

fn require(holds: bool, key: &'static str, rule: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault { key, rule: rule.to_owned() }) }
}

fn positive(number: f64) -> bool {
    number.is_finite() && number > 0.0
}

fn price(price: f64, key: &'static str) -> Result<(), Fault> {
    require(price == 0.0 || positive(price), key, "must not be negative")
}

impl Machine {
    /// Finds the first key that breaks a rule.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let known_format = self.format.is_none_or(|format| format == 1);
        require(known_format, "format", "this regatta reads format 1")?;
        self.check_nodes()?;
        require(self.memory.times.is_in_order(), "memory.times", SIZES_IN_ORDER)?;
        let full_node_times = &self.memory.full_node_times;
        require(full_node_times.is_in_order(), "memory.full_node_times", SIZES_IN_ORDER)?;
        require(self.job.ranks_per_node != Some(0), "job.ranks_per_node", "must be at least 1")?;
        require(self.job.copies != Some(0), "job.copies", "must be at least 1")?;
        let brief = self.noise.is_none_or(|noise| noise.length < noise.period);
        require(brief, "noise.length", "must be less than `noise.period`")?;
        let error = self.calibration.as_ref().and_then(|calibration| calibration.error);
        let is_share = error.is_none_or(|error| (0.0..=1e6).contains(&error));
        require(is_share, "calibration.error", "is a share, such as 0.15")?;
        self.check_algorithms()?;
        self.check_devices()?;
        self.cache.check()
    }

    fn check_nodes(&self) -> Result<(), Fault> {
        for (index, node) in self.nodes.iter().enumerate() {
            let open = node.count.is_none() && index + 1 < self.nodes.len();
            require(!open, "node.count", "only the last kind of node may leave it out")?;
            require(positive(node.speed), "node.speed", "must be more than 0")?;
            require(
                node.cores + node.fpgas.min(1) > 0,
                "node.cores",
                "a node needs a core or an FPGA",
            )?;
            require(
                node.cores > 0 || node.count.is_some(),
                "node.count",
                "is needed for nodes with no cores",
            )?;
            require(node.fpgas <= 64, "node.fpgas", "must be at most 64")?;
            require(node.fpgas == 0 || self.fpga.is_some(), "node.fpgas", "needs an [fpga] table")?;
            price(node.price, "node.price")?;
        }
        let counted: u64 = self.nodes.iter().filter_map(|node| node.count).map(u64::from).sum();
        require(counted <= MAX_NODES, "node.count", "a machine may have at most 2^24 nodes")?;
        let Some(network) = &self.network else { return Ok(()) };
        network.check_topology()?;
        network.check_links()?;
        let room = network.max_nodes().map_or(MAX_NODES, u64::from);
        let rule = format!("the network's shape has room for {room} nodes");
        require(counted <= room, "node.count", &rule)
    }

    fn check_algorithms(&self) -> Result<(), Fault> {
        for kind in Collective::ALL {
            let possible = Algorithm::all_for(kind);
            let rules = self.mpi.algorithms.of(kind);
            if rules.iter().any(|rule| !possible.contains(&rule.algorithm)) {
                let names = toml::Value::try_from(possible).map(|list| list.to_string());
                let rule = format!("{} takes one of {}", kind.name(), names.unwrap_or_default());
                return Err(Fault { key: "mpi.algorithms", rule });
            }
        }
        Ok(())
    }

    fn check_devices(&self) -> Result<(), Fault> {
        if let Some(storage) = &self.storage {
            let servers = storage.metadata_servers.unwrap_or(1);
            require(
                (1..=4096).contains(&servers),
                "storage.metadata_servers",
                "must be from 1 to 4096",
            )?;
            require(storage.servers <= 4096, "storage.servers", "must be at most 4096")?;
            require(
                storage.stripe.is_none_or(|stripe| stripe.0 > 0),
                "storage.stripe",
                "must not be 0",
            )?;
            price(storage.price, "storage.price")?;
        }
        for kernel in &self.kernels {
            let one =
                kernel.region.is_some() != kernel.before.is_some() && kernel.region != Some(0);
            require(one, "kernel.region", "give either `region`, from 1, or `before`")?;
            require(positive(kernel.speedup), "kernel.speedup", "must be more than 0")?;
            let fits = kernel.area.is_none_or(|area| (0.001..=1.0).contains(&area));
            require(fits, "kernel.area", "is a share of one fabric, from 0.001 to 1")?;
        }
        Ok(())
    }
}

impl Cache {
    fn check(&self) -> Result<(), Fault> {
        let line = self.line.0;
        require(
            line.is_power_of_two() && (16..=4096).contains(&line),
            "cache.line",
            "must be a power of two from 16 B to 4 KiB",
        )?;
        require(self.l1.size.is_none_or(|size| size.0 > 0), "cache.l1.size", "must not be 0")?;
        for LevelShape { bytes: size, ways, .. } in self.levels() {
            let whole = (1..=1024).contains(&ways)
                && size.is_multiple_of(line * u64::from(ways))
                && size <= 1 << 30;
            require(
                whole,
                "cache",
                &format!("a level of {size} bytes must be whole sets of {ways} lines, up to 1 GiB"),
            )?;
        }
        require((1..=1024).contains(&self.overlap), "cache.overlap", "must be from 1 to 1024")?;
        require(self.window > 0, "cache.window", "must be at least 1")
    }
}

impl Network {
    fn check_topology(&self) -> Result<(), Fault> {
        let (levels, rule) = match self.topology {
            Topology::Switch => (0..=1, "for a switch, it is [ports]"),
            Topology::FatTree => {
                (2..=4, "for a fat tree, it is the children of a switch at each of 2 to 4 levels")
            }
            Topology::Torus => {
                (1..=6, "for a torus, it is the extent of each of 1 to 6 dimensions")
            }
            Topology::Dragonfly => {
                (3..=3, "for a dragonfly, it is [nodes a router, routers a group, groups]")
            }
        };
        require(
            levels.contains(&self.shape.len()) && !self.shape.contains(&0),
            "network.shape",
            rule,
        )?;
        let small = self.max_nodes().is_none_or(|room| u64::from(room) <= MAX_NODES);
        require(small, "network.shape", "a machine may have at most 2^24 nodes")?;
        let tree = self.topology == Topology::FatTree;
        let uplinks = self.uplinks.is_empty() || tree && self.uplinks.len() + 1 == self.shape.len();
        let uplinks = uplinks && self.uplinks.iter().all(|links| (1..=1024).contains(links));
        require(
            uplinks,
            "network.uplinks",
            "give 1 to 1024 for each level of a fat tree but the top",
        )?;
        let single = self.topology == Topology::Switch;
        require(
            single || self.backplane.is_none(),
            "network.backplane",
            "applies to a single switch",
        )?;
        let ringlets = self.protocol != Some(Protocol::Sci) || self.topology == Topology::Torus;
        require(ringlets, "network.topology", "SCI needs a torus; one dimension makes a ring")
    }

    fn check_links(&self) -> Result<(), Fault> {
        require(self.times.is_in_order(), "network.times", SIZES_IN_ORDER)?;
        let rate = self.message_rate.is_none_or(|rate| (1.0..1e15).contains(&rate));
        require(rate, "network.message_rate", "must be from 1 to 1e15 messages a second")?;
        let congestion = (0.0..=0.99).contains(&self.congestion);
        require(congestion, "network.congestion", "must be from 0 to 0.99")?;
        require(
            self.ports.is_none_or(|ports| (1..=16).contains(&ports)),
            "network.ports",
            "must be from 1 to 16",
        )?;
        let Framing { mtu, header } = self.framing();
        require(
            self.mtu.is_none() || (1..=1 << 20).contains(&mtu),
            "network.mtu",
            "must be from 1 B to 1 MiB",
        )?;
        require(header <= 4096, "network.header", "must be at most 4 KiB")?;
        let lanes =
            self.lanes.len() <= 15 && self.lanes.iter().all(|weight| (1..=255).contains(weight));
        require(
            lanes,
            "network.lanes",
            "give a weight from 1 to 255 for each of at most 15 lanes",
        )?;
        let roomy = self.buffer.is_none_or(|buffer| buffer.0 >= mtu.saturating_add(header + 64));
        require(roomy, "network.buffer", "must hold a whole packet, and 64 bytes more")?;
        require(self.window != Some(0), "network.window", "must be at least 1")?;
        require((0.0..=0.5).contains(&self.loss), "network.loss", "must be from 0 to 0.5")?;
        price(self.price, "network.price")
    }
}
