//! From text to a syntax tree.

pub(crate) mod ast;
mod declaration;
mod expression;
pub(crate) mod lexer;
mod parser;
mod statement;

pub(crate) use parser::parse;
