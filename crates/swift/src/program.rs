//! A script after checking: names are resolved, and every call that runs a procedure is a
//! statement.

use std::ops::Range;
use std::rc::Rc;

use crate::library::Function;
use crate::mapping::MapperKind;
use crate::source::Span;
use crate::syntax::ast::Operator;
use crate::types::Type;
use crate::value::{Key, Value};

/// A script that is ready to evaluate.
pub struct Program {
    pub(crate) main: Block,
    pub(crate) procedures: Vec<Procedure>,
    /// The place of each statement, by its number.
    pub(crate) spans: Vec<Span>,
    /// How many `foreach` statements there are.
    pub(crate) loops: usize,
}

/// What closes as one: a field of a struct variable, or the whole of any other variable.
pub(crate) type Region = u32;

pub(crate) struct Variable {
    pub(crate) name: Rc<str>,
    pub(crate) ty: Type,
    /// Tells variables of one name apart without depending on line numbers, which edits change.
    pub(crate) salt: u64,
    pub(crate) regions: Range<Region>,
    /// The slot of the hidden variable that is set when this one's mapper is ready.
    pub(crate) mapped: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Block {
    pub(crate) variables: Vec<Variable>,
    /// How many of the variables are supplied from outside: parameters and loop variables.
    pub(crate) bound: usize,
    pub(crate) statements: Vec<Statement>,
}

pub(crate) struct Procedure {
    pub(crate) name: Rc<str>,
    /// The block's bound variables are the outputs, then the inputs.
    pub(crate) outputs: usize,
    pub(crate) block: Block,
    pub(crate) app: Option<App>,
}

pub(crate) struct App {
    pub(crate) commands: Vec<Command>,
    pub(crate) profile: Vec<(Expr, Expr)>,
    /// The globals it names, which are inputs too.
    pub(crate) globals: Vec<usize>,
}

pub(crate) struct Command {
    pub(crate) program: String,
    pub(crate) arguments: Vec<Expr>,
    pub(crate) streams: [Option<Expr>; 3],
}

pub(crate) struct Statement {
    pub(crate) kind: StatementKind,
    pub(crate) number: u32,
    /// As for [`Variable::salt`].
    pub(crate) salt: u64,
    /// What it may write, sorted. A region closes when every statement that lists it has finished.
    pub(crate) writes: Vec<Region>,
}

pub(crate) enum StatementKind {
    Map(Mapper),
    Assign(Target, Expr),
    /// `writeData` or `write`: the text goes to the target's file.
    Write(Target, Expr),
    Call {
        procedure: usize,
        outputs: Vec<Target>,
        inputs: Vec<Expr>,
    },
    Evaluate(Expr),
    /// Runs the first arm whose test is true, or equals the subject if there is one.
    Choose {
        subject: Option<Expr>,
        arms: Vec<(Expr, Block)>,
        otherwise: Block,
    },
    Foreach(Foreach),
    /// `test` lies within `body`, binds the next count, and holds the calls that `until` makes.
    Iterate {
        body: Block,
        test: Block,
        until: Expr,
    },
}

pub(crate) struct Foreach {
    pub(crate) array: Expr,
    pub(crate) body: Block,
    pub(crate) number: usize,
    /// The regions that the body writes and the loop also walks.
    pub(crate) feeds: Vec<Region>,
}

pub(crate) struct Mapper {
    pub(crate) slot: usize,
    pub(crate) kind: MapperKind,
    pub(crate) parameters: Vec<(String, Expr)>,
    /// Nothing assigns the variable, so the mapper fills it.
    pub(crate) is_input: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Global(usize),
    Local { up: usize, slot: usize },
}

pub(crate) struct Target {
    pub(crate) variable: Slot,
    pub(crate) steps: Vec<Step>,
    pub(crate) regions: Range<Region>,
    pub(crate) ty: Type,
}

pub(crate) enum Step {
    Key(Expr),
    Field(Key),
    Append,
}

pub(crate) struct Expr {
    pub(crate) kind: ExprKind,
    pub(crate) ty: Type,
    pub(crate) span: Span,
}

pub(crate) enum ExprKind {
    Constant(Value),
    Variable(Slot),
    Part(Box<Expr>, Box<Step>),
    /// One field of every element.
    Column(Box<Expr>, Key),
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    /// An array or struct literal.
    Compose(Vec<(Step, Expr)>),
    Range(Box<[Expr; 3]>),
    Function(&'static Function, Vec<Expr>),
}
