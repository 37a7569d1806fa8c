//! What a procedure or function takes and gives, and how a call's arguments fit that.

use crate::diagnostic::Diagnostic;
use crate::library::Function;
use crate::program::Expr;
use crate::source::Span;
use crate::syntax::ast::{CallView, Name};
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

/// One input or output. A procedure's parameters all have names. Of a built-in function's, only the
/// optional ones do, and the others have an empty `name`.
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
        /// One entry for each input. If the input has a default value, the entry is the position of
        /// the top-level variable that holds that value.
        defaults: Vec<Option<usize>>,
    },
    Function(&'static Function),
}

/// Whether `call` passes `input` by name.
fn is_named_in(call: CallView, input: &Parameter) -> bool {
    let mut labels = call.arguments.iter().filter_map(|(label, _)| label.as_ref());
    labels.any(|label| label.text == input.name)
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

    /// For each argument of `call`, the position of the input that it goes to.
    pub(super) fn positions(&self, call: CallView) -> Result<Vec<usize>, Diagnostic> {
        let mut unnamed_inputs = (0..self.inputs.len()).filter(|at| {
            let input = &self.inputs[*at];
            self.may_go_by_position(input) && !is_named_in(call, input)
        });
        let mut further_positions = self.inputs.len()..;
        let mut positions = Vec::new();
        for (label, argument) in call.arguments {
            if let Some(label) = label {
                positions.push(self.position_named(label, call, &positions)?);
            } else if let Some(position) = unnamed_inputs.next() {
                positions.push(position);
            } else if self.takes_more {
                positions.extend(further_positions.next());
            } else {
                return Err(self.too_many_arguments(call, argument.span));
            }
        }
        for (position, input) in self.inputs.iter().enumerate() {
            if !input.is_optional && !positions.contains(&position) {
                let wanted = format!("{} {}", input.ty, input.name);
                let message =
                    format!("`{}` is missing its argument `{}`", call.name.text, wanted.trim_end());
                return Err(Diagnostic::at(call.span, message));
            }
        }
        Ok(positions)
    }

    /// A procedure's optional inputs can be passed only by name.
    fn may_go_by_position(&self, input: &Parameter) -> bool {
        !input.is_optional || matches!(self.callee, Callee::Function(_))
    }

    /// The position of the input that `label` names, unless it is among those already `taken`.
    fn position_named(
        &self,
        label: &Name,
        call: CallView,
        taken: &[usize],
    ) -> Result<usize, Diagnostic> {
        let Some(position) = self.inputs.iter().position(|input| input.name == label.text) else {
            let message = format!("`{}` has no input `{}`", call.name.text, label.text);
            let names = self.inputs.iter().map(|input| &input.name);
            return Err(Diagnostic::at(label.span, message).suggest(&label.text, names));
        };
        if taken.contains(&position) {
            return Err(Diagnostic::at(label.span, format!("`{}` is given twice", label.text)));
        }
        Ok(position)
    }

    /// The error for the argument at `span`, for which no input is left.
    fn too_many_arguments(&self, call: CallView, span: Span) -> Diagnostic {
        let error = Diagnostic::at(span, format!("too many arguments for `{}`", call.name.text));
        let needs_name =
            |input: &&Parameter| !self.may_go_by_position(input) && !is_named_in(call, input);
        match self.inputs.iter().find(needs_name) {
            Some(input) => {
                error.help(format!("an optional input is passed by name: `{} = ...`", input.name))
            }
            None => error,
        }
    }

    /// How many arguments must be turned into floats, if the call fits at all.
    pub(super) fn conversions(&self, positions: &[usize], arguments: &[Expr]) -> Option<usize> {
        let mut conversions = 0;
        for (position, argument) in positions.iter().zip(arguments) {
            let Some(input) = self.inputs.get(*position) else { continue };
            if matches!((&argument.ty, &input.ty), (Type::Int, Type::Float)) {
                conversions += 1;
            } else if !argument.ty.matches(&input.ty) {
                return None;
            }
        }
        Some(conversions)
    }

    /// Adds to `error` where the callee is defined, or what it takes.
    pub(super) fn explain(&self, error: Diagnostic) -> Diagnostic {
        match self.callee {
            Callee::Procedure { defined_at, .. } => error.label(defined_at, "defined here"),
            Callee::Function(_) => error.note(format!("built in: {}", self.text)),
        }
    }
}
