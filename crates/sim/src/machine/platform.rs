//! SimGrid platforms that consist of one flat `<cluster>`, as the table of a machine file.

use roxmltree::{Document, Node, ParsingOptions};
use toml::Table;

use crate::units::{Flops, Rate, Time};

/// What is wrong with a platform, and where.
pub(super) struct Fault {
    /// The place in the text, in bytes.
    pub(super) offset: usize,
    pub(super) cause: String,
}

impl Fault {
    fn at(offset: usize, cause: impl Into<String>) -> Self {
        Self { offset, cause: cause.into() }
    }
}

/// A platform with one cluster has a handful of tags. The parser recurses as deep as they nest.
const MAX_TAGS: usize = 200;

/// The keys of the machine that the platform `text` describes.
pub(super) fn parse(text: &str) -> Result<Table, Fault> {
    let one_cluster =
        "only a platform of one <cluster> can be read; write a machine file for others";
    if let Some((offset, _)) = text.match_indices('<').nth(MAX_TAGS) {
        return Err(Fault::at(offset, one_cluster));
    }
    let options =
        ParsingOptions { allow_dtd: true, nodes_limit: 10_000, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options).map_err(|error| {
        let lines = text.split_inclusive('\n').take(error.pos().row as usize - 1);
        Fault::at(lines.map(str::len).sum(), error.to_string())
    })?;
    let resource = |node: &Node| ["cluster", "host", "link"].contains(&node.tag_name().name());
    match document.descendants().filter(resource).collect::<Vec<_>>()[..] {
        [only] if only.has_tag_name("cluster") => cluster(only),
        ref others => {
            Err(Fault::at(others.last().map_or(0, |node| node.range().start), one_cluster))
        }
    }
}

/// The attribute `name`, or `default`. A bare number is in `unit`.
fn attribute<T>(node: Node, name: &str, unit: &str, default: Option<T>) -> Result<T, Fault>
where
    T: std::str::FromStr<Err: ToString>,
{
    let Some(found) = node.attribute_node(name) else {
        return default
            .ok_or(Fault::at(node.range().start, format!("the cluster has no `{name}`")));
    };
    let unit = if found.value().ends_with(|c: char| c.is_ascii_digit()) { unit } else { "" };
    let value = format!("{}{unit}", found.value()).parse();
    value.map_err(|cause: T::Err| {
        Fault::at(found.range().start, format!("`{name}`: {}", cause.to_string()))
    })
}

/// The number of hosts in a list like `0-3,8`.
fn hosts(radical: &str) -> Option<u32> {
    radical.split(',').try_fold(0u32, |total, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let span = last.trim().parse::<u32>().ok()?.checked_sub(first.trim().parse().ok()?)?;
        total.checked_add(span)?.checked_add(1)
    })
}

fn cluster(node: Node) -> Result<Table, Fault> {
    let here = |cause: &str| Fault::at(node.range().start, cause);
    if node.attribute("topology").is_some_and(|topology| topology != "FLAT") {
        return Err(here(
            "only a flat cluster can be read; write a machine file for other topologies",
        ));
    }
    let radical: String = attribute(node, "radical", "", None)?;
    let count = hosts(&radical).ok_or_else(|| here("`radical` must be like 0-63"))?;
    let cores: u32 = attribute(node, "core", "", Some(1))?;
    let flops = format!("{} f", attribute::<Flops>(node, "speed", "f", None)?.0);
    let rate =
        |name| attribute(node, name, "Bps", None).map(|rate: Rate| format!("{} B/s", rate.0));
    let link: Time = attribute(node, "lat", "s", None)?;
    let backbone = attribute(node, "bb_lat", "s", Some(Time::ZERO))?;
    let latency = format!("{} ps", (link + backbone + link).0);
    let name = node.attribute("id").unwrap_or_default();
    let bandwidth = rate("bw")?;
    let mut network =
        toml::toml! { bandwidth = (bandwidth.clone()) latency = latency eager_limit = 65535 };
    if node.has_attribute("bb_bw") && node.attribute("bb_sharing_policy") != Some("FATPIPE") {
        network.insert("backplane".into(), rate("bb_bw")?.into());
    }
    if node.attribute("sharing_policy") == Some("SHARED") {
        network.insert("duplex".into(), bandwidth.into());
    }
    // SimGrid's loopback link has no latency and carries 10 GB/s.
    Ok(toml::toml! {
        name = name
        network = network
        node = { count = count, cores = cores, flops = flops }
        memory = { latency = 0, bandwidth = "10 GB/s", eager_limit = 65535 }
        mpi = { library = "simgrid" }
    })
}
