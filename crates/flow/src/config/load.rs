//! Which files are read, and in what order.

use std::path::PathBuf;

use regatta_swift::{Diagnostic, Sources, decode};

use super::script_names::ScriptNames;
use super::settings::Config;
use super::text::add_file;
use super::tree::{Tree, Value, path};
use super::{hocon, legacy, properties, reader};

/// What the command line says about the configuration.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// `-config`: read instead of `./swift.conf`.
    pub file: Option<PathBuf>,
    /// `-configpath`: read instead of all the usual files.
    pub search_path: Option<Vec<PathBuf>>,
    /// Top-level keys and their values, which override every file. `-sites` is the key `sites`.
    pub overrides: Vec<(String, String)>,
    /// What `app.NAME` can stand for. It is empty where there is no script.
    pub script: ScriptNames,
}

/// A configuration and any warnings, or the errors.
type Loaded = Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>>;

/// Reads the configuration that applies in the current directory.
pub fn load(request: &Request, sources: &mut Sources) -> Loaded {
    let mut tree = Tree::default();
    let is_legacy = gather(request, sources, &mut tree).map_err(|error| vec![*error])?;
    reader::read(tree, is_legacy, &request.script)
}

/// Reads one file's text and nothing else. `name` tells its form: `*.xml`, `*.properties`, `tc*`,
/// or `swift.conf`'s.
pub fn from_text(name: &str, text: &str, sources: &mut Sources) -> Loaded {
    let source = sources.add(name, decode(text.as_bytes()));
    let mut tree = Tree::default();
    let select = |tree: &mut Tree, names| tree.set(path(&["sites"]), Value::List(names), None);
    let read = match name {
        _ if name.ends_with(".xml") => {
            legacy::read_sites(sources, source, &mut tree).map(|names| select(&mut tree, names))
        }
        _ if name.starts_with("tc") => {
            legacy::read_catalogue(sources, source, &mut tree).map(|names| select(&mut tree, names))
        }
        _ if name.ends_with(".properties") => properties::read(sources, source, &mut tree),
        _ => hocon::read(sources, source, &mut tree),
    };
    read.map_err(|error| vec![*error])?;
    reader::read(tree, !name.ends_with(".conf"), &ScriptNames::default())
}

fn usual_files(request: &Request) -> Vec<PathBuf> {
    let own = |name: &str| std::env::home_dir().map(|home| home.join(".swift").join(name));
    let site = std::env::var_os("SWIFT_SITE_CONF").map(PathBuf::from);
    // Swift 0.95 took the name of a folder.
    let site = site.map(|path| if path.is_dir() { path.join("swift.properties") } else { path });
    let mut usual = vec![site, own("swift.properties"), own("swift.conf")];
    if request.file.is_none() {
        usual.extend([Some("swift.properties".into()), Some("swift.conf".into())]);
    }
    usual.into_iter().flatten().filter(|path| path.exists()).collect()
}

/// Fills the tree, and says whether the old forms were used.
fn gather(
    request: &Request,
    sources: &mut Sources,
    tree: &mut Tree,
) -> Result<bool, Box<Diagnostic>> {
    let mut has_properties = false;
    let mut has_conf = false;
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
            || (extension != "conf" && properties::is_properties(sources.text(source)))
        {
            has_properties = true;
            properties::read(sources, source, tree)?;
        } else {
            has_conf = true;
            hocon::read(sources, source, tree)?;
        }
    }
    for (key, value) in &request.overrides {
        tree.set_text(&[key], value, None);
    }
    let named = |key: &str, usual: &str| match tree.get(&path(&[key])).map(|entry| &entry.value) {
        Some(Value::Text(name)) if !name.starts_with("${swift.home}") => Some(PathBuf::from(name)),
        _ => Some(PathBuf::from(usual)).filter(|path| !has_conf && path.exists()),
    };
    let sites_file = named("sitesFile", "sites.xml");
    let catalogue = named("tcFile", "tc.data");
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
