//! Which files are scripts, and which files beside a script it brings in.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::files;

/// The endings of scripts' names.
const EXTENSIONS: [&str; 20] = [
    "py", "sh", "bash", "zsh", "csh", "R", "r", "Rmd", "pl", "pm", "rb", "jl", "awk", "m", "js",
    "lua", "tcl", "jar", "gp", "sed",
];
/// Programs whose first argument that is no option is a script. A version may follow the name.
const INTERPRETERS: [&str; 19] = [
    "sh", "bash", "dash", "zsh", "csh", "tcsh", "ksh", "python", "pypy", "Rscript", "perl", "ruby",
    "julia", "awk", "gawk", "node", "lua", "tclsh", "octave",
];
/// Words by which languages bring in a module.
const IMPORT_WORDS: [&str; 8] =
    ["import", "from", "source", "use", "require", "require_relative", "include", "using"];
/// Texts by which a line adds a folder to those where modules are looked for.
const SEARCH_PATH_WORDS: [&str; 5] =
    ["sys.path", "addsitedir", "use lib", "LOAD_PATH", "package.path"];
/// A larger file is data, and is not searched for imports.
const MAX_SCRIPT_BYTES: u64 = 4 << 20;
/// The most files that one script is taken to bring in.
const MAX_MODULES: usize = 5000;

pub(super) fn has_script_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
}

pub(super) fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The pieces of `text` that could be a path or the name of a module.
pub(super) fn path_like_words(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |c: char| c.is_alphanumeric() || "_-+./".contains(c);
    text.split(move |c| !is_part(c)).filter(|word| !word.is_empty())
}

/// The files beside `script` that it brings in, and those that they do in turn.
pub(super) fn modules_of(script: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    // Interpreters look beside the file that a link leads to.
    let Ok(script) = fs::canonicalize(script) else { return found };
    let Some(top) = script.parent() else { return found };
    let mut search_path = BTreeSet::from([top.to_owned()]);
    let mut unread = vec![script.clone()];
    while found.len() < MAX_MODULES
        && let Some(file) = unread.pop()
    {
        for module in named_in(&file, &mut search_path) {
            if module != script && found.insert(module.clone()) {
                unread.push(module);
            }
        }
    }
    found
}

/// The scripts that the text of `file` names, beside it or in the folders of `search_path`. The
/// folders beside it that it adds to its language's search path are added to that.
fn named_in(file: &Path, search_path: &mut BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let bytes = files::read_at_most(file, MAX_SCRIPT_BYTES).unwrap_or_default();
    let mut found = Vec::new();
    if bytes.contains(&0) {
        return found;
    }
    let text = String::from_utf8_lossy(&bytes).replace("\\\n", " ").replace("::", "/");
    let extension = module_extension(file, &text);
    let own_folder = file.parent().unwrap_or(file);
    for line in text.lines().filter(|line| SEARCH_PATH_WORDS.iter().any(|word| line.contains(word)))
    {
        for word in path_like_words(line) {
            let folder = fs::canonicalize(own_folder.join(word.trim_start_matches('/')));
            search_path.extend(folder.into_iter().filter(|folder| folder.is_dir()));
        }
    }
    let mut folders: BTreeSet<&Path> = search_path.iter().map(PathBuf::as_path).collect();
    folders.insert(own_folder);
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let imports = path_like_words(line).any(|word| IMPORT_WORDS.contains(&word));
        for word in path_like_words(line) {
            for folder in &folders {
                // What precedes a slash is often `$(dirname "$0")`, which stands for the folder.
                let named = folder.join(word.trim_start_matches('/'));
                if has_script_extension(&named) && named.is_file() {
                    found.extend(fs::canonicalize(named));
                } else if imports && let Some(extension) = extension {
                    add_module(folder, word, extension, &mut found);
                }
            }
        }
    }
    found
}

/// The ending that a script's language adds to the name of a module, if it adds one.
fn module_extension(file: &Path, text: &str) -> Option<&'static str> {
    let shebang = text.lines().next().filter(|line| line.starts_with("#!")).unwrap_or_default();
    match file.extension().and_then(|extension| extension.to_str()).unwrap_or_default() {
        "pl" | "pm" => Some("pm"),
        "rb" => Some("rb"),
        "js" => Some("js"),
        "lua" => Some("lua"),
        _ if shebang.contains("perl") => Some("pm"),
        _ if shebang.contains("ruby") => Some("rb"),
        "py" => Some("py"),
        _ if shebang.contains("python") || !has_script_extension(file) => Some("py"),
        _ => None,
    }
}

/// Adds the file that the module `name` is, or all the files of the package that it is part of.
fn add_module(folder: &Path, name: &str, extension: &str, found: &mut Vec<PathBuf>) {
    let Some(first) = name.split(['.', '/']).find(|step| !step.is_empty()) else { return };
    let module = folder.join(first).with_extension(extension);
    if module.is_file() {
        found.push(module);
    }
    let mut packages = vec![folder.join(first)];
    // The word may just as well name a folder of data, which is not searched to its end.
    let mut entries_left = 4 * MAX_MODULES;
    while let Some(package) = packages.pop() {
        for entry in fs::read_dir(package).into_iter().flatten().flatten().take(entries_left) {
            entries_left -= 1;
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                packages.push(path);
            } else if path.extension().is_some_and(|own| own == extension) {
                found.push(path);
            }
        }
    }
}
