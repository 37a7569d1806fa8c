//! Splitting a script into tokens.

use crate::diagnostic::Diagnostic;
use crate::limits::MAX_ERRORS;
use crate::literal::{string_length, unquote};
use crate::source::{SourceId, Sources, Span};

/// What sort of token it is. `End` follows the last token of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TokenKind {
    Name,
    Int,
    Float,
    Text,
    Symbol,
    End,
}

/// A name, literal or symbol, and where it stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'s> {
    pub(super) kind: TokenKind,
    /// The token as written; a string keeps its quotes.
    pub(super) text: &'s str,
    pub(super) span: Span,
}

/// Why some text is no token.
#[derive(Debug, thiserror::Error)]
enum BadToken {
    #[error("this comment has no closing `*/`")]
    OpenComment,
    #[error("this string has no closing quote")]
    OpenString,
    #[error("this is not a number")]
    NotANumber,
    #[error("unexpected character `{}`{hint}", .character.escape_debug())]
    Unexpected { character: char, hint: &'static str },
}

/// The symbols of two characters, and below them those of one.
const PAIRS: [&str; 9] = ["<<", "<=", ">=", "==", "!=", "&&", "||", "%/", "%%"];
const SINGLES: &str = "(){}[]<>,;:.=+-*/!@";

/// Splits `text`; the last token is always `End`.
pub(super) fn tokenize<'s>(
    source: SourceId,
    text: &'s str,
    errors: &mut Vec<Diagnostic>,
) -> Vec<Token<'s>> {
    let mut tokens = Vec::new();
    let mut start = 0;
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let (length, result) = scan(rest, first);
        let span = Span::new(source, start..start + length);
        match result {
            Ok(Some(kind)) => tokens.push(Token { kind, text: &rest[..length], span }),
            Ok(None) => {}
            Err(fault) => errors.push(Diagnostic::at(span, fault.to_string())),
        }
        start += length;
        if errors.len() > MAX_ERRORS {
            break;
        }
    }
    let end = text.trim_end().len();
    tokens.push(Token { kind: TokenKind::End, text: "", span: Span::new(source, end..end) });
    tokens
}

/// The length and kind of the token that `rest` starts with; blanks and comments have no kind.
fn scan(rest: &str, first: char) -> (usize, Result<Option<TokenKind>, BadToken>) {
    let until = |stop: fn(char) -> bool| rest.find(stop).unwrap_or(rest.len());
    if first.is_whitespace() || first == '\u{feff}' {
        (first.len_utf8(), Ok(None))
    } else if first == '#' || rest.starts_with("//") {
        (until(|c| c == '\n'), Ok(None))
    } else if let Some(comment) = rest.strip_prefix("/*") {
        match comment.find("*/") {
            Some(end) => (end + 4, Ok(None)),
            None => (rest.len(), Err(BadToken::OpenComment)),
        }
    } else if first == '"' {
        match string_length(rest) {
            Some(length) => (length, Ok(Some(TokenKind::Text))),
            None => (rest.len(), Err(BadToken::OpenString)),
        }
    } else if first.is_alphabetic() || first == '_' {
        (until(|c| !c.is_alphanumeric() && c != '_'), Ok(Some(TokenKind::Name)))
    } else if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
        number(rest)
    } else if PAIRS.iter().any(|pair| rest.starts_with(pair)) {
        (2, Ok(Some(TokenKind::Symbol)))
    } else if SINGLES.contains(first) {
        (1, Ok(Some(TokenKind::Symbol)))
    } else {
        let hint = match first {
            '%' => "; the remainder is `%%` and whole-number division is `%/`",
            '\'' | '“' | '”' => "; strings are written between plain double quotes",
            '|' | '&' | '$' => "; apps run without a shell, and each argument is a quoted string",
            _ => "",
        };
        (first.len_utf8(), Err(BadToken::Unexpected { character: first, hint }))
    }
}

fn number(rest: &str) -> (usize, Result<Option<TokenKind>, BadToken>) {
    let mut previous = ' ';
    let ends = |c: char| {
        let sign = matches!(c, '+' | '-') && matches!(previous, 'e' | 'E');
        previous = c;
        !(sign || c.is_alphanumeric() || c == '.' || c == '_')
    };
    let word = &rest[..rest.find(ends).unwrap_or(rest.len())];
    let kind = if word.bytes().all(|byte| byte.is_ascii_digit()) {
        Ok(Some(TokenKind::Int))
    } else {
        word.parse::<f64>().map(|_| Some(TokenKind::Float)).map_err(|_| BadToken::NotANumber)
    };
    (word.len(), kind)
}

/// The string literals that calls of `function` begin with, in every file. Comments do not count.
pub fn first_literals(sources: &Sources, function: &str) -> Vec<String> {
    let mut literals = Vec::new();
    for (source, text) in sources.texts() {
        for call in tokenize(source, text, &mut Vec::new()).windows(3) {
            if call[0].text == function && call[1].text == "(" && call[2].kind == TokenKind::Text {
                literals.push(unquote(call[2].text));
            }
        }
    }
    literals
}
