//! The syntax tree. Operator chains and `else if` ladders are flat, so length is not depth.

use crate::source::Span;

/// One file, with its parts sorted by kind.
#[derive(Default)]
pub(crate) struct Script {
    pub(crate) imports: Vec<Name>,
    pub(crate) types: Vec<TypeDefinition>,
    pub(crate) procedures: Vec<Procedure>,
    pub(crate) statements: Vec<Statement>,
}

/// A word or string, and where it stands.
#[derive(Clone)]
pub(crate) struct Name {
    pub(crate) text: String,
    pub(crate) span: Span,
}

/// A type as written: `file[string][]`.
#[derive(Clone)]
pub(crate) struct TypeName {
    pub(crate) base: Name,
    /// The key type of each array dimension, outermost first; `None` is `int`.
    pub(crate) keys: Vec<Option<Name>>,
}

/// `type NAME ...`.
pub(crate) struct TypeDefinition {
    pub(crate) name: Name,
    pub(crate) body: TypeBody,
}

/// What follows a new type's name: nothing, another type, or fields.
pub(crate) enum TypeBody {
    File,
    Alias(TypeName),
    Struct(Vec<(TypeName, Name)>),
}

/// An input or output of a procedure.
pub(crate) struct Parameter {
    pub(crate) ty: TypeName,
    pub(crate) name: Name,
    pub(crate) default: Option<Expr>,
}

/// The definition of an app or of a procedure written in Swift.
pub(crate) struct Procedure {
    pub(crate) name: Name,
    pub(crate) outputs: Vec<Parameter>,
    pub(crate) inputs: Vec<Parameter>,
    pub(crate) body: Body,
}

/// What a procedure does: statements, or commands with the keys and values of their `profile`
/// lines.
pub(crate) enum Body {
    Compound(Vec<Statement>),
    App { commands: Vec<Command>, profile: Vec<(Expr, Expr)> },
}

/// One line of an app.
pub(crate) struct Command {
    pub(crate) program: Name,
    pub(crate) arguments: Vec<Expr>,
    /// `stdin`, `stdout` and `stderr`.
    pub(crate) streams: [Option<Expr>; 3],
}

/// `<mapper; name=value, ...>`.
pub(crate) struct Mapper {
    pub(crate) name: Name,
    pub(crate) parameters: Vec<(Name, Expr)>,
}

/// The declaration of one variable. A first value is a statement of its own.
pub(crate) struct Declaration {
    pub(crate) global: bool,
    pub(crate) ty: TypeName,
    pub(crate) name: Name,
    pub(crate) mapper: Option<Mapper>,
}

/// A statement, and where it stands.
pub(crate) struct Statement {
    pub(crate) kind: StatementKind,
    pub(crate) span: Span,
}

/// The statements of the language.
pub(crate) enum StatementKind {
    Declare(Declaration),
    Assign(Expr, Expr),
    Append(Expr, Expr),
    /// Each result is a target and, if bound by name, the output it takes.
    Call(Vec<(Expr, Option<Name>)>, Call),
    /// Each condition with its block, and the block of the last `else`.
    If(Vec<(Expr, Vec<Statement>)>, Vec<Statement>),
    /// The subject, each case with its statements, and those of `default`.
    Switch(Expr, Vec<(Expr, Vec<Statement>)>, Vec<Statement>),
    Foreach {
        item: Name,
        key: Option<Name>,
        array: Expr,
        body: Vec<Statement>,
    },
    Iterate {
        counter: Name,
        body: Vec<Statement>,
        until: Expr,
    },
}

/// `name(arguments)`. An argument that is passed by name comes with that name.
pub(crate) struct Call {
    pub(crate) name: Name,
    pub(crate) arguments: Vec<(Option<Name>, Expr)>,
    pub(crate) span: Span,
}

/// A [`Call`] that is borrowed, so that some of its arguments can be left out.
#[derive(Clone, Copy)]
pub(crate) struct CallView<'a> {
    pub(crate) name: &'a Name,
    pub(crate) arguments: &'a [(Option<Name>, Expr)],
    pub(crate) span: Span,
}

impl Call {
    pub(crate) fn view(&self) -> CallView<'_> {
        CallView { name: &self.name, arguments: &self.arguments, span: self.span }
    }
}

/// An expression, and where it stands.
pub(crate) struct Expr {
    pub(crate) kind: ExprKind,
    pub(crate) span: Span,
}

/// The expressions of the language.
pub(crate) enum ExprKind {
    Int(i32),
    Float(f64),
    Text(String),
    Bool(bool),
    Variable(String),
    Index(Box<Expr>, Box<Expr>),
    Field(Box<Expr>, Name),
    Call(Box<Call>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    /// An operand, and operators with their right operands, applied from left to right.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    List(Vec<Expr>),
    /// The first value, the last, and the step if there is one.
    Range(Vec<Expr>),
    /// `{key: value, ...}`, which is a struct or a sparse array.
    Entries(Vec<(Expr, Expr)>),
}

/// The operators with two operands. `Quotient` is `%/` and `Remainder` is `%%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    Greater,
    AtMost,
    AtLeast,
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
}

impl Operator {
    /// Each operator with its spelling and how tightly it binds.
    pub(crate) const ALL: [(Operator, &str, u8); 14] = [
        (Self::Or, "||", 0),
        (Self::And, "&&", 1),
        (Self::Equal, "==", 2),
        (Self::NotEqual, "!=", 2),
        (Self::Less, "<", 3),
        (Self::Greater, ">", 3),
        (Self::AtMost, "<=", 3),
        (Self::AtLeast, ">=", 3),
        (Self::Add, "+", 4),
        (Self::Subtract, "-", 4),
        (Self::Multiply, "*", 5),
        (Self::Divide, "/", 5),
        (Self::Quotient, "%/", 5),
        (Self::Remainder, "%%", 5),
    ];

    pub(crate) fn spelling(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}
