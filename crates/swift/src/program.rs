//! A script after checking: names are resolved, and every call that runs a procedure is a
//! statement.

use std::ops::Range;
use std::rc::Rc;

use crate::key::Key;
use crate::library::Function;
use crate::mapper_kind::MapperKind;
use crate::source::Span;
use crate::syntax::ast::Operator;
use crate::types::Type;
use crate::value::Value;

/// A script that is ready to evaluate.
pub struct Program {
    pub(crate) main: Block,
    pub(crate) procedures: Vec<Procedure>,
    /// The place of each statement, by its number.
    pub(crate) spans: Vec<Span>,
    /// How many `foreach` statements there are.
    pub(crate) loops: usize,
}

impl Program {
    /// The names of the script's apps.
    pub fn app_names(&self) -> impl Iterator<Item = &str> {
        let apps = self.procedures.iter().filter(|procedure| procedure.app.is_some());
        apps.map(|procedure| &*procedure.name)
    }
}

/// The number of a *region*: a field of a struct variable, or the whole of any other variable.
/// Writers are tracked by region, so one field can be complete while another is still written.
pub(crate) type Region = u32;

/// A declared variable, a parameter, or one that the checker added to hold a result.
pub(crate) struct Variable {
    pub(crate) name: Rc<str>,
    pub(crate) ty: Type,
    /// Tells it from the block's other variables. Unlike a line number, it survives edits elsewhere.
    pub(crate) stable_id: u64,
    /// One region for each field of a struct, or one for the whole.
    pub(crate) regions: Range<Region>,
    /// The slot of the hidden variable that is set when this one's mapper is ready.
    pub(crate) mapped: Option<usize>,
}

/// The script's top level, or the body of a procedure, loop or branch.
#[derive(Default)]
pub(crate) struct Block {
    pub(crate) variables: Vec<Variable>,
    /// How many of the variables are supplied from outside: parameters and loop variables.
    pub(crate) supplied_count: usize,
    pub(crate) statements: Vec<Statement>,
}

/// An app, or a procedure written in Swift.
pub(crate) struct Procedure {
    pub(crate) name: Rc<str>,
    /// How many outputs it has. The block's supplied variables are the outputs, then the inputs.
    pub(crate) output_count: usize,
    pub(crate) block: Block,
    pub(crate) app: Option<App>,
}

/// What an app runs.
pub(crate) struct App {
    pub(crate) commands: Vec<Command>,
    /// The key and value of each `profile` line.
    pub(crate) profile: Vec<(Expr, Expr)>,
    /// The top-level positions of the global variables that it names, which are inputs too.
    pub(crate) globals: Vec<usize>,
}

/// One command of an app, with its words still to be computed.
pub(crate) struct Command {
    pub(crate) program: String,
    pub(crate) arguments: Vec<Expr>,
    /// Where `stdin`, `stdout` and `stderr` go, if they are redirected.
    pub(crate) streams: [Option<Expr>; 3],
}

/// A statement, which runs side by side with the others of its block.
pub(crate) struct Statement {
    pub(crate) kind: StatementKind,
    /// Its position among all the statements of the program.
    pub(crate) number: u32,
    /// Tells it from the block's other statements. Unlike `number`, it survives edits elsewhere.
    pub(crate) stable_id: u64,
    /// What it may write, sorted. A region closes when every statement that lists it has finished.
    pub(crate) writes: Vec<Region>,
}

/// What a statement does.
pub(crate) enum StatementKind {
    /// Sets up a variable's mapper.
    Map(Mapper),
    Assign(Target, Expr),
    /// `writeData` or `write`: the text goes to the target's file.
    Write(Target, Expr),
    /// Calls the procedure at this position in [`Program::procedures`].
    Call {
        procedure: usize,
        outputs: Vec<Target>,
        inputs: Vec<Expr>,
    },
    /// Calls a built-in function for its effect, such as `trace`.
    Evaluate(Expr),
    /// Runs the first arm whose test is true, or equals the subject if there is one.
    Choose {
        subject: Option<Expr>,
        arms: Vec<(Expr, Block)>,
        otherwise: Block,
    },
    Foreach(Foreach),
    /// Runs `body` again and again, until the condition `until` holds.
    Iterate {
        body: Block,
        /// The scope of `until`, within `body`. It has the next count, and the calls that `until` makes.
        test: Block,
        until: Expr,
    },
}

/// A `foreach` loop.
pub(crate) struct Foreach {
    pub(crate) array: Expr,
    pub(crate) body: Block,
    /// Its position among the program's `foreach` loops.
    pub(crate) number: usize,
    /// The regions of `array` that `body` adds to, so that the loop feeds itself.
    pub(crate) fed_regions: Vec<Region>,
}

/// The mapper in a variable's declaration.
pub(crate) struct Mapper {
    /// The variable's position in the current block.
    pub(crate) slot: usize,
    pub(crate) kind: MapperKind,
    pub(crate) parameters: Vec<(String, Expr)>,
    /// Nothing assigns the variable, so the mapper fills it.
    pub(crate) is_input: bool,
}

/// Where a variable is found: at a position in the top level, or in the block that is `up` levels
/// outside the current one.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Global(usize),
    Local { up: usize, slot: usize },
}

/// The left side of an assignment: a variable, or a part of one.
pub(crate) struct Target {
    pub(crate) variable: Slot,
    pub(crate) steps: Vec<Step>,
    pub(crate) regions: Range<Region>,
    pub(crate) ty: Type,
}

/// One step from an array or struct to a part of it. `Append` is the new element of `<<`.
pub(crate) enum Step {
    Key(Expr),
    Field(Key),
    Append,
}

/// An expression whose type is known.
pub(crate) struct Expr {
    pub(crate) kind: ExprKind,
    pub(crate) ty: Type,
    pub(crate) span: Span,
}

/// How an expression is computed.
pub(crate) enum ExprKind {
    Constant(Value),
    Variable(Slot),
    /// An element or a field.
    Part(Box<Expr>, Box<Step>),
    /// One field of every element.
    Column(Box<Expr>, Key),
    /// An operand, and operators with their right operands, applied from left to right.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    /// An array or struct literal.
    Compose(Vec<(Step, Expr)>),
    /// The first value, the last, and the step.
    Range(Box<[Expr; 3]>),
    Function(&'static Function, Vec<Expr>),
}
