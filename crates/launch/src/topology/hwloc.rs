//! A node's topology as hwloc's XML, which saves each rank from discovering it again.
//!
//! Besides the processors it has the caches, the memory, and the PCI tree down to each network
//! adapter and GPU, by which an MPI library gives a rank the adapter nearest to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::cpus::{Cpus, read_list};
use super::devices::{attribute, entries};
use super::parts::{Level, Part, Topology};

/// hwloc's numbers for a network interface and for an adapter that the verbs library drives.
const NETWORK_DEVICE: u32 = 2;
const VERBS_DEVICE: u32 = 3;
/// The PCI classes that are listed: network, InfiniBand, display, and accelerators.
const LISTED_CLASSES: [&str; 5] = ["0x02", "0x0c06", "0x03", "0x0b40", "0x12"];

/// The document for a node. It reads what [`Topology`] does not hold.
pub(crate) fn xml(topology: &Topology) -> String {
    let mut parts = Vec::new();
    for level in Level::ALL {
        parts.extend(topology.parts(level).iter().map(|part| (level, part)));
    }
    // A cache may span NUMA nodes or the reverse, so size decides what holds what.
    parts.sort_by_key(|(level, part)| (Reverse(part.cpus.len()), *level));
    let mut document = Document {
        topology,
        caches: read_caches(topology),
        buses: read_buses(&topology.root),
        text: String::new(),
        objects: 0,
    };
    document.text += "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
    document.text += "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n";
    document.write_nested(parts);
    document.write_distances();
    document.text + "</topology>\n"
}

/// A data cache. Those of the first core stand for all.
struct Cache {
    depth: u32,
    /// Its size and kind, as XML attributes.
    attributes: String,
    /// Whether it serves one core alone.
    is_private: bool,
}

fn read_caches(topology: &Topology) -> Vec<Cache> {
    let Some(first) = topology.allowed().first() else { return Vec::new() };
    let cpu = topology.root.join(format!("sys/devices/system/cpu/cpu{first}"));
    let core = read_list(&cpu.join("topology/thread_siblings_list"));
    let cache = |folder: &PathBuf| {
        let kind = match attribute(folder, "type")?.as_str() {
            "Unified" => 0,
            "Data" => 1,
            _ => return None,
        };
        let depth = attribute(folder, "level")?.parse().ok()?;
        let size = attribute(folder, "size")?.strip_suffix('K')?.parse::<u64>().ok()? << 10;
        let line: u32 = attribute(folder, "coherency_line_size")?.parse().ok()?;
        let attributes = format!(
            r#"cache_size="{size}" depth="{depth}" cache_linesize="{line}" cache_type="{kind}""#
        );
        let is_private = read_list(&folder.join("shared_cpu_list")) == core;
        Some(Cache { depth, attributes, is_private })
    };
    let mut caches: Vec<_> = entries(&cpu.join("cache")).iter().filter_map(cache).collect();
    caches.sort_by_key(|cache| Reverse(cache.depth));
    caches
}

/// A PCI device, or a bridge with what lies behind it.
#[derive(Default)]
struct PciObject {
    folder: PathBuf,
    /// By their bus addresses.
    children: BTreeMap<String, PciObject>,
}

/// A host bridge, and the NUMA node that it is attached to.
struct Bus {
    bridge: PciObject,
    numa: Option<u32>,
}

fn is_bus_address(name: &str) -> bool {
    name.len() == "0000:00:00.0".len() && name.as_bytes()[4] == b':'
}

fn read_buses(root: &Path) -> Vec<Bus> {
    let is_listed = |device: &PathBuf| {
        let class = attribute(device, "class").unwrap_or_default();
        LISTED_CLASSES.iter().any(|listed| class.starts_with(listed))
    };
    let mut buses = BTreeMap::new();
    for device in entries(&root.join("sys/bus/pci/devices")).into_iter().filter(is_listed) {
        // The folders above a device's own are those of its bridges.
        let Ok(device) = device.canonicalize() else { continue };
        let name = |folder: &Path| folder.file_name().unwrap_or_default().display().to_string();
        let chain: Vec<_> = device.ancestors().take_while(|it| is_bus_address(&name(it))).collect();
        let Some(top) = chain.last() else { continue };
        let numa = attribute(&device, "numa_node").and_then(|numa| numa.parse().ok());
        let domain_and_bus = name(top)[.."0000:00".len()].to_owned();
        let bus = buses.entry(domain_and_bus).or_insert(Bus { bridge: PciObject::default(), numa });
        let mut object = &mut bus.bridge;
        for folder in chain.into_iter().rev() {
            object = object.children.entry(name(folder)).or_default();
            object.folder = folder.into();
        }
    }
    buses.into_values().collect()
}

impl PciObject {
    /// The domain and the range of buses behind a bridge, as `0000:[3b-3d]`.
    fn bus_range(&self) -> String {
        let mut last = self;
        let mut last_bus = "00";
        while let Some((address, child)) = last.children.last_key_value() {
            last_bus = &address[5..7];
            last = child;
        }
        let first = self.children.keys().next().map_or("0000:00", |address| &address[..7]);
        format!("{}:[{}-{last_bus}]", &first[..4], &first[5..])
    }

    /// Its class and its makers' numbers, in hwloc's notation.
    fn pci_type(&self) -> String {
        let number = |name| {
            let text = attribute(&self.folder, name).unwrap_or_default();
            u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or(0)
        };
        format!(
            "{:04x} [{:04x}:{:04x}] [{:04x}:{:04x}] {:02x}",
            number("class") >> 8,
            number("vendor"),
            number("device"),
            number("subsystem_vendor"),
            number("subsystem_device"),
            number("revision"),
        )
    }
}

/// The XML so far, and what is still to go into it.
struct Document<'a> {
    topology: &'a Topology,
    caches: Vec<Cache>,
    /// The host bridges that have not been written yet.
    buses: Vec<Bus>,
    text: String,
    /// How many objects it has, which numbers the next.
    objects: u32,
}

impl Document<'_> {
    fn open(&mut self, kind: &str, attributes: &str) {
        self.objects += 1;
        self.text +=
            &format!("<object type=\"{kind}\" {attributes} gp_index=\"{}\">\n", self.objects);
    }

    fn close(&mut self) {
        self.text += "</object>\n";
    }

    /// Writes parts, given largest first, each around those that lie within it.
    fn write_nested(&mut self, mut parts: Vec<(Level, &Part)>) {
        // hwloc wants siblings in the order of their first processors.
        while let Some(first) = parts.iter().filter_map(|(_, part)| part.cpus.first()).min() {
            let holds_first = parts.iter().position(|(_, part)| part.cpus.contains(first));
            let (level, outer) = parts.remove(holds_first.unwrap_or(0));
            let inner =
                parts.extract_if(.., |(_, part)| part.cpus.is_subset(&outer.cpus)).collect();
            let opened = self.open_part(level, outer);
            self.write_nested(inner);
            let is_attached_here = |bus: &mut Bus| {
                level == Level::Node || (level == Level::Numa && bus.numa == Some(outer.id))
            };
            for bus in self.buses.extract_if(.., is_attached_here).collect::<Vec<_>>() {
                self.write_host_bridge(&bus.bridge);
            }
            for _ in 0..opened {
                self.close();
            }
        }
    }

    /// Opens the objects that stand for a part, and returns their number.
    fn open_part(&mut self, level: Level, part: &Part) -> usize {
        let numas = self.topology.parts(Level::Numa);
        let near = self.topology.touched(Level::Numa, &part.cpus);
        let cpus = mask(&part.cpus);
        let nodes = mask(&near.iter().map(|&position| numas[position].id).collect());
        let sets = format!(
            r#"cpuset="{cpus}" complete_cpuset="{cpus}" nodeset="{nodes}" complete_nodeset="{nodes}""#
        );
        let numbered = format!(r#"os_index="{}" {sets}"#, part.id);
        let mut objects = Vec::new();
        match level {
            Level::Node => {
                let allowed = format!(r#"allowed_cpuset="{cpus}" allowed_nodeset="{nodes}""#);
                objects.push(("Machine".to_owned(), format!("{numbered} {allowed}")));
            }
            Level::Package => objects.push(("Package".into(), numbered.clone())),
            Level::Numa => {
                objects.push(("Group".into(), format!(r#"{sets} kind="1001" subkind="0""#)))
            }
            Level::L3 => {
                let cache = self.caches.iter().find(|cache| cache.depth == 3);
                let size = cache.map_or(r#"depth="3" cache_type="0""#, |cache| &cache.attributes);
                objects.push(("L3Cache".into(), format!("{sets} {size}")));
            }
            Level::Core => {
                for cache in self.caches.iter().filter(|cache| cache.is_private && cache.depth < 3)
                {
                    let kind = format!("L{}Cache", cache.depth);
                    objects.push((kind, format!("{sets} {}", cache.attributes)));
                }
                objects.push(("Core".into(), numbered.clone()));
            }
            Level::Thread => objects.push(("PU".into(), numbered.clone())),
        }
        for (kind, attributes) in &objects {
            self.open(kind, attributes);
        }
        if level == Level::Numa {
            let bytes = self.numa_memory_bytes(part.id).unwrap_or(0);
            self.open("NUMANode", &format!(r#"{numbered} local_memory="{bytes}""#));
            self.close();
        }
        objects.len()
    }

    fn numa_folder(&self, numa: u32) -> PathBuf {
        self.topology.root.join(format!("sys/devices/system/node/node{numa}"))
    }

    fn numa_memory_bytes(&self, numa: u32) -> Option<u64> {
        let text = attribute(&self.numa_folder(numa), "meminfo")?;
        let kibibytes = text.split_once("MemTotal:")?.1.split_whitespace().next()?;
        Some(kibibytes.parse::<u64>().ok()? << 10)
    }

    fn write_host_bridge(&mut self, bridge: &PciObject) {
        let range = bridge.bus_range();
        self.open("Bridge", &format!(r#"bridge_type="0-1" depth="0" bridge_pci="{range}""#));
        self.write_behind(bridge, 1);
        self.close();
    }

    fn write_behind(&mut self, bridge: &PciObject, depth: u32) {
        for (address, child) in &bridge.children {
            let identity = format!(r#"pci_busid="{address}" pci_type="{}""#, child.pci_type());
            if child.children.is_empty() {
                self.open("PCIDev", &identity);
                self.write_interfaces(&child.folder);
            } else {
                let range = child.bus_range();
                let bridging = format!(r#"bridge_type="1-1" depth="{depth}" bridge_pci="{range}""#);
                self.open("Bridge", &format!("{bridging} {identity}"));
                self.write_behind(child, depth + 1);
            }
            self.close();
        }
    }

    /// Writes the names by which software knows a PCI device, and its addresses.
    fn write_interfaces(&mut self, device: &Path) {
        let verbs_addresses = [("NodeGUID", "node_guid"), ("SysImageGUID", "sys_image_guid")];
        for (class, kind, addresses) in [
            ("net", NETWORK_DEVICE, &[("Address", "address")][..]),
            ("infiniband", VERBS_DEVICE, &verbs_addresses),
        ] {
            for interface in entries(&device.join(class)) {
                let name = escape(&interface.file_name().unwrap_or_default().to_string_lossy());
                self.open("OSDev", &format!(r#"name="{name}" osdev_type="{kind}""#));
                for (key, file) in addresses {
                    let value = escape(&attribute(&interface, file).unwrap_or_default());
                    self.text += &format!("<info name=\"{key}\" value=\"{value}\"/>\n");
                }
                self.close();
            }
        }
    }

    /// Writes how far each NUMA node is from each other, if there are several and the kernel says.
    fn write_distances(&mut self) {
        let numas: Vec<u32> = self.topology.parts(Level::Numa).iter().map(|part| part.id).collect();
        if numas.len() < 2 {
            return;
        }
        let Some(distances) = self.distances(&numas) else { return };
        let count = numas.len();
        self.text += &format!(
            "<distances2 type=\"NUMANode\" nbobjs=\"{count}\" kind=\"5\" indexing=\"os\">\n"
        );
        for (tag, numbers) in [("indexes", numas), ("u64values", distances)] {
            let text: String = numbers.iter().map(|number| format!("{number} ")).collect();
            self.text += &format!("<{tag} length=\"{}\">{text}</{tag}>\n", text.len());
        }
        self.text += "</distances2>\n";
    }

    /// The matrix of distances, row by row.
    fn distances(&self, numas: &[u32]) -> Option<Vec<u32>> {
        let online = read_list(&self.topology.root.join("sys/devices/system/node/online"))?;
        let mut matrix = Vec::new();
        for &from in numas {
            let row = attribute(&self.numa_folder(from), "distance")?;
            let row: BTreeMap<_, _> = online.iter().zip(row.split_whitespace()).collect();
            for to in numas {
                matrix.push(row.get(to)?.parse().ok()?);
            }
        }
        Some(matrix)
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A set as 32-bit words, the most significant first.
fn mask(members: &Cpus) -> String {
    let mut words = vec![0u32; members.last().map_or(0, |last| *last as usize / 32) + 1];
    for member in members {
        words[*member as usize / 32] |= 1 << (member % 32);
    }
    Vec::from_iter(words.iter().rev().map(|word| format!("0x{word:08x}"))).join(",")
}
