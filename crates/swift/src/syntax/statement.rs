//! Statements.

use super::ast::{Declaration, Expr, ExprKind, Name, Statement, StatementKind};
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};
use crate::diagnostic::Diagnostic;

impl Parser<'_> {
    pub(super) fn block(&mut self) -> Parsed<Vec<Statement>> {
        let opener = self.peek().span;
        self.expect("{")?;
        let statements = self.statements_until(&["}"])?;
        self.expect("}").map_err(|error| error.label(opener, "this block is still open"))?;
        Ok(statements)
    }

    fn statements_until(&mut self, ends: &[&str]) -> Parsed<Vec<Statement>> {
        self.nested(|parser| {
            let mut statements = Vec::new();
            while parser.peek().kind != TokenKind::End && !ends.contains(&parser.peek().text) {
                parser.recovering(|parser| parser.statement(&mut statements));
            }
            Ok(statements)
        })
    }

    /// One statement as written, which may declare and assign several variables.
    pub(super) fn statement(&mut self, into: &mut Vec<Statement>) -> Parsed<()> {
        let start = self.peek().span;
        if self.at("global") || self.at_declaration() {
            return self.declarations(into);
        }
        let kind = if self.eat("if") {
            self.conditional()?
        } else if self.eat("switch") {
            self.switch()?
        } else if self.eat("foreach") {
            self.foreach()?
        } else if self.eat("iterate") {
            self.iterate()?
        } else if self.at("{") {
            StatementKind::If(Vec::new(), self.block()?)
        } else {
            let kind = self.simple(into)?;
            into.push(Statement { kind, span: start.to(self.previous()) });
            return self.expect(";");
        };
        into.push(Statement { kind, span: start.to(self.previous()) });
        self.eat(";");
        Ok(())
    }

    fn simple(&mut self, into: &mut Vec<Statement>) -> Parsed<StatementKind> {
        if self.at_procedure() || ["type", "import", "app"].contains(&self.peek().text) {
            let message = "procedures, types and imports belong at the top level of a script";
            return Err(Box::new(Diagnostic::at(self.peek().span, message)));
        }
        if self.eat("(") {
            let results = self.list(")", |parser| parser.result(into))?;
            self.expect("=")?;
            self.eat("@");
            return Ok(StatementKind::Call(results, self.call()?));
        }
        if self.eat("@") || self.at_call() {
            return Ok(StatementKind::Call(Vec::new(), self.call()?));
        }
        if !Self::is_name(self.peek()) {
            return Err(self.unexpected("a statement"));
        }
        let target = self.postfix()?;
        if self.eat("<<") {
            return Ok(StatementKind::Append(target, self.expression()?));
        }
        self.expect("=")?;
        Ok(StatementKind::Assign(target, self.expression()?))
    }

    /// One of the targets in `(int x, y = second) = f()`.
    fn result(&mut self, into: &mut Vec<Statement>) -> Parsed<(Expr, Option<Name>)> {
        let target = if self.at_declaration() {
            let base = self.type_name()?;
            let (ty, name) = self.declarator(&base)?;
            let target = Expr { kind: ExprKind::Variable(name.text.clone()), span: name.span };
            let declaration = Declaration { global: false, ty, name, mapper: self.mapper()? };
            into.push(Statement { kind: StatementKind::Declare(declaration), span: target.span });
            target
        } else {
            self.postfix()?
        };
        let output = if self.eat("=") { Some(self.name("the name of an output")?) } else { None };
        Ok((target, output))
    }

    fn condition(&mut self) -> Parsed<Expr> {
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")")?;
        Ok(condition)
    }

    fn conditional(&mut self) -> Parsed<StatementKind> {
        let mut arms = Vec::new();
        loop {
            arms.push((self.condition()?, self.block()?));
            if !self.eat("else") {
                return Ok(StatementKind::If(arms, Vec::new()));
            }
            if !self.eat("if") {
                return Ok(StatementKind::If(arms, self.block()?));
            }
        }
    }

    fn switch(&mut self) -> Parsed<StatementKind> {
        let subject = self.condition()?;
        self.expect("{")?;
        let mut arms = Vec::new();
        let mut default = None;
        while !self.eat("}") {
            let case = if self.eat("case") {
                Some(self.expression()?)
            } else if default.is_none() && self.eat("default") {
                None
            } else {
                return Err(self.unexpected("`case` or `}`"));
            };
            self.expect(":")?;
            let body = self.statements_until(&["case", "default", "break", "}"])?;
            if self.eat("break") {
                self.expect(";")?;
            }
            match case {
                Some(case) => arms.push((case, body)),
                None => default = Some(body),
            }
        }
        Ok(StatementKind::Switch(subject, arms, default.unwrap_or_default()))
    }

    fn foreach(&mut self) -> Parsed<StatementKind> {
        // The oldest scripts state the element's type, which the array already fixes.
        if self.at_declaration() {
            self.type_name()?;
        }
        let item = self.name("a name for the element")?;
        let key = if self.eat(",") { Some(self.name("a name for the key")?) } else { None };
        self.expect("in")?;
        Ok(StatementKind::Foreach { item, key, array: self.expression()?, body: self.block()? })
    }

    fn iterate(&mut self) -> Parsed<StatementKind> {
        let counter = self.name("a name for the counter")?;
        let body = self.block()?;
        self.expect("until")?;
        Ok(StatementKind::Iterate { counter, body, until: self.condition()? })
    }
}
