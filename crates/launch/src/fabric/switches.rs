//! The switches that nodes hang from, as Slurm's `topology.conf` and `scontrol show topology` list them.

use std::collections::{BTreeMap, BTreeSet};

use regatta_batch::hostlist;
use serde::{Deserialize, Serialize};

use crate::placement::{FileError, LineError, parse_lines};

/// A tree of switches, reduced to where each node is in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Switches {
    leaves: Vec<Leaf>,
}

/// A switch with nodes of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Leaf {
    /// The number of each switch on the way down to this one. Switches count in the order of the file.
    path: Vec<u32>,
    /// Its nodes, in Slurm's notation.
    nodes: String,
}

/// One line of the file.
struct Switch {
    name: String,
    nodes: Option<String>,
    children: BTreeSet<String>,
}

fn switch(words: &[&str]) -> Result<Switch, LineError> {
    let field = |names: &[&str]| {
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        let mut named =
            pairs.filter(|(key, _)| names.iter().any(|it| key.eq_ignore_ascii_case(it)));
        named.next().map(|(_, value)| value.to_owned())
    };
    let name = field(&["SwitchName", "BlockName"]).ok_or(LineError::NotASwitch)?;
    let children = hostlist::expand(&field(&["Switches"]).unwrap_or_default())?;
    // `scontrol` also lists the nodes below a switch that has none of its own.
    let nodes = if children.is_empty() { field(&["Nodes"]) } else { None };
    if let Some(nodes) = &nodes {
        hostlist::expand(nodes)?;
    }
    Ok(Switch { name, nodes, children: children.into_iter().collect() })
}

impl Switches {
    /// Reads lines of `SwitchName=NAME Nodes=LIST` and `SwitchName=NAME Switches=LIST`.
    pub fn parse(text: &str) -> Result<Self, FileError> {
        let is_setting = |words: &[&str]| words[0].to_ascii_lowercase().starts_with("blocksizes=");
        let lines =
            parse_lines(text, |words| (!is_setting(words)).then(|| switch(words)).transpose())?;
        let switches: Vec<Switch> = lines.into_iter().flatten().collect();
        // Of several switches above one, as in a fat tree, the first stands for all.
        let mut parent_of = BTreeMap::new();
        for (number, switch) in switches.iter().enumerate() {
            for child in &switch.children {
                parent_of.entry(child.as_str()).or_insert(number);
            }
        }
        let mut leaves = Vec::new();
        for (number, switch) in switches.iter().enumerate() {
            let Some(nodes) = switch.nodes.clone() else { continue };
            let parent = |number: &usize| parent_of.get(switches[*number].name.as_str()).copied();
            // Switches that name each other in a circle must not be followed for ever.
            let upwards = std::iter::successors(Some(number), parent).take(switches.len().min(16));
            let mut path: Vec<u32> = upwards.map(|number| number as u32).collect();
            path.reverse();
            leaves.push(Leaf { path, nodes });
        }
        Ok(Self { leaves })
    }

    /// Each node's coordinates: the switches on the way down to it, and its place on the last.
    pub(crate) fn coordinates(&self) -> BTreeMap<String, Vec<u32>> {
        let mut coordinates = BTreeMap::new();
        for leaf in &self.leaves {
            for (place, node) in (0..).zip(hostlist::expand(&leaf.nodes).unwrap_or_default()) {
                coordinates.entry(node).or_insert_with(|| [&leaf.path[..], &[place]].concat());
            }
        }
        coordinates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_slurms_listing_give_the_same_coordinates() {
        let file = "\u{feff}# racks\r\nswitchname=a Nodes=n[1-2]\r\nSwitchName = b Nodes=n3\r\n\
                    SwitchName=top Switches=a,b\r\n";
        let listing = "SwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-2]\nSwitchName=b Level=0 Nodes=n3\n\
                       SwitchName=top Level=1 Nodes=n[1-3] Switches=a,b\n";
        for text in [file, listing] {
            let coordinates = Switches::parse(text).unwrap().coordinates();
            assert_eq!(
                Vec::from_iter(coordinates.into_values()),
                [[2, 0, 0], [2, 0, 1], [2, 1, 0]]
            );
        }
        let error = Switches::parse("SwitchName=a Nodes=n1\nn2\n").unwrap_err();
        assert!(error.to_string().starts_with("line 2: write `SwitchName="), "{error}");
    }
}
