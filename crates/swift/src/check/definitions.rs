//! Type definitions and procedure bodies.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::checker::{Checker, Role, Scope};
use crate::diagnostic::Diagnostic;
use crate::limits::MAX_NESTING;
use crate::program::{App, Command, Expr, Procedure};
use crate::syntax::ast;
use crate::types::{StructType, Type};

/// Structs of structs multiply, and each variable allocates all of its fields.
const MAX_FIELDS: usize = 10_000;

const BUILT_IN: [(&str, Type); 5] = [
    ("int", Type::Int),
    ("float", Type::Float),
    ("string", Type::Text),
    ("boolean", Type::Bool),
    ("external", Type::External),
];

/// The script's type definitions, by name.
type Definitions<'a> = FxHashMap<&'a str, &'a ast::TypeDefinition>;

impl Checker {
    pub(super) fn define_types<'a>(
        &mut self,
        all: impl Iterator<Item = &'a ast::TypeDefinition> + Clone,
    ) {
        self.types.extend(BUILT_IN.map(|(name, ty)| (name.to_owned(), ty)));
        let mut definitions = Definitions::default();
        for definition in all.clone() {
            let name = &definition.name;
            let error =
                Diagnostic::at(name.span, format!("the type `{}` is defined twice", name.text));
            match definitions
                .insert(&name.text, definition)
                .map(|earlier| (&earlier.body, &definition.body, earlier))
            {
                // Libraries each say `type file;`, and mean the same by it.
                Some((ast::TypeBody::File, ast::TypeBody::File, _)) => {}
                Some((.., earlier)) => {
                    self.report(error.label(earlier.name.span, "also defined here"))
                }
                None if self.types.contains_key(&name.text) => {
                    self.report(error.note("it is built in"))
                }
                None => {}
            }
        }
        for definition in all {
            self.define(&definition.name, &definitions, &mut Vec::new());
        }
    }

    /// Defines the type `name` after those it is made of; `open` holds the ones that led here.
    fn define<'a>(
        &mut self,
        name: &'a ast::Name,
        definitions: &Definitions<'a>,
        open: &mut Vec<&'a str>,
    ) {
        if self.types.contains_key(&name.text) {
            return;
        }
        let Some(definition) = definitions.get(name.text.as_str()) else { return };
        let too_large = format!(
            "the type `{}` nests more than {MAX_NESTING} deep or has over {MAX_FIELDS} fields",
            name.text
        );
        if open.contains(&name.text.as_str()) || open.len() > MAX_NESTING {
            let message = if open.len() > MAX_NESTING {
                too_large
            } else {
                format!("the type `{}` contains itself", name.text)
            };
            self.report(Diagnostic::at(name.span, message));
            self.types.insert(name.text.clone(), Type::Unknown);
            return;
        }
        let parts = match &definition.body {
            ast::TypeBody::File => Vec::new(),
            ast::TypeBody::Alias(other) => vec![other],
            ast::TypeBody::Struct(fields) => fields.iter().map(|(ty, _)| ty).collect(),
        };
        open.push(&name.text);
        for part in parts.iter().flat_map(|ty| ty.keys.iter().flatten().chain([&ty.base])) {
            self.define(part, definitions, open);
        }
        open.pop();
        let mut ty = self.defined_type(definition);
        if ty.depth() > MAX_NESTING || ty.leaf_count() > MAX_FIELDS {
            self.report(Diagnostic::at(definition.name.span, too_large));
            ty = Type::Unknown;
        }
        self.types.insert(name.text.clone(), ty);
    }

    fn defined_type(&mut self, definition: &ast::TypeDefinition) -> Type {
        let name = definition.name.text.clone();
        match &definition.body {
            ast::TypeBody::File => Type::File(Rc::new(name)),
            ast::TypeBody::Alias(other) => self.type_of(other),
            ast::TypeBody::Struct(fields) => {
                let mut struct_type = StructType { name, fields: Vec::new() };
                for (ty, field) in fields.iter().take(MAX_FIELDS + 1) {
                    if struct_type.field(&field.text).is_some() {
                        self.report(Diagnostic::at(
                            field.span,
                            format!("the field `{}` is declared twice", field.text),
                        ));
                    }
                    struct_type.fields.push((Rc::new(field.text.clone()), self.type_of(ty)));
                }
                Type::Struct(Rc::new(struct_type))
            }
        }
    }

    fn named_type(&mut self, name: &ast::Name) -> Type {
        if let Some(ty) = self.types.get(&name.text) {
            return ty.clone();
        }
        let error = Diagnostic::at(name.span, format!("there is no type `{}`", name.text));
        self.report(match name.text.as_str() {
            "file" => error.help("declare it with `type file;`"),
            "double" => error.help("did you mean `float`?"),
            "bool" => error.help("did you mean `boolean`?"),
            other => error.suggest(other, self.types.keys()),
        });
        // One report is enough for a name that is used everywhere.
        self.types.insert(name.text.clone(), Type::Unknown);
        Type::Unknown
    }

    pub(super) fn type_of(&mut self, name: &ast::TypeName) -> Type {
        let base = self.named_type(&name.base);
        name.keys.iter().rev().fold(base, |item, key| {
            let Some(key) = key else { return Type::list(item) };
            let ty = if key.text == "auto" { Type::Auto } else { self.named_type(key) };
            if !ty.is_primitive() && !matches!(ty, Type::Auto) {
                let error =
                    Diagnostic::at(key.span, format!("`{ty}` cannot be the key of an array"));
                self.report(error.note("keys are `int`, `float`, `string`, `boolean` or `auto`"));
            }
            Type::array(ty, item)
        })
    }

    pub(super) fn procedure(&mut self, index: usize, definition: &ast::Procedure) -> Procedure {
        self.in_procedure = true;
        self.scopes.push(Scope::default());
        let signature = &self.signatures[index];
        let types: Vec<Type> =
            signature.outputs.iter().chain(&signature.inputs).map(|it| it.ty.clone()).collect();
        for (at, (parameter, ty)) in
            definition.outputs.iter().chain(&definition.inputs).zip(types).enumerate()
        {
            let is_output = at < definition.outputs.len();
            let is_app = matches!(definition.body, ast::Body::App { .. });
            if is_app
                && is_output
                && ty.has_leaf(|leaf| leaf.is_primitive() && !matches!(leaf, Type::Unknown))
            {
                let error =
                    Diagnostic::at(parameter.name.span, format!("an app cannot return `{ty}`"));
                self.report(
                    error.help("return a file, and read the value from it with `readData`"),
                );
            }
            self.declare(&parameter.name, ty, if is_output { Role::Output } else { Role::Input });
        }
        let app = match &definition.body {
            ast::Body::App { commands, profile } => Some(self.app(commands, profile)),
            ast::Body::Compound(statements) => {
                self.statements(statements);
                None
            }
        };
        let block = self.close_scope();
        self.in_procedure = false;
        Procedure {
            name: definition.name.text.as_str().into(),
            output_count: definition.outputs.len(),
            block,
            app,
        }
    }

    fn app(&mut self, commands: &[ast::Command], profile: &[(ast::Expr, ast::Expr)]) -> App {
        self.app_globals = Some(Vec::new());
        let commands = commands.iter().map(|command| Command {
            program: command.program.text.clone(),
            arguments: command
                .arguments
                .iter()
                .map(|argument| self.value(argument, None))
                .collect(),
            streams: command
                .streams
                .each_ref()
                .map(|stream| stream.as_ref().map(|stream| self.stream(stream))),
        });
        let commands = commands.collect();
        let profile = profile
            .iter()
            .map(|(key, value)| (self.typed(key, &Type::Text), self.value(value, None)))
            .collect();
        let mut globals = self.app_globals.take().unwrap_or_default();
        globals.sort_unstable();
        globals.dedup();
        App { commands, profile, globals }
    }

    fn stream(&mut self, stream: &ast::Expr) -> Expr {
        let checked = self.value(stream, None);
        if !matches!(checked.ty, Type::Text | Type::File(_) | Type::Unknown) {
            self.report(Diagnostic::at(
                stream.span,
                format!("expected a file or its name, found `{}`", checked.ty),
            ));
        }
        checked
    }
}
