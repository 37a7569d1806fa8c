//! A node's topology as hwloc's XML, which saves each Open MPI rank from discovering it again.

use std::cmp::Reverse;
use std::fmt::Write;

use crate::topology::{Cpus, Level, Part, Topology};

pub(crate) fn xml(topology: &Topology) -> String {
    let parts =
        Level::ALL.iter().flat_map(|&level| topology.parts(level).iter().map(move |p| (level, p)));
    let mut parts = Vec::from_iter(parts);
    // A cache may span NUMA nodes or the reverse, so size decides what holds what.
    parts.sort_by_key(|(level, part)| (Reverse(part.cpus.len()), *level));
    let mut document = Document { topology, text: String::new(), objects: 0 };
    document.text += "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
    document.text += "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n";
    document.nest(parts);
    document.text + "</topology>\n"
}

struct Document<'a> {
    topology: &'a Topology,
    text: String,
    objects: u32,
}

impl Document<'_> {
    /// Writes parts, given largest first, each around those that lie within it.
    fn nest(&mut self, mut parts: Vec<(Level, &Part)>) {
        // hwloc wants siblings in the order of their first processors.
        while let Some(first) = parts.iter().filter_map(|(_, part)| part.cpus.first()).min() {
            let holds_first = parts.iter().position(|(_, part)| part.cpus.contains(first));
            let (level, outer) = parts.remove(holds_first.unwrap_or(0));
            let inner =
                parts.extract_if(.., |(_, part)| part.cpus.is_subset(&outer.cpus)).collect();
            self.open(level, outer);
            self.nest(inner);
            self.text += "</object>\n";
        }
    }

    fn open(&mut self, level: Level, part: &Part) {
        let numas = self.topology.parts(Level::Numa);
        let near = self.topology.touched(Level::Numa, &part.cpus);
        let (cpus, nodes) = (mask(&part.cpus), mask(&near.iter().map(|&i| numas[i].id).collect()));
        let index = format!(r#"os_index="{}""#, part.id);
        let mut object = |kind: &str, extra: &str, end: &str| {
            self.objects += 1;
            let _ = writeln!(
                self.text,
                r#"<object type="{kind}" {extra} cpuset="{cpus}" complete_cpuset="{cpus}" nodeset="{nodes}" complete_nodeset="{nodes}" gp_index="{}"{end}>"#,
                self.objects
            );
        };
        match level {
            Level::Node => {
                let allowed =
                    format!(r#"{index} allowed_cpuset="{cpus}" allowed_nodeset="{nodes}""#);
                object("Machine", &allowed, "");
            }
            Level::Package => object("Package", &index, ""),
            Level::Numa => {
                object("Group", r#"kind="1001" subkind="0""#, "");
                object("NUMANode", &index, "/");
            }
            Level::L3 => object("L3Cache", r#"depth="3" cache_type="0""#, ""),
            Level::Core => object("Core", &index, ""),
            Level::Thread => object("PU", &index, ""),
        }
    }
}

/// A set as 32-bit words, the most significant first.
fn mask(members: &Cpus) -> String {
    let mut words = vec![0u32; members.last().map_or(0, |last| *last as usize / 32) + 1];
    for member in members {
        words[*member as usize / 32] |= 1 << (member % 32);
    }
    Vec::from_iter(words.iter().rev().map(|word| format!("0x{word:08x}"))).join(",")
}
