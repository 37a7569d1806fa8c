//! `run --bind`: spares one run the search for libraries and modules, and changes no file for it.

use std::path::Path;

use regatta_bind::python::SearchPath;
use regatta_bind::{Environment, bound_copy};
use regatta_node::{Observer, Setup, Workload};

/// With fewer folders on `PYTHONPATH`, reading an index costs what it saves.
const WORTH_AN_INDEX: usize = 8;

pub(super) struct Binder;

impl Observer for Binder {
    fn prepare(&mut self, job: &Workload<'_>) -> Setup {
        let mut setup = Setup::default();
        let is_indexed = index_python(job, &mut setup);
        let environment = Environment::from_vars(job.env);
        for (position, program) in job.programs.iter().enumerate() {
            let scratch = job.dir.join(format!("bound{position}"));
            if let Err(cause) = bind(program, &scratch, &environment, &mut setup)
                && !is_indexed
            {
                setup.warnings.push(format!("--bind saves nothing: {cause}"));
            }
        }
        setup
    }

    fn finish(self: Box<Self>) -> serde_json::Value {
        serde_json::Value::Null
    }
}

/// Puts a bound copy in the place of `program`, or says why there is none.
fn bind(
    program: &Path,
    scratch: &Path,
    env: &Environment,
    setup: &mut Setup,
) -> anyhow::Result<()> {
    let (name, parent) = (program.display(), scratch.parent().unwrap_or(scratch));
    anyhow::ensure!(
        regatta_host::allows_execution(parent)?,
        "programs cannot run from {}; set TMPDIR to another folder",
        parent.display()
    );
    let copy = bound_copy(program, scratch, env)?;
    let (left, why) = (copy.lookups.after, copy.notes.join("; "));
    let Some(path) = copy.path else {
        anyhow::ensure!(left > 0, "{name} already finds each library at once");
        anyhow::bail!("{left} failed lookups of {name} would remain: {why}");
    };
    if left > 0 {
        setup.warnings.push(format!("--bind leaves {left} failed lookups of {name}: {why}"));
    }
    setup.replace.push((program.to_owned(), path));
    Ok(())
}

/// Indexes a long `PYTHONPATH`, and says whether it did.
fn index_python(job: &Workload<'_>, setup: &mut Setup) -> bool {
    let Some((name, folders)) = job.env.iter().rfind(|(name, _)| name == "PYTHONPATH") else {
        return false;
    };
    let search = SearchPath::new(folders);
    if search.folder_count() < WORTH_AN_INDEX {
        return false;
    }
    let place = search.place(job.dir);
    let written = search.write_index(&place);
    match &written {
        Ok(()) => setup.env.push((name.clone(), search.pythonpath(&place))),
        Err(error) => setup.warnings.push(format!("PYTHONPATH was not indexed: {error}")),
    }
    written.is_ok()
}
