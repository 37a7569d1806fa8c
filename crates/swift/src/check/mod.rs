//! From syntax trees to a [`Program`]: imports, names, types, and who writes what.

mod call;
mod checker;
mod definitions;
mod expression;
mod signature;
mod statement;

use std::io;

use checker::Checker;
use rustc_hash::FxHashSet;

use crate::diagnostic::Diagnostic;
use crate::library::Library;
use crate::program::Program;
use crate::source::{SourceId, Sources};
use crate::syntax::{self, ast};

/// A script that another one imports.
pub struct Import {
    /// A name that is the same for the same file, however it was reached.
    pub name: String,
    /// The script itself.
    pub text: String,
}

/// Finds an import, given its name with `.swift` and the name of the file that asks for it.
pub type Importer<'a> = &'a mut dyn FnMut(&str, &str) -> io::Result<Import>;

/// Parses and checks the script `main` and everything it imports.
pub fn compile(
    sources: &mut Sources,
    main: SourceId,
    import: Importer,
) -> Result<Program, Vec<Diagnostic>> {
    let (scripts, library) = load(sources, main, import)?;
    let mut checker = Checker { library, ..Checker::default() };
    let program = checker.program(&scripts);
    if checker.errors.is_empty() {
        return Ok(program);
    }
    checker.errors.sort_by_key(|error| error.labels.first().map(|(span, _)| *span));
    checker.errors.dedup();
    Err(checker.errors)
}

/// Reads each file once. Imported scripts come before those that import them.
fn load(
    sources: &mut Sources,
    main: SourceId,
    import: Importer,
) -> Result<(Vec<ast::Script>, Library), Vec<Diagnostic>> {
    let mut scripts = Vec::new();
    let mut errors = Vec::new();
    let mut library = Library::Legacy;
    let mut seen = FxHashSet::from_iter([sources.name(main).to_owned()]);
    let mut pending = vec![main];
    while let Some(source) = pending.pop() {
        let script = syntax::parse(source, sources.text(source)).unwrap_or_else(|found| {
            errors.extend(found);
            ast::Script::default()
        });
        for name in &script.imports {
            match name.text.as_str() {
                "stdlib.v1" => library = Library::Legacy,
                "stdlib.v2" => library = Library::V2,
                file => {
                    let file = format!("{}.swift", file.strip_suffix(".swift").unwrap_or(file));
                    match import(&file, sources.name(source)) {
                        Ok(Import { name: found, text }) if seen.insert(found.clone()) => {
                            pending.push(sources.add(found, text))
                        }
                        Ok(_) => {}
                        Err(cause) => errors.push(
                            Diagnostic::at(name.span, format!("cannot import `{file}`"))
                                .note(cause.to_string()),
                        ),
                    }
                }
            }
        }
        scripts.push(script);
    }
    scripts.reverse();
    if errors.is_empty() { Ok((scripts, library)) } else { Err(errors) }
}
