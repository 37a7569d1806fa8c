//! From syntax trees to a [`Program`]: imports, names, types, and who writes what.

mod call;
mod definitions;
mod expression;
mod statement;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::library::Library;
use crate::program::{Block, Program, Region, Slot, Statement, StatementKind, Variable};
use crate::source::{SourceId, Sources, Span};
use crate::syntax::{self, ast};
use crate::types::Type;

/// More errors than this are mostly echoes of the first ones.
pub(crate) const MAX_ERRORS: usize = 20;

/// Finds an import, given its name with `.swift` and the name of the file that asks for it. Gives
/// a name that is the same for the same file, and its text.
pub type Importer<'a> = &'a mut dyn FnMut(&str, &str) -> Result<(String, String), String>;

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
    let (mut scripts, mut errors, mut library) = (Vec::new(), Vec::new(), Library::Legacy);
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
                        Ok((found, text)) if seen.insert(found.clone()) => {
                            pending.push(sources.add(found, text))
                        }
                        Ok(_) => {}
                        Err(cause) => errors.push(
                            Diagnostic::at(name.span, format!("cannot import `{file}`"))
                                .note(cause),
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Local,
    Global,
    Input,
    Output,
    Counter,
}

/// What the checker knows about a variable.
struct Usage {
    role: Role,
    declared: Span,
    first_read: Option<Span>,
    is_written: bool,
}

/// A block that is being checked.
#[derive(Default)]
struct Scope {
    block: Block,
    usage: Vec<Usage>,
    slots: FxHashMap<String, usize>,
    /// The targets without computed keys that this block's own statements assign, as text.
    assigned: FxHashMap<String, Span>,
    /// How often each label has been used, for salts.
    labels: FxHashMap<u64, u64>,
}

#[derive(Default)]
struct Checker {
    library: Library,
    types: FxHashMap<String, Type>,
    signatures: Vec<call::Signature>,
    overloads: FxHashMap<String, Vec<usize>>,
    /// The script's top level comes first, also while a procedure is checked.
    scopes: Vec<Scope>,
    in_procedure: bool,
    /// The globals named so far by the app being checked, if one is.
    app_globals: Option<Vec<usize>>,
    regions: Region,
    spans: Vec<Span>,
    loops: usize,
    errors: Vec<Diagnostic>,
}

/// A variable as seen from the block being checked.
struct Found {
    slot: Slot,
    ty: Type,
    regions: Range<Region>,
    scope: usize,
    index: usize,
}

impl Checker {
    fn program(&mut self, scripts: &[ast::Script]) -> Program {
        self.define_types(scripts.iter().flat_map(|script| &script.types));
        self.scopes.push(Scope::default());
        scripts.iter().for_each(|script| self.declare_all(&script.statements));
        let definitions: Vec<_> = scripts.iter().flat_map(|script| &script.procedures).collect();
        definitions.iter().for_each(|definition| self.declare_procedure(definition));
        let procedures = definitions
            .iter()
            .enumerate()
            .map(|(at, definition)| self.procedure(at, definition))
            .collect();
        scripts
            .iter()
            .flat_map(|script| &script.statements)
            .for_each(|statement| self.statement(statement));
        Program {
            main: self.close_scope(),
            procedures,
            spans: std::mem::take(&mut self.spans),
            loops: self.loops,
        }
    }

    fn report(&mut self, error: Diagnostic) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(error);
        }
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the top level is always open")
    }

    fn salt(&mut self, label: &str) -> u64 {
        let label = Digest::default().text(label);
        let uses = self.scope().labels.entry(label.short()).or_default();
        *uses += 1;
        label.number(*uses).short()
    }

    /// Adds a variable to the current block without giving scripts a way to name it.
    fn hidden(&mut self, name: &str, ty: Type, role: Role, declared: Span) -> usize {
        let count = if let Type::Struct(shape) = &ty { shape.fields.len() as Region } else { 1 };
        let regions = self.regions..self.regions + count;
        self.regions = regions.end;
        let salt = self.salt(name);
        let scope = self.scope();
        scope.block.variables.push(Variable { name: name.into(), ty, salt, regions, mapped: None });
        scope.block.bound += usize::from(!matches!(role, Role::Local | Role::Global));
        scope.usage.push(Usage { role, declared, first_read: None, is_written: false });
        scope.usage.len() - 1
    }

    fn declare(&mut self, name: &ast::Name, ty: Type, role: Role) -> usize {
        // A procedure may reuse a global's name, or importing a script could break unrelated code.
        let clash = self.find(&name.text).filter(|found| !(self.in_procedure && found.scope == 0));
        if let Some(earlier) = clash {
            let error = Diagnostic::at(name.span, format!("`{}` is declared twice", name.text))
                .label(
                    self.scopes[earlier.scope].usage[earlier.index].declared,
                    "also declared here",
                );
            let is_outer = earlier.scope + 1 < self.scopes.len();
            self.report(if is_outer {
                error.note("an inner block cannot reuse a name")
            } else {
                error
            });
        }
        let slot = self.hidden(&name.text, ty, role, name.span);
        self.scope().slots.insert(name.text.clone(), slot);
        slot
    }

    fn is_visible(&self, scope: usize, index: usize) -> bool {
        scope > 0 || !self.in_procedure || self.scopes[0].usage[index].role == Role::Global
    }

    fn find(&self, name: &str) -> Option<Found> {
        let (scope, index) = self
            .scopes
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, scope)| Some((at, *scope.slots.get(name)?)))?;
        self.is_visible(scope, index).then(|| self.found(scope, index))
    }

    fn found(&self, scope: usize, index: usize) -> Found {
        let variable = &self.scopes[scope].block.variables[index];
        let up = self.scopes.len() - 1 - scope;
        let slot = if scope == 0 { Slot::Global(index) } else { Slot::Local { up, slot: index } };
        Found { slot, ty: variable.ty.clone(), regions: variable.regions.clone(), scope, index }
    }

    /// Finds a variable, or reports that there is none.
    fn resolve(&mut self, name: &str, span: Span) -> Option<Found> {
        let found = self.find(name);
        if found.is_none() && self.errors.len() < MAX_ERRORS {
            let error = Diagnostic::at(span, format!("there is no variable `{name}`"));
            let visible = self
                .scopes
                .iter()
                .enumerate()
                .flat_map(|(at, scope)| scope.slots.iter().map(move |slot| (at, slot)));
            let visible = visible
                .filter(|(at, (_, index))| self.is_visible(*at, **index))
                .map(|(_, (name, _))| name);
            let error = match self.scopes[0].slots.get(name) {
                Some(index) => error
                    .label(self.scopes[0].usage[*index].declared, "procedures cannot see this")
                    .help("declare it `global`, or pass it as an argument"),
                None if self.app_globals.is_some() => {
                    error.suggest(name, visible).note("plain words in a command need quotes")
                }
                None => error.suggest(name, visible),
            };
            self.report(error);
        }
        found
    }

    fn emit(&mut self, kind: StatementKind, span: Span, label: &str, mut writes: Vec<Region>) {
        writes.sort_unstable();
        writes.dedup();
        let (number, salt) = (self.spans.len() as u32, self.salt(label));
        self.spans.push(span);
        self.scope().block.statements.push(Statement { kind, number, salt, writes });
    }

    /// Ends the current block, now that every use of its variables has been seen.
    fn close_scope(&mut self) -> Block {
        let Scope { mut block, usage, .. } = self.scopes.pop().unwrap_or_default();
        for statement in &mut block.statements {
            if let StatementKind::Map(mapper) = &mut statement.kind
                && !usage[mapper.slot].is_written
            {
                mapper.is_input = true;
                statement.writes.splice(0..0, block.variables[mapper.slot].regions.clone());
            }
        }
        // With mappers first, the usual one is ready before anything has to wait for it.
        block.statements.sort_by_key(|statement| !matches!(statement.kind, StatementKind::Map(_)));
        for (variable, usage) in block.variables.iter().zip(usage) {
            let is_filled = usage.is_written
                || variable.mapped.is_some()
                || matches!(variable.ty, Type::Array(_) | Type::Unknown);
            if let (Role::Local | Role::Global, Some(read), false) =
                (usage.role, usage.first_read, is_filled)
            {
                let error =
                    Diagnostic::at(read, format!("`{}` is read but never assigned", variable.name))
                        .label(usage.declared, "declared here");
                let advice =
                    format!("to read an existing file, map it: `{} <\"name\">`", variable.name);
                self.report(if variable.ty.has_files() { error.help(advice) } else { error });
            }
        }
        block
    }
}
