//! Declarations: imports, types, variables, mappers and procedures.

use super::ast::{
    Body, Command, Declaration, Expr, ExprKind, Mapper, Name, Parameter, Procedure, Script,
    Statement, StatementKind, TypeBody, TypeDefinition, TypeName,
};
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};
use crate::diagnostic::Diagnostic;
use crate::mapper_kind::MapperKind;

const STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];

impl Parser<'_> {
    pub(super) fn top_level(&mut self, script: &mut Script) -> Parsed<()> {
        if self.eat("import") {
            script.imports.push(self.string("the name of a script, in quotes")?);
            self.expect(";")
        } else if self.at("namespace")
            && (1..=2).any(|count| self.ahead(count).kind == TokenKind::Text)
        {
            while self.advance().kind != TokenKind::Text {}
            self.expect(";")
        } else if self.eat("type") {
            script.types.push(self.type_definition()?);
            Ok(())
        } else if self.at("app") || self.at_procedure() {
            script.procedures.push(self.procedure()?);
            self.eat(";");
            Ok(())
        } else {
            self.statement(&mut script.statements)
        }
    }

    /// Whether a type and then a name come next.
    pub(super) fn at_declaration(&self) -> bool {
        let mut count = 1;
        while self.ahead(count).text == "[" {
            let Some(past) = self.past_group(count) else { return false };
            count = past;
        }
        Self::is_name(self.peek())
            && self.ahead(count).kind == TokenKind::Name
            && self.ahead(count).text != "in"
    }

    pub(super) fn at_procedure(&self) -> bool {
        let after = |count| self.past_group(count).map(|past| self.ahead(past));
        if self.at("(") {
            after(0).is_some_and(Self::is_name)
        } else {
            self.at_call() && after(1).is_some_and(|token| token.text == "{")
        }
    }

    fn dimensions(&mut self) -> Parsed<Vec<Option<Name>>> {
        self.nested(|parser| {
            let mut keys = Vec::new();
            while parser.eat("[") {
                parser.deepen()?;
                keys.push(if parser.at("]") {
                    None
                } else {
                    Some(parser.name("a key type or `]`")?)
                });
                parser.expect("]")?;
            }
            Ok(keys)
        })
    }

    pub(super) fn type_name(&mut self) -> Parsed<TypeName> {
        Ok(TypeName { base: self.name("a type")?, keys: self.dimensions()? })
    }

    /// A name and any dimensions written after it.
    pub(super) fn declarator(&mut self, ty: &TypeName) -> Parsed<(TypeName, Name)> {
        let name = self.name("a name")?;
        let mut keys = self.dimensions()?;
        keys.extend(ty.keys.iter().cloned());
        Ok((TypeName { base: ty.base.clone(), keys }, name))
    }

    fn type_definition(&mut self) -> Parsed<TypeDefinition> {
        let name = self.name("a name for the type")?;
        if !self.eat("{") {
            let body = if Self::is_name(self.peek()) {
                TypeBody::Alias(self.type_name()?)
            } else {
                TypeBody::File
            };
            self.expect(";")?;
            return Ok(TypeDefinition { name, body });
        }
        let mut fields = Vec::new();
        while !self.eat("}") {
            let ty = self.type_name()?;
            fields.extend(self.list(";", |parser| parser.declarator(&ty))?);
        }
        self.eat(";");
        Ok(TypeDefinition {
            name,
            body: if fields.is_empty() { TypeBody::File } else { TypeBody::Struct(fields) },
        })
    }

    pub(super) fn declarations(&mut self, into: &mut Vec<Statement>) -> Parsed<()> {
        let global = self.eat("global");
        let base = self.type_name()?;
        loop {
            let (ty, name) = self.declarator(&base)?;
            let start = name.span;
            let target = Expr { kind: ExprKind::Variable(name.text.clone()), span: start };
            let kind =
                StatementKind::Declare(Declaration { global, ty, name, mapper: self.mapper()? });
            into.push(Statement { kind, span: start.to(self.previous()) });
            if self.eat("=") {
                let kind = StatementKind::Assign(target, self.expression()?);
                into.push(Statement { kind, span: start.to(self.previous()) });
            }
            if !self.eat(",") {
                let keywords = ["foreach", "iterate", "type", "global", "app"];
                return self
                    .expect(";")
                    .map_err(|error| Box::new(error.suggest(&base.base.text, keywords)));
            }
        }
    }

    pub(super) fn mapper(&mut self) -> Parsed<Option<Mapper>> {
        if !self.eat("<") {
            return Ok(None);
        }
        let is_named = self.ahead(1).text == ";" || MapperKind::named(self.peek().text).is_some();
        if self.peek().kind != TokenKind::Name || !is_named {
            let file = self.sum()?;
            self.expect(">")?;
            let named = |text: &str| Name { text: text.into(), span: file.span };
            return Ok(Some(Mapper {
                name: named("single_file_mapper"),
                parameters: vec![(named("file"), file)],
            }));
        }
        let name = self.name("a mapper")?;
        self.eat(";");
        let parameters = self.list(">", |parser| {
            let name = parser.name("a mapper parameter")?;
            parser.expect("=")?;
            Ok((name, parser.sum()?))
        })?;
        Ok(Some(Mapper { name, parameters }))
    }

    fn parameters(&mut self) -> Parsed<Vec<Parameter>> {
        self.expect("(")?;
        self.list(")", |parser| {
            let base = parser.type_name()?;
            let (ty, name) = parser.declarator(&base)?;
            let default = if parser.eat("=") { Some(parser.expression()?) } else { None };
            Ok(Parameter { ty, name, default })
        })
    }

    fn procedure(&mut self) -> Parsed<Procedure> {
        let is_app = self.eat("app");
        let outputs = if self.at("(") { self.parameters()? } else { Vec::new() };
        let name = self.name("a name for the procedure")?;
        let inputs = self.parameters()?;
        let body = if is_app {
            self.app()?
        } else if self.at("{") && self.ahead(1).text == "app" {
            self.advance();
            self.advance();
            let body = self.app()?;
            self.expect("}")?;
            body
        } else {
            Body::Compound(self.block()?)
        };
        Ok(Procedure { name, outputs, inputs, body })
    }

    fn app(&mut self) -> Parsed<Body> {
        self.expect("{")?;
        let mut commands = Vec::new();
        let mut profile = Vec::new();
        while commands.is_empty() || !self.eat("}") {
            if self.at("profile")
                && self.ahead(2).text == "="
                && !STREAMS.contains(&self.ahead(1).text)
            {
                self.advance();
                let key = self.expression()?;
                self.expect("=")?;
                profile.push((key, self.expression()?));
            } else {
                commands.push(self.command()?);
            }
            self.expect(";")?;
        }
        Ok(Body::App { commands, profile })
    }

    fn command(&mut self) -> Parsed<Command> {
        let program = if self.peek().kind == TokenKind::Text {
            self.string("")?
        } else {
            let is_path = self.at(".") || self.at("/");
            self.name("a program to run").map_err(|error| {
                let hint = "put a program's path in quotes, as in `\"./sim\"`";
                if is_path { Box::new(error.help(hint)) } else { error }
            })?
        };
        let mut command = Command { program, arguments: Vec::new(), streams: [None, None, None] };
        while !self.at(";") && !self.at("}") {
            let stream = STREAMS.iter().position(|name| self.at(name) && self.ahead(1).text == "=");
            let Some(stream) = stream else {
                let hint =
                    "apps run without a shell: quote each word, and redirect with `stdout=@file`";
                command.arguments.push(self.sum().map_err(|error| error.help(hint))?);
                continue;
            };
            let name = self.advance();
            self.advance();
            if command.streams[stream].replace(self.sum()?).is_some() {
                return Err(Box::new(Diagnostic::at(
                    name.span,
                    format!("`{}` is redirected twice", name.text),
                )));
            }
        }
        Ok(command)
    }
}
