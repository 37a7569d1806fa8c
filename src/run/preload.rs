//! What `--preload` and `--preload-files` send to the nodes.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use regatta_bind::{Environment, portable_copy};
use regatta_launch::{Cargo, JobSpec, find_program};

use super::Args;

/// The files to send. Copies that had to be edited are written to `scratch`.
pub(super) fn cargo(args: &Args, spec: &mut JobSpec, scratch: &Path) -> anyhow::Result<Vec<Cargo>> {
    let mut cargo: Vec<Cargo> = Vec::new();
    for source in &args.preload_files {
        let name =
            source.file_name().with_context(|| format!("{} is not a file", source.display()))?;
        ensure!(
            cargo.iter().all(|other| other.name != name),
            "two files to preload are named {}",
            name.display()
        );
        cargo.push(Cargo { source: source.clone(), name: name.to_owned(), program_of: None });
    }
    for (index, app) in spec.apps.iter().enumerate().filter(|_| args.preload) {
        // A program that is not here is reported when its ranks start.
        let Some(program) = find_program(&app.argv[0], Path::new(&app.cwd)) else { continue };
        let folder = PathBuf::from(format!(".program{index}"));
        let environment = Environment::from_vars(&[&spec.env[..], &app.env].concat());
        let copy =
            portable_copy(&program, &scratch.join(&folder), &environment).context("preloading")?;
        let files = [(copy.program, Some(index))]
            .into_iter()
            .chain(copy.libraries.into_iter().map(|path| (path, None)));
        cargo.extend(files.map(|(path, program_of)| {
            let name = folder.join(path);
            Cargo { source: scratch.join(&name), name: name.into(), program_of }
        }));
        spec.preloaded_links.extend(
            copy.links.into_iter().map(|(name, target)| (folder.join(name).into(), target.into())),
        );
    }
    Ok(cargo)
}
