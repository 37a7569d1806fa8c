//! Statements, and the targets they assign.

use super::checker::{Checker, Role, Scope};
use crate::diagnostic::Diagnostic;
use crate::limits::MAX_NESTING;
use crate::mapper_kind::MapperKind;
use crate::program::{
    Block, Expr, ExprKind, Foreach, Mapper, Region, Slot, StatementKind, Step, Target,
};
use crate::source::Span;
use crate::syntax::ast;
use crate::types::Type;

/// What a block writes outside itself.
fn outer_writes(block: &Block) -> impl Iterator<Item = Region> {
    let own: rustc_hash::FxHashSet<Region> =
        block.variables.iter().flat_map(|variable| variable.regions.clone()).collect();
    block
        .statements
        .iter()
        .flat_map(|statement| &statement.writes)
        .copied()
        .filter(move |region| !own.contains(region))
}

/// The variable that a reference starts from.
pub(super) fn root_name(expr: &ast::Expr) -> &str {
    match &expr.kind {
        ast::ExprKind::Variable(name) => name,
        ast::ExprKind::Index(base, _) | ast::ExprKind::Field(base, _) => root_name(base),
        _ => "",
    }
}

impl Checker {
    /// Declares a block's variables first, since a use may come before its declaration.
    pub(super) fn declare_all(&mut self, statements: &[ast::Statement]) {
        for statement in statements {
            let ast::StatementKind::Declare(declaration) = &statement.kind else { continue };
            if declaration.global && self.scopes.len() > 1 {
                self.report(Diagnostic::at(
                    declaration.name.span,
                    "a `global` must be declared at the top level",
                ));
            }
            let ty = self.type_of(&declaration.ty);
            let slot = self.declare(
                &declaration.name,
                ty,
                if declaration.global { Role::Global } else { Role::Local },
            );
            if declaration.mapper.is_some() {
                let name = format!("the mapping of {}", declaration.name.text);
                let mapped = self.hidden(&name, Type::Bool, Role::Local, statement.span);
                self.scope().block.variables[slot].mapped = Some(mapped);
            }
        }
    }

    pub(super) fn statements(&mut self, statements: &[ast::Statement]) {
        self.declare_all(statements);
        for statement in statements {
            self.statement(statement);
        }
    }

    fn block(&mut self, statements: &[ast::Statement]) -> Block {
        self.scopes.push(Scope::default());
        self.statements(statements);
        self.close_scope()
    }

    pub(super) fn statement(&mut self, statement: &ast::Statement) {
        use ast::StatementKind as Kind;
        let span = statement.span;
        match &statement.kind {
            Kind::Declare(ast::Declaration { name, mapper: Some(mapper), .. }) => {
                self.mapper(name, mapper, span)
            }
            Kind::Declare(_) => {}
            Kind::Assign(target, value) => {
                let checked = self.whole_target(target);
                self.assign(checked, root_name(target), value, span);
            }
            Kind::Append(array, value) => {
                let checked = self.append_target(array);
                self.assign(checked, root_name(array), value, span);
            }
            Kind::Call(results, call) => self.call_statement(results, call, span),
            Kind::If(arms, otherwise) => self.choose(None, arms, otherwise, span),
            Kind::Switch(subject, arms, otherwise) => {
                self.choose(Some(subject), arms, otherwise, span)
            }
            Kind::Foreach { item, key, array, body } => {
                self.foreach(item, key.as_ref(), array, body, span)
            }
            Kind::Iterate { counter, body, until } => self.iterate(counter, body, until, span),
        }
    }

    fn assign(&mut self, target: Target, label: &str, value: &ast::Expr, span: Span) {
        if let ast::ExprKind::Call(call) = &value.kind {
            return self.assign_call(target, label, call, span);
        }
        let value = self.typed(value, &target.ty);
        self.emit_assignment(target, label, value, span);
    }

    pub(super) fn emit_assignment(&mut self, target: Target, label: &str, value: Expr, span: Span) {
        let writes = target.regions.clone().collect();
        self.emit(StatementKind::Assign(target, value), span, &format!("{label} ="), writes);
    }

    /// A target, checked against the others that the same block assigns.
    pub(super) fn whole_target(&mut self, expr: &ast::Expr) -> Target {
        let target = self.target(expr);
        let steps = target.steps.iter().map(|step| match step {
            Step::Field(key) => Some(key.to_string()),
            Step::Key(Expr { kind: ExprKind::Constant(value), .. }) => {
                Some(value.key().to_string())
            }
            _ => None,
        });
        if !target.regions.is_empty()
            && let Some(steps) = steps.collect::<Option<String>>()
        {
            let name = format!("{}{steps}", root_name(expr));
            if let Some(first) = self.scope().assigned.insert(name.clone(), expr.span) {
                let error = Diagnostic::at(expr.span, format!("`{name}` is assigned twice"))
                    .label(first, "first assigned here");
                self.report(error.note("a variable gets its value once and keeps it"));
            }
        }
        target
    }

    fn append_target(&mut self, array: &ast::Expr) -> Target {
        let mut target = self.target(array);
        target.steps.push(Step::Append);
        target.ty = match &target.ty {
            Type::Array(array) if array.key.matches(&Type::Auto) => array.item.clone(),
            Type::Unknown => Type::Unknown,
            other => {
                let error = Diagnostic::at(array.span, format!("`<<` cannot append to `{other}`"));
                self.report(error.help("declare the array with `[auto]`"));
                Type::Unknown
            }
        };
        target
    }

    fn target(&mut self, expr: &ast::Expr) -> Target {
        let invalid = Target {
            variable: Slot::Global(0),
            steps: Vec::new(),
            regions: 0..0,
            ty: Type::Unknown,
        };
        match &expr.kind {
            ast::ExprKind::Variable(name) => {
                let Some(found) = self.resolve(name, expr.span) else { return invalid };
                let usage = &mut self.scopes[found.scope].usage[found.index];
                usage.is_written = true;
                let refusal = match usage.role {
                    Role::Input => Some("an input of this procedure"),
                    Role::Counter => Some("set by the loop"),
                    Role::Global if self.in_procedure => {
                        Some("global, and procedures only read globals")
                    }
                    _ => None,
                };
                if let Some(reason) = refusal {
                    self.report(Diagnostic::at(
                        expr.span,
                        format!("`{name}` cannot be assigned: it is {reason}"),
                    ));
                }
                Target {
                    variable: found.slot,
                    steps: Vec::new(),
                    regions: found.regions,
                    ty: found.ty,
                }
            }
            ast::ExprKind::Index(base, key) => {
                let mut target = self.target(base);
                let (key, item) = self.element(&target.ty, base.span, key);
                target.steps.push(Step::Key(key));
                Target { ty: item, ..target }
            }
            ast::ExprKind::Field(base, name) => {
                let mut target = self.target(base);
                let Some((position, key, ty)) = self.field(&target.ty, name) else {
                    return invalid;
                };
                if target.steps.is_empty() {
                    let region = target.regions.start + position as Region;
                    target.regions = region..region + 1;
                }
                target.steps.push(Step::Field(key));
                Target { ty, ..target }
            }
            _ => {
                self.report(Diagnostic::at(
                    expr.span,
                    "only a variable, or a part of one, can be assigned",
                ));
                invalid
            }
        }
    }

    fn choose(
        &mut self,
        subject: Option<&ast::Expr>,
        arms: &[(ast::Expr, Vec<ast::Statement>)],
        otherwise: &[ast::Statement],
        span: Span,
    ) {
        let subject = subject.map(|subject| self.value(subject, None));
        let ty = subject.as_ref().map_or(Type::Bool, |subject| subject.ty.clone());
        if let Some(subject) = &subject
            && !ty.is_primitive()
        {
            self.report(Diagnostic::at(
                subject.span,
                format!("`switch` cannot compare values of type `{ty}`"),
            ));
        }
        let mut checked = Vec::new();
        let mut rest = None;
        for (at, (test, body)) in arms.iter().enumerate() {
            // A call in an `else if` must not run unless the tests before it fail.
            if subject.is_none()
                && at > 0
                && self.makes_calls(test)
                && self.scopes.len() < MAX_NESTING
            {
                self.scopes.push(Scope::default());
                self.choose(None, &arms[at..], otherwise, span);
                rest = Some(self.close_scope());
                break;
            }
            checked.push((self.typed(test, &ty), self.block(body)));
        }
        let otherwise = rest.unwrap_or_else(|| self.block(otherwise));
        let writes = checked
            .iter()
            .map(|(_, block)| block)
            .chain([&otherwise])
            .flat_map(outer_writes)
            .collect();
        self.emit(
            StatementKind::Choose { subject, arms: checked, otherwise },
            span,
            "if ()",
            writes,
        );
    }

    fn foreach(
        &mut self,
        item: &ast::Name,
        key: Option<&ast::Name>,
        array: &ast::Expr,
        body: &[ast::Statement],
        span: Span,
    ) {
        let walked = self.find(root_name(array)).map_or(0..0, |found| found.regions);
        let array = self.value(array, None);
        let (key_type, item_type) = match &array.ty {
            Type::Array(array) => (array.key.clone(), array.item.clone()),
            other => {
                if !matches!(other, Type::Unknown) {
                    self.report(Diagnostic::at(
                        array.span,
                        format!("`foreach` needs an array, and this is `{other}`"),
                    ));
                }
                (Type::Unknown, Type::Unknown)
            }
        };
        self.scopes.push(Scope::default());
        self.declare(item, item_type, Role::Counter);
        if let Some(key) = key {
            self.declare(key, key_type, Role::Counter);
        }
        self.statements(body);
        let body = self.close_scope();
        let writes: Vec<Region> = outer_writes(&body).collect();
        let is_field = |region: &Region| {
            walked.len() == 1 || walked_field(&array) == Some(region - walked.start)
        };
        let fed_regions =
            walked.clone().filter(|region| writes.contains(region) && is_field(region)).collect();
        self.loops += 1;
        let kind =
            StatementKind::Foreach(Foreach { array, body, number: self.loops - 1, fed_regions });
        self.emit(kind, span, &format!("foreach {}", item.text), writes);
    }

    fn iterate(
        &mut self,
        counter: &ast::Name,
        statements: &[ast::Statement],
        until: &ast::Expr,
        span: Span,
    ) {
        self.scopes.push(Scope::default());
        self.declare(counter, Type::Int, Role::Counter);
        self.statements(statements);
        self.scopes.push(Scope::default());
        let next = self.hidden(&counter.text, Type::Int, Role::Counter, counter.span);
        self.scope().slots.insert(counter.text.clone(), next);
        let until = self.typed(until, &Type::Bool);
        let test = self.close_scope();
        let body = self.close_scope();
        let writes = outer_writes(&body).collect();
        self.emit(
            StatementKind::Iterate { body, test, until },
            span,
            &format!("iterate {}", counter.text),
            writes,
        );
    }

    fn mapper(&mut self, variable: &ast::Name, mapper: &ast::Mapper, span: Span) {
        let Some(found) = self.find(&variable.text) else { return };
        let name = &mapper.name.text;
        let Some(kind) = MapperKind::named(name) else {
            let known = MapperKind::NAMES.iter().flat_map(|(old, new, _)| [old, new]);
            let error = Diagnostic::at(mapper.name.span, format!("there is no mapper `{name}`"))
                .suggest(name, known);
            return self.report(error);
        };
        if let Some(wanted) = unmappable(kind, &found.ty) {
            let message =
                format!("`{name}` maps {wanted}, and `{}` is `{}`", variable.text, found.ty);
            self.report(Diagnostic::at(mapper.name.span, message));
        }
        let (required, optional) = kind.parameters();
        let mut parameters = Vec::new();
        for (parameter, value) in &mapper.parameters {
            let text = parameter.text.as_str();
            if kind != MapperKind::Ext && !required.contains(&text) && !optional.contains(&text) {
                let all = [required, optional].concat();
                let error =
                    Diagnostic::at(parameter.span, format!("`{name}` has no parameter `{text}`"));
                self.report(error.suggest(text, &all).note(format!("it takes {}", all.join(", "))));
            }
            let value = self.value(value, None);
            if value.ty.is_composite()
                && kind != MapperKind::Ext
                && !["files", "source"].contains(&text)
            {
                self.report(Diagnostic::at(
                    value.span,
                    format!("`{text}` takes a single value, and this is `{}`", value.ty),
                ));
            }
            parameters.push((parameter.text.clone(), value));
        }
        for missing in
            required.iter().filter(|wanted| parameters.iter().all(|(given, _)| given != *wanted))
        {
            self.report(Diagnostic::at(
                mapper.name.span,
                format!("`{name}` needs the parameter `{missing}`"),
            ));
        }
        let variables = &self.scope().block.variables;
        let Some(mapped) = variables.get(found.index).and_then(|variable| variable.mapped) else {
            return;
        };
        let writes = variables[mapped].regions.clone().collect();
        self.emit(
            StatementKind::Map(Mapper { slot: found.index, kind, parameters, is_input: false }),
            span,
            "<>",
            writes,
        );
    }
}

/// The field of a struct variable that a reference goes through.
fn walked_field(expr: &Expr) -> Option<Region> {
    let ExprKind::Part(base, step) = &expr.kind else { return None };
    match (&base.kind, &base.ty, &**step) {
        (ExprKind::Variable(_), Type::Struct(struct_type), Step::Field(key)) => {
            struct_type.field(&key.plain_text()).map(|(at, _)| at as Region)
        }
        _ => walked_field(base),
    }
}

/// What a mapper is for, if that is not `ty`.
fn unmappable(kind: MapperKind, ty: &Type) -> Option<&'static str> {
    let item = match ty {
        Type::Array(array) if array.key.matches(&Type::Int) => Some(&array.item),
        _ => None,
    };
    match (kind, item) {
        _ if ty.has_leaf(|leaf| matches!(leaf, Type::Unknown)) => None,
        (MapperKind::Csv, Some(Type::Struct(_))) => None,
        (MapperKind::Csv, _) => Some("an array of structs"),
        _ if !ty.has_files() => Some("files"),
        (MapperKind::SingleFile | MapperKind::Test, _) if ty.is_composite() => Some("one file"),
        (MapperKind::Filesys, Some(Type::File(_))) => None,
        (MapperKind::Array, _) if matches!(ty, Type::Array(it) if matches!(it.item, Type::File(_))) => {
            None
        }
        (MapperKind::Array | MapperKind::Filesys, _) => Some("an array of files"),
        _ => None,
    }
}
