//! Expressions.

use super::ast::{Call, Expr, ExprKind, Name, Operator};
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};
use crate::diagnostic::Diagnostic;
use crate::limits::MAX_NESTING;
use crate::literal::unquote;
use crate::source::Span;

/// The binding strength of `+`.
const SUM: u8 = 4;

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        self.nested(|parser| parser.chain(0))
    }

    /// An expression without comparisons, for where `>` closes a mapper.
    pub(super) fn sum(&mut self) -> Parsed<Expr> {
        self.nested(|parser| parser.chain(SUM))
    }

    fn finish(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: start.to(self.previous()) }
    }

    /// Operands joined by operators at least as strong as `weakest`, to be applied left to right.
    fn chain(&mut self, weakest: u8) -> Parsed<Expr> {
        let first = self.unary()?;
        let mut rest = Vec::new();
        while let Some(&(operator, _, strength)) =
            Operator::ALL.iter().find(|(_, text, strength)| *strength >= weakest && self.at(text))
        {
            self.advance();
            rest.push((operator, self.nested(|parser| parser.chain(strength + 1))?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(self.finish(first.span, ExprKind::Chain(Box::new(first), rest)))
    }

    fn unary(&mut self) -> Parsed<Expr> {
        let start = self.peek().span;
        let kind = if self.at("-") && self.ahead(1).kind == TokenKind::Int {
            self.advance();
            self.integer("-")?
        } else if self.eat("-") {
            ExprKind::Negate(Box::new(self.nested(Self::unary)?))
        } else if self.eat("!") {
            ExprKind::Not(Box::new(self.nested(Self::unary)?))
        } else if self.eat("+") {
            return self.nested(Self::unary);
        } else if self.eat("@") {
            // `@f(x)` is the old spelling of a call, and `@x` is short for `filename(x)`.
            if self.at_call() {
                return self.postfix();
            }
            let file = self.postfix()?;
            let name = Name { text: "@".into(), span: start };
            ExprKind::Call(Box::new(Call {
                name,
                span: start.to(file.span),
                arguments: vec![(None, file)],
            }))
        } else {
            return self.postfix();
        };
        Ok(self.finish(start, kind))
    }

    fn integer(&mut self, sign: &str) -> Parsed<ExprKind> {
        let token = self.advance();
        format!("{sign}{}", token.text).parse().map(ExprKind::Int).map_err(|_| {
            let error = Diagnostic::at(token.span, "this number does not fit in an `int`");
            Box::new(error.note("an `int` has 32 bits; add `.0` for a `float`"))
        })
    }

    pub(super) fn postfix(&mut self) -> Parsed<Expr> {
        let mut base = self.primary()?;
        if !matches!(base.kind, ExprKind::Variable(_) | ExprKind::Call(_) | ExprKind::List(_)) {
            return Ok(base);
        }
        let start = base.span;
        let mut steps = 0;
        loop {
            let kind = if self.eat(".") {
                ExprKind::Field(Box::new(base), self.name("a field name")?)
            } else if !self.eat("[") {
                return Ok(base);
            } else if self.eat("*") {
                self.expect("]")?;
                continue;
            } else {
                let index = self.expression()?;
                self.expect("]")?;
                ExprKind::Index(Box::new(base), Box::new(index))
            };
            base = self.finish(start, kind);
            steps += 1;
            if steps > MAX_NESTING {
                let message = format!("this is nested more than {} levels deep", MAX_NESTING);
                return Err(Box::new(Diagnostic::at(self.previous(), message)));
            }
        }
    }

    pub(super) fn at_call(&self) -> bool {
        Self::is_name(self.peek()) && self.ahead(1).text == "("
    }

    pub(super) fn call(&mut self) -> Parsed<Call> {
        let name = self.name("a procedure name")?;
        self.expect("(")?;
        let arguments = self.list(")", |parser| {
            let mut label = None;
            if parser.ahead(1).text == "=" {
                label = Some(parser.name("a parameter name")?);
                parser.advance();
            }
            Ok((label, parser.expression()?))
        })?;
        Ok(Call { span: name.span.to(self.previous()), name, arguments })
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let token = self.peek();
        let kind = match token.kind {
            TokenKind::Int => self.integer("")?,
            TokenKind::Float => ExprKind::Float(self.advance().text.parse().unwrap_or(f64::NAN)),
            TokenKind::Text => ExprKind::Text(unquote(self.advance().text)),
            _ if self.eat("true") => ExprKind::Bool(true),
            _ if self.eat("false") => ExprKind::Bool(false),
            _ if self.at_call() => ExprKind::Call(Box::new(self.call()?)),
            _ if self.eat("(") => {
                let inner = self.expression()?;
                self.expect(")")?;
                inner.kind
            }
            _ if self.eat("[") => self.array()?,
            _ if self.eat("{") => ExprKind::Entries(self.list("}", Self::entry)?),
            _ => ExprKind::Variable(self.name("a value")?.text),
        };
        Ok(self.finish(token.span, kind))
    }

    fn entry(&mut self) -> Parsed<(Expr, Expr)> {
        let key = self.expression()?;
        self.expect(":")?;
        Ok((key, self.expression()?))
    }

    fn array(&mut self) -> Parsed<ExprKind> {
        if self.eat("]") {
            return Ok(ExprKind::List(Vec::new()));
        }
        let mut parts = vec![self.expression()?];
        let is_range = self.at(":");
        while if is_range { parts.len() < 3 && self.eat(":") } else { self.eat(",") } {
            parts.push(self.expression()?);
        }
        self.expect("]")?;
        Ok(if is_range { ExprKind::Range(parts) } else { ExprKind::List(parts) })
    }
}
