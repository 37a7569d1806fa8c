//! `regatta bind`: make programs name their libraries by path.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::iter::Either;
use rayon::prelude::*;
use regatta_bind::python::SearchPath;
use regatta_bind::{Binding, Cause, Check, Environment, Error, Options, Targets};
use regatta_node::terminal::say;
use regatta_record::Home;
use regatta_text::PrintableWriter;
use serde_json::json;

/// Binding mostly waits for the file system, so more threads than processors pay.
const THREADS: usize = 16;

const EXAMPLES: &str = "\
Examples:
  regatta bind --check ./lmp                 what it loads, and how many lookups fail
  regatta bind ./lmp                         end the search for one program
  regatta bind ~/spack/opt                   ... or for a whole store
  regatta bind --replace libblas.so.3=/opt/openblas/lib/libblas.so.3 ./lmp
  regatta bind --undo ./lmp
  eval \"$(regatta bind --python python3)\"    index a long PYTHONPATH";

/// Bind programs to their libraries, so that starting them searches no folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Show what the loader would do, without running or changing anything
    #[arg(long, conflicts_with_all = ["undo", "python", "editing", "dry_run"])]
    check: bool,
    /// With --check: print one program's result as JSON
    #[arg(long, requires = "check")]
    json: bool,
    /// Restore the original bytes
    #[arg(long, conflicts_with_all = ["python", "editing"])]
    undo: bool,
    /// Index the import path of the Python interpreter PATH, and print the PYTHONPATH to use
    #[arg(long, conflicts_with = "editing")]
    python: bool,
    #[command(flatten)]
    editing: Editing,
    /// Show the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Programs, libraries, or folders to go through
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[group(id = "editing")]
struct Editing {
    /// Load the library at PATH in place of NAME, if it has the symbols and versions needed
    #[arg(long, value_name = "NAME=PATH", value_parser = OsStringValueParser::new().try_map(pair))]
    replace: Vec<(OsString, PathBuf)>,
    /// Also make each library's soname its path, so that what links against it is born bound
    #[arg(long)]
    soname: bool,
    /// Leave this library to the loader: a name, its start up to a dot, or a pattern with * and ?
    #[arg(long, value_name = "NAME")]
    exclude: Vec<OsString>,
}

fn pair(text: OsString) -> Result<(OsString, PathBuf), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(name), Some(path)) if !name.is_empty() && !path.is_empty() => {
            Ok((name.into(), path.into()))
        }
        _ => Err("expected NAME=PATH, as in libblas.so.3=/opt/openblas/lib/libblas.so.3"),
    }
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    if (args.json || args.python) && (args.paths.len() > 1 || args.paths[0].is_dir()) {
        let what =
            if args.json { "--json takes one program" } else { "--python takes one interpreter" };
        say(&format!("error: {what}"));
        return Ok(ExitCode::from(2));
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(THREADS).build()?;
    let succeeded = pool.install(|| match args {
        Args { python: true, .. } => index_python(&args),
        Args { check: true, .. } => check(&args),
        Args { undo: true, .. } => Ok(undo(&args)),
        _ => bind(args),
    })?;
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints each failure, and returns whether there was none that matters. In a folder, most files
/// are not programs, and a precaution is no reason to fail an installation.
fn report(targets: &Targets, errors: &[Error]) -> bool {
    let mut clean = true;
    for error in targets.errors.iter().chain(errors) {
        let named = targets.is_named(&error.path);
        if !named && matches!(error.cause, Cause::HardLinks(_)) {
            // A conda environment has thousands, so only the summary counts them.
        } else if !named && error.cause.is_precaution() {
            say(&format!("warning: skipped {error}"));
        } else if named || !error.cause.is_irrelevant() {
            say(&format!("error: {error}"));
            clean = false;
        }
    }
    clean
}

/// Does `work` for each item in parallel, under a progress bar.
fn each<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R, Error> + Sync,
) -> (Vec<R>, Vec<Error>) {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} files");
    let bar = ProgressBar::new(items.len() as u64);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let results = items.par_iter().with_max_len(1).map(&work).inspect(|_| bar.inc(1));
    let outcome = results.partition_map(|result| result.map_or_else(Either::Right, Either::Left));
    bar.finish_and_clear();
    outcome
}

fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

fn bind(args: Args) -> Result<bool> {
    let Editing { replace, soname, exclude } = args.editing;
    let options = Options { environment: Environment::current(), exclude, replace, soname };
    let targets = Targets::find(&args.paths);
    let plan = regatta_bind::plan(&targets, &options)?;
    let (changing, settled): (Vec<_>, Vec<_>) = plan.bindings.iter().partition(|it| it.changes);
    let (done, mut errors) =
        each(&changing, |binding| Ok((*binding, binding.apply(args.dry_run)?)));
    errors.extend(plan.refused);

    let planned = || done.iter().map(|(binding, _)| *binding).chain(settled.iter().copied());
    let late_notes = done.iter().filter_map(|(_, note)| note.as_ref());
    for note in planned().flat_map(|it| &it.notes).chain(late_notes).collect::<BTreeSet<_>>() {
        say(&format!("note: {note}"));
    }
    let clean = report(&targets, &errors);
    if args.dry_run {
        done.iter().try_for_each(|(binding, _)| print_plan(binding))?;
    }
    let verb = if args.dry_run { "would bind" } else { "bound" };
    let mut summary = format!("{verb} {}", count(done.len(), "file"));
    if !settled.is_empty() {
        summary += &format!(", {} needed no change", settled.len());
    }
    let skipped =
        errors.iter().filter(|it| it.cause.is_precaution() && !targets.is_named(&it.path));
    let (linked, others): (Vec<_>, Vec<_>) =
        skipped.partition(|error| matches!(error.cause, Cause::HardLinks(_)));
    if !linked.is_empty() {
        summary += &format!(", skipped {} with hard links", linked.len());
        say(
            "note: files with hard links are left as they are; `regatta run --preload` serves them",
        );
    }
    if !others.is_empty() {
        summary += &format!(", skipped {} with a warning", others.len());
    }
    let lookups = planned().filter_map(|binding| binding.lookups);
    let (before, after) = lookups.fold((0, 0), |sum, it| (sum.0 + it.before, sum.1 + it.after));
    if before + after > 0 {
        summary += &format!("; failed lookups at start-up: {before} before, {after} after");
    }
    if clean || planned().next().is_some() {
        say(&summary);
    }
    if after < before && !args.dry_run && !soname {
        say(
            "to see the gain, run it again with --report, then: regatta report --against EARLIER_RUN",
        );
    }
    Ok(clean)
}

fn print_plan(binding: &Binding) -> io::Result<()> {
    let mut out = PrintableWriter(io::stdout().lock());
    writeln!(out, "{}", binding.path.display())?;
    if let Some(soname) = binding.soname() {
        writeln!(out, "  soname => {}", soname.display())?;
    }
    for (name, path) in binding.pins() {
        writeln!(out, "  {} => {}", name.display(), path.display())?;
    }
    for folder in binding.dropped() {
        writeln!(out, "  no longer searched: {}", folder.display())?;
    }
    Ok(())
}

fn undo(args: &Args) -> bool {
    let targets = Targets::find(&args.paths);
    let (results, errors) = each(&targets.files, |target| {
        Ok((target, regatta_bind::undo(&target.path, args.dry_run)?))
    });
    for (target, _) in results.iter().filter(|(target, was_bound)| target.named && !was_bound) {
        say(&format!("note: {} is not bound", target.path.display()));
    }
    let clean = report(&targets, &errors);
    let restored = results.iter().filter(|(_, was_bound)| *was_bound).count();
    let verb = if args.dry_run { "would restore" } else { "restored" };
    say(&format!("{verb} {}", count(restored, "file")));
    clean
}

fn check(args: &Args) -> Result<bool> {
    let targets = Targets::find(&args.paths);
    let environment = Environment::current();
    let (checks, errors) = each(&targets.files, |target| {
        Ok((target, regatta_bind::check(&target.path, &environment)?))
    });
    let mut clean = report(&targets, &errors);
    let mut out = io::BufWriter::new(io::stdout().lock());
    for (target, check) in checks.iter().filter(|(target, it)| target.named || it.loader.is_some())
    {
        if args.json {
            writeln!(out, "{:#}", to_json(check))?;
        } else {
            let mut out = PrintableWriter(&mut out);
            writeln!(out, "{}", target.path.display())?;
            print_tree(&mut out, check, None, "")?;
            print_verdict(&mut out, check)?;
        }
        clean &= check.missing().next().is_none();
    }
    out.flush()?;
    Ok(clean)
}

fn to_json(check: &Check) -> serde_json::Value {
    let libraries = check.libraries.iter().map(|library| {
        json!({
            "name": library.name.to_string_lossy(),
            "path": library.path.as_ref().map(|path| path.to_string_lossy()),
            "reason": library.reason,
            "failed_lookups": library.failed_lookups,
        })
    });
    json!({
        "libraries": libraries.collect::<Vec<_>>(),
        "failed_lookups": check.failed_lookups,
        "bound": check.bound,
        "stale": check.stale,
    })
}

fn print_tree(
    out: &mut impl Write,
    check: &Check,
    parent: Option<usize>,
    indent: &str,
) -> io::Result<()> {
    let libraries = check.libraries.iter().enumerate();
    let mut children = libraries.filter(|(_, library)| library.parent == parent).peekable();
    while let Some((index, library)) = children.next() {
        let (branch, stem) =
            if children.peek().is_some() { ("├─", "│  ") } else { ("└─", "   ") };
        let path = library.path.as_ref().map_or("not found".into(), |path| path.to_string_lossy());
        let failed = match library.failed_lookups {
            0 => String::new(),
            failed => format!(", {}", count(failed, "failed lookup")),
        };
        let name = library.name.display();
        let reason = &library.reason;
        writeln!(out, "{indent}{branch} {name} => {path} ({reason}{failed})")?;
        print_tree(out, check, Some(index), &format!("{indent}{stem}"))?;
    }
    Ok(())
}

fn print_verdict(out: &mut impl Write, check: &Check) -> io::Result<()> {
    let Some(loader) = &check.loader else { return writeln!(out, "statically linked") };
    if check.loader_missing {
        writeln!(out, "its loader, {}, is not on this machine", loader.display())?;
    }
    for library in check.missing() {
        writeln!(out, "missing: {}", library.name.display())?;
    }
    for stale in &check.stale {
        writeln!(out, "stale: {stale}")?;
    }
    let state = match (check.bound, check.stale.is_empty()) {
        (true, true) => "bound",
        (true, false) => "bound, but stale: `regatta bind` refreshes it",
        (false, _) => "not bound",
    };
    let loaded = check.libraries.len() - check.missing().count();
    let failed = check.failed_lookups;
    writeln!(out, "{loaded} loaded, {}; {state}", count(failed, "failed lookup"))
}

fn index_python(args: &Args) -> Result<bool> {
    let pythonpath = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let path = SearchPath::new(&pythonpath).ask(&args.paths[0])?;
    let place = path.place(&std::path::absolute(Home::from_env().root())?.join("python"));
    let folders = count(path.folder_count(), "folder");
    if args.dry_run {
        say(&format!("would index {folders} in {}", place.display()));
        return Ok(true);
    }
    path.write_index(&place)?;
    say(&format!("indexed {folders}; the index is used wherever PYTHONPATH is set as printed"));
    let value = path.pythonpath(&place);
    let quoted = shlex::bytes::try_quote(value.as_bytes())?;
    io::stdout().write_all(&[b"export PYTHONPATH=", &*quoted, b"\n"].concat())?;
    Ok(true)
}
