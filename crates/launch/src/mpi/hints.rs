//! Settings that spare ranks the search for hardware that is not there, keep their files where we
//! remove them, and avoid what cannot work on a node. None replaces a setting of the user or the site.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::path::Path;

use regatta_node::Environment;

use super::library::Linkage;
use super::parameters::Parameters;
use crate::topology::Hardware;

/// The hardware that UCX can use better than Open MPI's own transports.
const UCX_HARDWARE: Hardware = Hardware::VERBS.or(Hardware::ARIES).or(Hardware::GPU);
/// The hardware that libfabric has a provider for.
const LIBFABRIC_HARDWARE: Hardware =
    Hardware::VERBS.or(Hardware::SLINGSHOT).or(Hardware::ARIES).or(Hardware::BXI);

/// One of Open MPI's components that only wastes time on a node without the hardware for it.
struct Component {
    framework: &'static str,
    name: &'static str,
    needs_any_of: Hardware,
}

const fn component(
    framework: &'static str,
    name: &'static str,
    needs_any_of: Hardware,
) -> Component {
    Component { framework, name, needs_any_of }
}

const FRAMEWORKS: [&str; 3] = ["pml", "mtl", "btl"];
const COMPONENTS: [Component; 10] = [
    component("pml", "cm", LIBFABRIC_HARDWARE),
    component("pml", "ucx", UCX_HARDWARE),
    component("mtl", "ofi", LIBFABRIC_HARDWARE),
    component("mtl", "portals4", Hardware::BXI),
    component("mtl", "psm", Hardware::TRUE_SCALE),
    component("mtl", "psm2", Hardware::OMNI_PATH),
    component("btl", "ofi", LIBFABRIC_HARDWARE),
    component("btl", "openib", Hardware::VERBS),
    component("btl", "uct", UCX_HARDWARE),
    component("btl", "usnic", Hardware::USNIC),
];
/// A setting that begins so shows that someone wants those components, even without the hardware.
const FABRIC_SETTINGS: [&str; 7] =
    ["pml_ucx", "pml_cm", "mtl_", "opal_common_ucx", "opal_common_ofi", "btl_ofi", "btl_uct"];

/// The facts about a node that decide which MPI parameters its ranks are given.
pub(crate) struct NodeConditions<'a> {
    /// The hardware that any of the job's nodes has, unless the user wants no hints.
    pub(crate) hardware: Option<Hardware>,
    pub(crate) is_oversubscribed: bool,
    /// Whether one rank may read another's memory. See [`can_read_others_memory`].
    pub(crate) allows_single_copy: bool,
    /// The job's folder for shared-memory files, if it has one.
    pub(crate) shared_memory: Option<&'a Path>,
}

/// Whether `process_vm_readv` works between a user's processes. Containers often deny it.
pub(crate) fn can_read_others_memory() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    // MPI libraries lift the restriction of scope 1 themselves.
    let is_forbidden =
        scope.trim() == "3" || (scope.trim() == "2" && !rustix::process::geteuid().is_root());
    let mut copy = [0];
    let from = IoSlice::new(&[1]);
    let to = IoSliceMut::new(&mut copy);
    // SAFETY: both lists have the layout of an `iovec`, and name one byte of our own each.
    let copied = unsafe {
        libc::process_vm_readv(
            libc::getpid(),
            (&raw const to).cast(),
            1,
            (&raw const from).cast(),
            1,
            0,
        )
    };
    copied == 1 && !is_forbidden
}

/// Adds the settings that `program` should start with to its variables.
pub(crate) fn advise(env: &mut Environment, program: &Path, conditions: &NodeConditions<'_>) {
    let parameters = Parameters::find(env, &Linkage::of(program));
    let mut suggest = |name: &str, value: OsString| {
        if !parameters.is_set(name) {
            env.insert(format!("OMPI_MCA_{name}").into(), value);
        }
    };
    // Open MPI 4 would otherwise bind itself again, by the policy that we have obeyed already.
    suggest("orte_bound_at_launch", "1".into());
    if conditions.is_oversubscribed {
        suggest("mpi_oversubscribe", "1".into());
    }
    if let Some(folder) = conditions.shared_memory {
        suggest("osc_sm_backing_directory", folder.into());
        suggest("osc_rdma_backing_directory", folder.into());
        // Open MPI 5 has both names for one parameter.
        if !parameters.is_set("btl_sm_backing_directory") {
            suggest("btl_vader_backing_directory", folder.into());
        }
    }
    if !conditions.allows_single_copy {
        suggest("btl_vader_single_copy_mechanism", "none".into());
        suggest("smsc", "^cma".into());
        env.entry("MPIR_CVAR_CH4_CMA_ENABLE".into()).or_insert("0".into());
    }
    // MPICH 5 refuses to choose between PMI and PMIx. One built for PMIx alone takes this for PMIx.
    env.entry("MPIR_CVAR_PMI_VERSION".into()).or_insert("1".into());
    if let Some(hardware) = conditions.hardware {
        exclude_components(env, &parameters, hardware);
    }
}

/// Excludes the components whose hardware is absent.
fn exclude_components(env: &mut Environment, parameters: &Parameters, hardware: Hardware) {
    if hardware.is_empty() {
        env.entry("HWLOC_PLUGINS_PATH".into()).or_default();
    }
    let site = parameters.site.iter().map(|(name, value)| (name, value));
    if parameters.user.iter().chain(site).any(|(name, value)| asks_for_a_fabric(name, value)) {
        return;
    }
    let tunes_ucx = env.keys().any(|name| name.as_encoded_bytes().starts_with(b"UCX_"));
    if hardware.is_empty() && !tunes_ucx {
        env.insert("UCX_MEM_MMAP_HOOK_MODE".into(), "none".into());
    }
    for framework in FRAMEWORKS.into_iter().filter(|name| !parameters.user.contains_key(*name)) {
        let of_framework = COMPONENTS.iter().filter(|component| component.framework == framework);
        let useless = of_framework.filter(|component| !hardware.has_any(component.needs_any_of));
        let mut excluded: BTreeSet<&str> = useless.map(|component| component.name).collect();
        // A variable outranks a file, so it must repeat all that the site excludes. A site that
        // names the components to use is left alone.
        let of_site = parameters.site.iter().filter(|(name, _)| name == framework);
        let site_lists: Option<Vec<_>> =
            of_site.map(|(_, value)| value.strip_prefix('^')).collect();
        let Some(site_lists) = site_lists else { continue };
        if excluded.is_empty() {
            continue;
        }
        excluded.extend(site_lists.into_iter().flat_map(|list| list.split(',').map(str::trim)));
        let value = format!("^{}", Vec::from_iter(excluded).join(","));
        env.insert(format!("OMPI_MCA_{framework}").into(), value.into());
    }
}

/// Whether a parameter selects or tunes one of the components that we would exclude.
fn asks_for_a_fabric(name: &str, value: &str) -> bool {
    let is_selected = |component: &Component| {
        component.framework == name && value.split(',').any(|listed| listed == component.name)
    };
    let selects = !value.starts_with('^') && COMPONENTS.iter().any(is_selected);
    selects || FABRIC_SETTINGS.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excluded(hardware: Hardware) -> [String; 3] {
        let mut env = Environment::new();
        let parameters = Parameters { user: Default::default(), site: Vec::new() };
        exclude_components(&mut env, &parameters, hardware);
        let value = |name| env.remove(&OsString::from(format!("OMPI_MCA_{name}")));
        FRAMEWORKS.map(value).map(|value| value.unwrap_or_default().into_string().unwrap())
    }

    #[test]
    fn a_component_is_left_out_only_when_its_own_hardware_is_absent() {
        let none = ["^cm,ucx", "^ofi,portals4,psm,psm2", "^ofi,openib,uct,usnic"];
        assert_eq!(excluded(Hardware::default()), none);
        assert_eq!(excluded(Hardware::VERBS), ["", "^portals4,psm,psm2", "^usnic"]);
        assert_eq!(excluded(Hardware::VERBS.or(Hardware::OMNI_PATH))[1], "^portals4,psm");
        assert_eq!(
            excluded(Hardware::SLINGSHOT),
            ["^ucx", "^portals4,psm,psm2", "^openib,uct,usnic"]
        );
        assert_eq!(excluded(Hardware::GPU)[0], "^cm");
    }
}
