//! Which files are read, and in what order.

use std::path::{Path, PathBuf};

use regatta_swift::{Diagnostic, SourceId, Sources, decode};

use super::tree::{Tree, Value, path};
use super::{Config, hocon, legacy, reader};

/// What the command line says about the configuration.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// `-config`: read instead of `./swift.conf`.
    pub file: Option<PathBuf>,
    /// `-configpath`: read instead of all the usual files.
    pub search_path: Option<Vec<PathBuf>>,
    /// Top-level keys and their values, which override every file. `-sites` is the key `sites`.
    pub overrides: Vec<(String, String)>,
}

/// A configuration and any warnings, or the errors.
type Loaded = Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>>;

/// Reads a file that a person wrote.
pub(crate) fn read_text(path: &Path) -> std::io::Result<String> {
    crate::files::read_at_most(path, Sources::MAX_BYTES).map(|bytes| decode(&bytes))
}

pub(super) fn add_file(sources: &mut Sources, path: &Path) -> Result<SourceId, Box<Diagnostic>> {
    let text = read_text(path)
        .map_err(|cause| Diagnostic::new(format!("cannot read {}: {cause}", path.display())))?;
    Ok(sources.add(path.display().to_string(), text))
}

/// Reads the configuration that applies in the current directory.
pub fn load(request: &Request, sources: &mut Sources) -> Loaded {
    let mut tree = Tree::default();
    let is_legacy = gather(request, sources, &mut tree).map_err(|error| vec![*error])?;
    reader::read(tree, is_legacy)
}

/// Reads one file's text and nothing else. `name` tells its form: `*.xml`, `*.properties`, `tc*`,
/// or `swift.conf`'s.
pub fn from_text(name: &str, text: &str, sources: &mut Sources) -> Loaded {
    let (source, mut tree) = (sources.add(name, decode(text.as_bytes())), Tree::default());
    let select = |tree: &mut Tree, names| tree.set(path(&["sites"]), Value::List(names), None);
    let read = match name {
        _ if name.ends_with(".xml") => {
            legacy::read_sites(sources, source, &mut tree).map(|names| select(&mut tree, names))
        }
        _ if name.starts_with("tc") => {
            legacy::read_catalogue(sources, source, &mut tree).map(|names| select(&mut tree, names))
        }
        _ if name.ends_with(".properties") => legacy::read_properties(sources, source, &mut tree),
        _ => hocon::read(sources, source, &mut tree),
    };
    read.map_err(|error| vec![*error])?;
    reader::read(tree, !name.ends_with(".conf"))
}

fn usual_files(request: &Request) -> Vec<PathBuf> {
    let own = |name: &str| std::env::home_dir().map(|home| home.join(".swift").join(name));
    let site = std::env::var_os("SWIFT_SITE_CONF").map(PathBuf::from);
    let here = |name: &str| request.file.is_none().then(|| PathBuf::from(name));
    let usual = [
        site,
        own("swift.properties"),
        own("swift.conf"),
        here("swift.properties"),
        here("swift.conf"),
    ];
    usual.into_iter().flatten().filter(|path| path.exists()).collect()
}

/// Fills the tree, and says whether the old forms were used.
fn gather(
    request: &Request,
    sources: &mut Sources,
    tree: &mut Tree,
) -> Result<bool, Box<Diagnostic>> {
    let (mut has_properties, mut has_conf) = (false, false);
    for file in request
        .search_path
        .clone()
        .unwrap_or_else(|| usual_files(request))
        .iter()
        .chain(&request.file)
    {
        let source = add_file(sources, file)?;
        let extension = file.extension().unwrap_or_default();
        if extension == "properties"
            || (extension != "conf" && legacy::is_properties(sources.text(source)))
        {
            has_properties = true;
            legacy::read_properties(sources, source, tree)?;
        } else {
            has_conf = true;
            hocon::read(sources, source, tree)?;
        }
    }
    let apply_overrides = |tree: &mut Tree| {
        request.overrides.iter().for_each(|(key, value)| tree.set_text(&[key], value, None))
    };
    apply_overrides(tree);
    let named = |key: &str, usual: &str| match tree.get(&path(&[key])).map(|entry| &entry.value) {
        Some(Value::Text(name)) if !name.starts_with("${swift.home}") => Some(PathBuf::from(name)),
        _ => Some(PathBuf::from(usual)).filter(|path| !has_conf && path.exists()),
    };
    let (sites_file, catalogue) = (named("sitesFile", "sites.xml"), named("tcFile", "tc.data"));
    let mut names = Vec::new();
    if let Some(file) = &sites_file {
        let source = add_file(sources, file)?;
        names = legacy::read_sites(sources, source, tree)?;
    }
    if let Some(file) = &catalogue {
        let source = add_file(sources, file)?;
        let listed = legacy::read_catalogue(sources, source, tree)?;
        // A catalogue alone describes this machine, whatever other sites it mentions.
        if sites_file.is_none() {
            names = listed.into_iter().filter(|name| name.starts_with("local")).collect();
        }
        tree.set_text(&["tcFile"], file.display().to_string(), None);
    }
    if !names.is_empty()
        && (has_conf && !request.overrides.iter().any(|(key, _)| key == "sites")
            || tree.get(&path(&["sites"])).is_none())
    {
        tree.set(path(&["sites"]), Value::List(names), None);
    }
    Ok(sites_file.is_some() || catalogue.is_some() || (has_properties && !has_conf))
}
