//! What the checker knows as it goes: the open blocks, their variables, and the errors so far.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::signature::Signature;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::library::Library;
use crate::limits::MAX_ERRORS;
use crate::program::{Block, Program, Region, Slot, Statement, StatementKind, Variable};
use crate::source::Span;
use crate::syntax::ast;
use crate::types::Type;

/// How a variable came to be, which decides who may see and assign it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Local,
    /// Declared `global`, so procedures see it too.
    Global,
    /// An input of the procedure that is being checked.
    Input,
    /// An output of the procedure that is being checked.
    Output,
    /// Set by a loop: the element or key of a `foreach`, or the count of an `iterate`.
    Counter,
}

/// What the checker knows about a variable.
pub(super) struct VariableUse {
    pub(super) role: Role,
    pub(super) declared: Span,
    pub(super) first_read: Option<Span>,
    pub(super) is_written: bool,
}

/// A block that is being checked.
#[derive(Default)]
pub(super) struct Scope {
    pub(super) block: Block,
    /// One for each of the block's variables.
    pub(super) usage: Vec<VariableUse>,
    /// The position of each named variable in the block.
    pub(super) slots: FxHashMap<String, usize>,
    /// The targets without computed keys that this block's own statements assign, as text.
    pub(super) assigned: FxHashMap<String, Span>,
    /// How often each label has been used, for [`Checker::stable_id`].
    pub(super) labels: FxHashMap<u64, u64>,
}

/// Turns syntax trees into a [`Program`]. Its methods for statements, expressions, calls and
/// definitions each have a file of their own.
#[derive(Default)]
pub(super) struct Checker {
    pub(super) library: Library,
    pub(super) types: FxHashMap<String, Type>,
    /// One for each of the script's procedures, in order.
    pub(super) signatures: Vec<Signature>,
    /// The positions in `signatures` of the procedures of each name.
    pub(super) overloads: FxHashMap<String, Vec<usize>>,
    /// The script's top level comes first, also while a procedure is checked.
    pub(super) scopes: Vec<Scope>,
    pub(super) in_procedure: bool,
    /// The globals named so far by the app being checked, if one is.
    pub(super) app_globals: Option<Vec<usize>>,
    /// How many regions have been numbered so far.
    pub(super) regions: Region,
    /// The place of each statement so far.
    pub(super) spans: Vec<Span>,
    /// How many `foreach` loops there are so far.
    pub(super) loops: usize,
    pub(super) errors: Vec<Diagnostic>,
}

/// A variable as seen from the block being checked.
pub(super) struct FoundVariable {
    pub(super) slot: Slot,
    pub(super) ty: Type,
    pub(super) regions: Range<Region>,
    /// The position of its block among the open ones.
    pub(super) scope: usize,
    /// Its position in that block.
    pub(super) index: usize,
}

impl Checker {
    pub(super) fn program(&mut self, scripts: &[ast::Script]) -> Program {
        self.define_types(scripts.iter().flat_map(|script| &script.types));
        self.scopes.push(Scope::default());
        for script in scripts {
            self.declare_all(&script.statements);
        }
        let definitions: Vec<_> = scripts.iter().flat_map(|script| &script.procedures).collect();
        for definition in &definitions {
            self.declare_procedure(definition);
        }
        let procedures = definitions
            .iter()
            .enumerate()
            .map(|(at, definition)| self.procedure(at, definition))
            .collect();
        for statement in scripts.iter().flat_map(|script| &script.statements) {
            self.statement(statement);
        }
        Program {
            main: self.close_scope(),
            procedures,
            spans: std::mem::take(&mut self.spans),
            loops: self.loops,
        }
    }

    pub(super) fn report(&mut self, error: Diagnostic) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(error);
        }
    }

    /// The innermost open block.
    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the top level is always open")
    }

    /// A number for the next thing in this block that has `label`. It stays the same when lines
    /// with other labels are added or moved.
    pub(super) fn stable_id(&mut self, label: &str) -> u64 {
        let label = Digest::default().text(label);
        let uses = self.scope().labels.entry(label.short()).or_default();
        *uses += 1;
        label.number(*uses).short()
    }

    /// Adds a variable to the current block without giving scripts a way to name it.
    pub(super) fn hidden(&mut self, name: &str, ty: Type, role: Role, declared: Span) -> usize {
        let count = if let Type::Struct(struct_type) = &ty {
            struct_type.fields.len() as Region
        } else {
            1
        };
        let regions = self.regions..self.regions + count;
        self.regions = regions.end;
        let stable_id = self.stable_id(name);
        let scope = self.scope();
        scope.block.variables.push(Variable {
            name: name.into(),
            ty,
            stable_id,
            regions,
            mapped: None,
        });
        if !matches!(role, Role::Local | Role::Global) {
            scope.block.supplied_count += 1;
        }
        scope.usage.push(VariableUse { role, declared, first_read: None, is_written: false });
        scope.usage.len() - 1
    }

    /// Adds a named variable to the current block, and gives its position.
    pub(super) fn declare(&mut self, name: &ast::Name, ty: Type, role: Role) -> usize {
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

    pub(super) fn is_visible(&self, scope: usize, index: usize) -> bool {
        scope > 0 || !self.in_procedure || self.scopes[0].usage[index].role == Role::Global
    }

    pub(super) fn find(&self, name: &str) -> Option<FoundVariable> {
        let (scope, index) = self
            .scopes
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, scope)| Some((at, *scope.slots.get(name)?)))?;
        if self.is_visible(scope, index) { Some(self.found(scope, index)) } else { None }
    }

    pub(super) fn found(&self, scope: usize, index: usize) -> FoundVariable {
        let variable = &self.scopes[scope].block.variables[index];
        let up = self.scopes.len() - 1 - scope;
        let slot = if scope == 0 { Slot::Global(index) } else { Slot::Local { up, slot: index } };
        FoundVariable {
            slot,
            ty: variable.ty.clone(),
            regions: variable.regions.clone(),
            scope,
            index,
        }
    }

    /// Finds a variable, or reports that there is none.
    pub(super) fn resolve(&mut self, name: &str, span: Span) -> Option<FoundVariable> {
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

    /// Adds a statement to the current block.
    pub(super) fn emit(
        &mut self,
        kind: StatementKind,
        span: Span,
        label: &str,
        mut writes: Vec<Region>,
    ) {
        writes.sort_unstable();
        writes.dedup();
        let number = self.spans.len() as u32;
        let stable_id = self.stable_id(label);
        self.spans.push(span);
        self.scope().block.statements.push(Statement { kind, number, stable_id, writes });
    }

    /// Ends the current block, now that every use of its variables has been seen.
    pub(super) fn close_scope(&mut self) -> Block {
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
            if let Some(read) = usage.first_read
                && matches!(usage.role, Role::Local | Role::Global)
                && !is_filled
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
