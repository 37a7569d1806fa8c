//! The parser's cursor, and its recovery from errors.

use super::ast::{Name, Script};
use super::lexer::{Token, TokenKind, tokenize};
use crate::diagnostic::Diagnostic;
use crate::limits::{MAX_ERRORS, MAX_NESTING};
use crate::literal::unquote;
use crate::source::{SourceId, Span};

/// A piece of syntax, or the error that stopped its statement.
pub(super) type Parsed<T> = Result<T, Box<Diagnostic>>;

const KEYWORDS: [&str; 15] = [
    "app", "case", "default", "else", "false", "foreach", "global", "if", "import", "in",
    "iterate", "switch", "true", "type", "until",
];

/// A position in one file's tokens. Its methods for declarations, statements and expressions each
/// have a file of their own.
pub(super) struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    /// For each opening bracket, the position of the token that closes it.
    closers: Vec<Option<usize>>,
    /// The position of the token that is to be read.
    next: usize,
    /// How many blocks and expressions are open.
    depth: usize,
    errors: Vec<Diagnostic>,
}

/// Parses one file, reporting every syntax error that recovery can reach.
pub(crate) fn parse(source: SourceId, text: &str) -> Result<Script, Vec<Diagnostic>> {
    let mut errors = Vec::new();
    let tokens = tokenize(source, text, &mut errors);
    if !errors.is_empty() {
        return Err(errors);
    }
    let mut parser = Parser { closers: match_brackets(&tokens), tokens, next: 0, depth: 0, errors };
    let mut script = Script::default();
    while parser.peek().kind != TokenKind::End {
        parser.recovering(|parser| parser.top_level(&mut script));
    }
    if parser.errors.is_empty() { Ok(script) } else { Err(parser.errors) }
}

fn match_brackets(tokens: &[Token]) -> Vec<Option<usize>> {
    let mut closers = vec![None; tokens.len()];
    let mut open: [Vec<usize>; 3] = Default::default();
    for (at, token) in tokens.iter().enumerate() {
        if let Some(kind) = ["(", "[", "{"].iter().position(|text| *text == token.text) {
            open[kind].push(at);
        } else if let Some(kind) = [")", "]", "}"].iter().position(|text| *text == token.text)
            && let Some(opener) = open[kind].pop()
        {
            closers[opener] = Some(at);
        }
    }
    closers
}

impl<'s> Parser<'s> {
    pub(super) fn peek(&self) -> Token<'s> {
        self.ahead(0)
    }

    pub(super) fn ahead(&self, count: usize) -> Token<'s> {
        self.tokens[(self.next + count).min(self.tokens.len() - 1)]
    }

    /// How far ahead the token is that follows the bracketed group `count` tokens ahead.
    pub(super) fn past_group(&self, count: usize) -> Option<usize> {
        self.closers.get(self.next + count)?.map(|closer| closer + 1 - self.next)
    }

    pub(super) fn advance(&mut self) -> Token<'s> {
        let token = self.peek();
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        token
    }

    pub(super) fn previous(&self) -> Span {
        self.tokens[self.next.saturating_sub(1)].span
    }

    pub(super) fn at(&self, text: &str) -> bool {
        self.peek().text == text
    }

    /// Moves past the next token if it is `text`, and says whether it was.
    pub(super) fn eat(&mut self, text: &str) -> bool {
        // In `file f <"name">= g();` the end of the mapper and the `=` have been read as one token.
        if text == ">" && self.at(">=") {
            let token = &mut self.tokens[self.next];
            token.text = "=";
            token.span.start += 1;
            return true;
        }
        let found = self.at(text);
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) {
            return Ok(());
        }
        let mut error = self.unexpected(&format!("`{text}`"));
        if text == ";" {
            error.labels.insert(0, (self.previous(), "add `;` after this".into()));
        }
        Err(error)
    }

    pub(super) fn unexpected(&self, wanted: &str) -> Box<Diagnostic> {
        let token = self.peek();
        let found = match token.kind {
            TokenKind::End => "the end of the file".into(),
            TokenKind::Text => "a string".into(),
            _ if KEYWORDS.contains(&token.text) => format!("the keyword `{}`", token.text),
            _ => format!("`{:.60}`", token.text),
        };
        Box::new(Diagnostic::at(token.span, format!("expected {wanted}, found {found}")))
    }

    pub(super) fn is_name(token: Token) -> bool {
        token.kind == TokenKind::Name && !KEYWORDS.contains(&token.text)
    }

    pub(super) fn name(&mut self, wanted: &str) -> Parsed<Name> {
        if !Self::is_name(self.peek()) {
            return Err(self.unexpected(wanted));
        }
        let token = self.advance();
        Ok(Name { text: token.text.into(), span: token.span })
    }

    pub(super) fn string(&mut self, wanted: &str) -> Parsed<Name> {
        if self.peek().kind != TokenKind::Text {
            return Err(self.unexpected(wanted));
        }
        let token = self.advance();
        Ok(Name { text: unquote(token.text), span: token.span })
    }

    /// Comma-separated items up to and including `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Counts one more level of nesting, until the enclosing [`Self::nested`] returns.
    pub(super) fn deepen(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            let message = format!("this is nested more than {MAX_NESTING} levels deep");
            return Err(Box::new(Diagnostic::at(self.peek().span, message)));
        }
        Ok(())
    }

    /// Parses `part` one level deeper.
    pub(super) fn nested<T>(&mut self, part: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let outer = self.depth;
        let result = self.deepen().and_then(|()| part(self));
        self.depth = outer;
        result
    }

    /// Parses one statement; after an error, notes it and skips to the next.
    pub(super) fn recovering(&mut self, statement: impl FnOnce(&mut Self) -> Parsed<()>) {
        let start = self.next;
        let Err(error) = statement(self) else { return };
        let give_up = self.errors.len() >= MAX_ERRORS || error.message.contains("levels deep");
        if self.errors.is_empty() || self.peek().kind != TokenKind::End {
            self.errors.push(*error);
        }
        if give_up {
            self.next = self.tokens.len() - 1;
            return;
        }
        // Starting again from the statement's first token steps over its braces in pairs.
        let failed_at = std::mem::replace(&mut self.next, start);
        while self.peek().kind != TokenKind::End && (self.next == start || !self.at("}")) {
            let group = if self.at("{") { self.past_group(0) } else { None };
            let ends = group.is_some() || self.at(";");
            self.next += group.unwrap_or(1);
            if ends
                && self.next >= failed_at
                && !["else", "until", ";", ">"].contains(&self.peek().text)
            {
                break;
            }
        }
    }
}
