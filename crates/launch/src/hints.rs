//! Settings that spare Open MPI's ranks the search for hardware that is not there, and keep its
//! files where we remove them. None replaces a setting of the user or the site.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, FileHeader64};
use object::read::elf::{Dyn, FileHeader};
use object::{NativeEndian, ReadCache};

pub(crate) use regatta_node::Environment;

/// For each framework, the components that serve only fabrics.
const FABRIC_COMPONENTS: [(&str, &str); 3] =
    [("pml", "cm,ucx"), ("mtl", "ofi,psm,psm2,portals4"), ("btl", "ofi,openib,uct,usnic")];
/// A setting that begins so shows that someone wants those components, even without the hardware.
const FABRIC_SETTINGS: [&str; 7] =
    ["pml_ucx", "pml_cm", "mtl_", "opal_common_ucx", "opal_common_ofi", "btl_ofi", "btl_uct"];

/// Open MPI's parameters as the user and the site have set them.
pub(crate) struct Settings {
    user: BTreeMap<String, String>,
    /// We cannot always tell which installation a program will load, so this holds the files of all
    /// that it might.
    site: Vec<(String, String)>,
}

impl Settings {
    pub(crate) fn find(env: &Environment, program: &Path) -> Self {
        let var = |name: &str| env.get(OsStr::new(name)).map(PathBuf::from);
        let list = |name: &str| {
            var(name).map(|list| Vec::from_iter(std::env::split_paths(&list))).unwrap_or_default()
        };
        let mut user_files =
            Vec::from_iter(var("HOME").map(|home| home.join(".openmpi/mca-params.conf")));
        for name in ["mca_base_param_files", "mca_param_files", "mca_base_envar_file_prefix"] {
            let files = var(&format!("OMPI_MCA_{name}")).unwrap_or_default();
            user_files.extend(files.to_string_lossy().split([':', ',']).map(PathBuf::from));
        }
        let mut user = BTreeMap::from_iter(user_files.iter().flat_map(|file| parameters(file)));
        user.extend(env.iter().filter_map(|(name, value)| {
            Some((
                name.to_str()?.strip_prefix("OMPI_MCA_")?.to_owned(),
                value.to_string_lossy().into_owned(),
            ))
        }));

        let program = fs::canonicalize(program).unwrap_or_else(|_| program.to_owned());
        let dirs =
            [list("PATH"), list("LD_LIBRARY_PATH"), library_dirs(&program).unwrap_or_default()]
                .concat();
        let prefixes =
            dirs.iter().map(PathBuf::as_path).chain(program.parent()).filter_map(Path::parent);
        let mut etc = BTreeSet::from_iter(prefixes.map(|prefix| prefix.join("etc")));
        etc.extend(
            ["/etc/openmpi", "/etc/openmpi-x86_64", "/etc/openmpi-aarch64", "/etc"]
                .map(PathBuf::from),
        );
        etc.extend(
            var("OPAL_SYSCONFDIR")
                .into_iter()
                .chain(var("OPAL_PREFIX").map(|prefix| prefix.join("etc"))),
        );
        let site =
            etc.iter().flat_map(|dir| parameters(&dir.join("openmpi-mca-params.conf"))).collect();
        Self { user, site }
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.user.contains_key(name) || self.site.iter().any(|(set, _)| set == name)
    }

    /// Sets a parameter that nobody has set.
    pub(crate) fn suggest(&self, env: &mut Environment, name: &str, value: impl Into<OsString>) {
        if !self.is_set(name) {
            env.insert(format!("OMPI_MCA_{name}").into(), value.into());
        }
    }

    /// Excludes the components that could only lose. It is for nodes with no fabric and no GPU.
    pub(crate) fn spare_probing(&self, env: &mut Environment) {
        env.entry("HWLOC_PLUGINS_PATH".into()).or_default();
        let chosen = |(name, value): (&String, &String)| {
            let selects = FABRIC_COMPONENTS
                .iter()
                .find(|pair| pair.0 == name)
                .filter(|_| !value.starts_with('^'));
            selects.is_some_and(|(_, fabric)| {
                value.split(',').any(|one| fabric.split(',').any(|of| of == one))
            }) || FABRIC_SETTINGS.iter().any(|prefix| name.starts_with(prefix))
        };
        if self.user.iter().chain(self.site.iter().map(|(name, value)| (name, value))).any(chosen) {
            return;
        }
        if !env.keys().any(|name| name.as_bytes().starts_with(b"UCX_")) {
            env.insert("UCX_MEM_MMAP_HOOK_MODE".into(), "none".into());
        }
        for (framework, fabric) in FABRIC_COMPONENTS {
            // A variable outranks a file, so it must repeat all that the site excludes.
            let site = self.site.iter().filter(|(name, _)| name == framework);
            let excluded: Option<Vec<_>> = site.map(|(_, value)| value.strip_prefix('^')).collect();
            if let Some(lists) = excluded.filter(|_| !self.user.contains_key(framework)) {
                let all = BTreeSet::from_iter(
                    lists
                        .into_iter()
                        .chain([fabric])
                        .flat_map(|list| list.split(',').map(str::trim)),
                );
                env.insert(
                    format!("OMPI_MCA_{framework}").into(),
                    format!("^{}", Vec::from_iter(all).join(",")).into(),
                );
            }
        }
    }
}

/// The lines of `name = value`, and the `--mca name value` of tuning files.
fn parameters(file: &Path) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    let mut parameters = Vec::new();
    for line in
        text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next())
    {
        let words = Vec::from_iter(line.split_whitespace());
        let flags = words
            .windows(3)
            .filter(|words| words[0].ends_with("-mca"))
            .map(|words| (words[1], words[2]));
        let pairs = flags.chain(line.split_once('='));
        parameters.extend(pairs.map(|(name, value)| {
            (name.trim().to_owned(), value.trim().trim_matches('"').to_owned())
        }));
    }
    parameters
}

/// The folders that a program names for its libraries.
fn library_dirs(program: &Path) -> Option<Vec<PathBuf>> {
    let data = &ReadCache::new(File::open(program).ok()?);
    let sections =
        FileHeader64::<NativeEndian>::parse(data).ok()?.sections(NativeEndian, data).ok()?;
    let (entries, names) = sections.dynamic(NativeEndian, data).ok()??;
    let names = sections.strings(NativeEndian, data, names).ok()?;
    let origin = program.parent()?.to_string_lossy();
    let mut dirs = Vec::new();
    for entry in entries {
        let text = || {
            Some(
                String::from_utf8_lossy(entry.string(NativeEndian, names).ok()?)
                    .replace("${ORIGIN}", "$ORIGIN")
                    .replace("$ORIGIN", &origin),
            )
        };
        match entry.tag(NativeEndian) {
            DT_RPATH | DT_RUNPATH => dirs.extend(std::env::split_paths(&text()?)),
            DT_NEEDED => dirs.extend(Path::new(&text()?).parent().map(Path::to_owned)),
            _ => {}
        }
    }
    Some(dirs)
}
