//! Whether a replacement offers what the library it replaces was needed for.

use std::ffi::OsStr;
use std::path::Path;

use crate::atomic::Opened;
use crate::elf::Elf;
use crate::elf::symbols::{Import, Symbols};
use crate::error::{Cause, Result};
use crate::loader::{Load, Node};
use crate::object::short;

/// How many missing symbols an error lists.
const SHOWN: usize = 8;

fn symbols(node: &Node) -> Result<Symbols> {
    let Some(path) = node.path.as_deref().filter(|path| !node.is_missing() && path.exists()) else {
        return Ok(Symbols::default());
    };
    let read = || Symbols::read(&Elf::parse(Opened::new(path)?.image())?);
    read().map_err(|cause| Cause::Replacement(cause.at(path).to_string()))
}

/// Compares the process `after` the replacement of `name` by `path` with the one `before`.
pub(super) fn check(name: &OsStr, path: &Path, before: &Load, after: &Load) -> Result<()> {
    let refuse = |why: String| {
        let path = path.display();
        let name = name.display();
        Err(Cause::Replacement(format!("{path} cannot replace {name}: {why}")))
    };
    let Some((index, new)) = after.libraries().find(|(_, node)| node.short_name() == name) else {
        return Ok(());
    };
    if let Some(problem) = &new.problem {
        return refuse(problem.to_string());
    }
    if new.path.as_deref() != Some(path) {
        return refuse("it is built for another architecture".into());
    }
    let now: Vec<Symbols> = after.nodes.iter().map(symbols).collect::<Result<_>>()?;
    let was: Vec<Symbols> = before.nodes.iter().map(symbols).collect::<Result<_>>()?;
    let was_whole = !before.nodes.iter().any(Node::is_missing);
    let is_program = after.nodes[0].object.as_ref().is_some_and(|object| object.is_program);
    // Plugins leave symbols for their host to supply, so only what used to be supplied counts.
    let must_resolve = |user: usize, import: &Import| {
        let direct = user == index || after.nodes[user].needs.contains(&index);
        was.iter().any(|symbols| symbols.offers(import))
            || (is_program && (user == index || (direct && !was_whole)))
    };
    for (user, (node, needs)) in after.nodes.iter().zip(&now).enumerate() {
        let versions = (needs.needed_versions.iter())
            .filter(|(file, _)| short(file.as_ref()) == name)
            .filter(|(_, version)| !now[index].defined_versions.contains(version))
            .map(|(_, version)| format!("version {version}"));
        let imports = (needs.imports.iter())
            .filter(|import| !now.iter().any(|symbols| symbols.offers(import)))
            .filter(|import| must_resolve(user, import))
            .map(|import| match &import.version {
                Some(version) => format!("{}@{version}", import.name),
                None => import.name.clone(),
            });
        let mut lacking: Vec<String> = versions.chain(imports).collect();
        if lacking.len() > SHOWN {
            let more = lacking.drain(SHOWN..).count();
            lacking.push(format!("and {more} more"));
        }
        if !lacking.is_empty() {
            let user = node.short_name().display();
            return refuse(format!("{user} would then lack {}", lacking.join(", ")));
        }
    }
    Ok(())
}
