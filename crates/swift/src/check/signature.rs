//! What a procedure or function takes and gives, and how a call's arguments fit that.

use crate::diagnostic::Diagnostic;
use crate::library::Function;
use crate::program::Expr;
use crate::source::Span;
use crate::syntax::ast::CallView;
use crate::types::Type;

/// What a procedure or a built-in function takes and gives.
#[derive(Clone)]
pub(super) struct Signature {
    pub(super) outputs: Vec<Parameter>,
    pub(super) inputs: Vec<Parameter>,
    /// Whether any number of further arguments may follow, as for `trace`.
    pub(super) takes_more: bool,
    pub(super) callee: Callee,
    /// The signature as errors show it.
    pub(super) text: String,
}

/// One input or output. A built-in function's has a name only if it is optional.
#[derive(Clone)]
pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) ty: Type,
    pub(super) is_optional: bool,
}

/// What a call runs.
#[derive(Clone)]
pub(super) enum Callee {
    Procedure {
        /// Its position among the script's procedures.
        index: usize,
        defined_at: Span,
        /// For each input that has a default, the top-level variable that holds it.
        defaults: Vec<Option<usize>>,
    },
    Function(&'static Function),
}

impl Signature {
    pub(super) fn of(function: &'static Function) -> Self {
        let parameter = |(name, ty): (&str, Type)| Parameter {
            name: name.into(),
            ty,
            is_optional: !name.is_empty(),
        };
        Signature {
            outputs: function.result().map(|ty| parameter(("", ty))).into_iter().collect(),
            inputs: function.parameters().map(parameter).collect(),
            takes_more: function.signature.contains("..."),
            callee: Callee::Function(function),
            text: function.signature.into(),
        }
    }

    /// The parameter that each argument goes to.
    pub(super) fn positions(&self, call: CallView) -> Result<Vec<usize>, Diagnostic> {
        let name = &call.name.text;
        let is_named = |input: &Parameter| {
            call.arguments
                .iter()
                .any(|(label, _)| label.as_ref().is_some_and(|it| it.text == input.name))
        };
        let by_position =
            |input: &Parameter| !input.is_optional || matches!(self.callee, Callee::Function(_));
        let free = (0..self.inputs.len())
            .filter(|at| by_position(&self.inputs[*at]) && !is_named(&self.inputs[*at]));
        let mut free = free.chain((self.inputs.len()..).take_while(|_| self.takes_more));
        let mut positions = Vec::new();
        for (label, argument) in call.arguments {
            positions.push(match label {
                None => free.next().ok_or_else(|| {
                    let error =
                        Diagnostic::at(argument.span, format!("too many arguments for `{name}`"));
                    let optional =
                        self.inputs.iter().find(|input| !by_position(input) && !is_named(input));
                    let advice = optional.map(|input| {
                        format!("an optional input is passed by name: `{} = ...`", input.name)
                    });
                    error.help_if(advice)
                })?,
                Some(label) => {
                    match self.inputs.iter().position(|input| input.name == label.text) {
                        Some(at) if !positions.contains(&at) => at,
                        Some(_) => {
                            return Err(Diagnostic::at(
                                label.span,
                                format!("`{}` is given twice", label.text),
                            ));
                        }
                        None => {
                            let error = Diagnostic::at(
                                label.span,
                                format!("`{name}` has no input `{}`", label.text),
                            );
                            return Err(error.suggest(
                                &label.text,
                                self.inputs.iter().map(|input| &input.name),
                            ));
                        }
                    }
                }
            });
        }
        match self
            .inputs
            .iter()
            .enumerate()
            .find(|(at, input)| !input.is_optional && !positions.contains(at))
        {
            Some((_, input)) => {
                let wanted = format!("{} {}", input.ty, input.name);
                Err(Diagnostic::at(
                    call.span,
                    format!("`{name}` is missing its argument `{}`", wanted.trim_end()),
                ))
            }
            None => Ok(positions),
        }
    }

    /// How many arguments must be turned into floats, if the call fits at all.
    pub(super) fn cost(&self, positions: &[usize], arguments: &[Expr]) -> Option<usize> {
        let mut pairs = positions
            .iter()
            .zip(arguments)
            .filter_map(|(at, argument)| Some((&argument.ty, &self.inputs.get(*at)?.ty)));
        pairs.try_fold(0, |cost, (found, wanted)| match (found, wanted) {
            (Type::Int, Type::Float) => Some(cost + 1),
            _ => found.matches(wanted).then_some(cost),
        })
    }

    /// Adds to `error` where the callee is defined, or what it takes.
    pub(super) fn explain(&self, error: Diagnostic) -> Diagnostic {
        match self.callee {
            Callee::Procedure { defined_at, .. } => error.label(defined_at, "defined here"),
            Callee::Function(_) => error.note(format!("built in: {}", self.text)),
        }
    }
}
