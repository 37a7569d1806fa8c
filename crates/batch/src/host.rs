//! The nodes that a user or a batch system names.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// A node, as it was named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// The name by which it is reached.
    pub name: String,
    /// How many ranks it takes, if that was stated.
    pub slots: Option<u32>,
}

/// Joins repeated names, each of which stands for one slot unless it states more.
pub fn merge(listed: impl IntoIterator<Item = Host>) -> Vec<Host> {
    let mut hosts: Vec<Host> = Vec::new();
    let mut positions = HashMap::new();
    for host in listed {
        let position = *positions.entry(host.name.clone()).or_insert(hosts.len());
        match hosts.get_mut(position) {
            Some(known) => {
                let slots = known.slots.unwrap_or(1).saturating_add(host.slots.unwrap_or(1));
                known.slots = Some(slots);
            }
            None => hosts.push(host),
        }
    }
    hosts
}
