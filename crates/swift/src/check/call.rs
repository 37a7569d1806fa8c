//! Calls: choosing among overloads, binding arguments and results, and lifting nested calls out
//! into statements so that they all start at once.

use super::checker::{Checker, Role};
use super::expression::{constant, invalid};
use super::signature::{Callee, Parameter, Signature};
use super::statement::root_name;
use crate::diagnostic::Diagnostic;
use crate::library::{Body, Library, java};
use crate::program::{Expr, ExprKind, StatementKind, Target};
use crate::source::Span;
use crate::syntax::ast::{self, CallView};
use crate::types::Type;
use crate::value::Value;

/// A call whose callee is chosen and whose arguments are in the order of its parameters.
struct BoundCall {
    signature: Signature,
    inputs: Vec<Expr>,
}

impl Checker {
    /// Makes a procedure known by its signature, before any body is checked.
    pub(super) fn declare_procedure(&mut self, definition: &ast::Procedure) {
        let mut parameters = |list: &[ast::Parameter]| -> Vec<Parameter> {
            let parameter = |it: &ast::Parameter| Parameter {
                name: it.name.text.clone(),
                ty: self.type_of(&it.ty),
                is_optional: it.default.is_some(),
            };
            list.iter().map(parameter).collect()
        };
        let outputs = parameters(&definition.outputs);
        let inputs = parameters(&definition.inputs);
        // A default is computed once, at the top level, into a variable that every call can reach.
        let defaults = definition.inputs.iter().zip(&inputs).map(|(written, input)| {
            let default = written.default.as_ref()?;
            let value = self.typed(default, &input.ty);
            let (target, _) = self.temporary(&input.name, input.ty.clone(), default.span);
            self.emit_assignment(target, &input.name, value, default.span);
            Some(self.scope().usage.len() - 1)
        });
        let defaults = defaults.collect();
        let required = |inputs: &[Parameter]| {
            inputs
                .iter()
                .filter(|it| !it.is_optional)
                .map(|it| it.ty.to_string())
                .collect::<Vec<_>>()
        };
        let name = &definition.name;
        let index = self.signatures.len();
        let rivals = self.overloads.entry(name.text.clone()).or_default();
        let rival = rivals
            .iter()
            .map(|at| &self.signatures[*at])
            .find(|other| required(&other.inputs) == required(&inputs));
        let error = rival.map(|rival| {
            rival.explain(Diagnostic::at(
                name.span,
                format!("`{}` is defined twice with the same inputs", name.text),
            ))
        });
        rivals.push(index);
        if let Some(error) = error {
            self.report(error);
        }
        let text = format!("{}({})", name.text, required(&inputs).join(", "));
        self.signatures.push(Signature {
            outputs,
            inputs,
            takes_more: false,
            callee: Callee::Procedure { index, defined_at: name.span, defaults },
            text,
        });
    }

    /// A hidden variable of the current block, as a target and as a value.
    fn temporary(&mut self, name: &str, ty: Type, span: Span) -> (Target, Expr) {
        let index = self.hidden(name, ty.clone(), Role::Local, span);
        let found = self.found(self.scopes.len() - 1, index);
        let target = Target {
            variable: found.slot,
            steps: Vec::new(),
            regions: found.regions,
            ty: found.ty,
        };
        (target, Expr { kind: ExprKind::Variable(found.slot), ty, span })
    }

    /// Every procedure and function called `name`. If there is none, that is reported.
    fn candidates(&mut self, name: &ast::Name) -> Vec<Signature> {
        let own = self
            .overloads
            .get(&name.text)
            .into_iter()
            .flatten()
            .map(|at| self.signatures[*at].clone());
        let built_in = self
            .library
            .named(if name.text == "@" { "filename" } else { &name.text })
            .map(Signature::of);
        let candidates: Vec<_> = own.chain(built_in).collect();
        if candidates.is_empty() {
            let error = Diagnostic::at(
                name.span,
                format!("there is no procedure or function `{}`", name.text),
            );
            let is_in = |library: Library| library.named(&name.text).next().is_some();
            self.report(if is_in(Library::V2) {
                error.help("add `import \"stdlib.v2\";`, which replaces the older library")
            } else if is_in(Library::Legacy) {
                let error = error.note(
                    "it belongs to the older library, which `import \"stdlib.v2\";` replaces",
                );
                match name.text.as_str() {
                    "tracef" | "printf" => error.help("use `trace`, as in `trace(\"n = \" + n);`"),
                    _ => error,
                }
            } else {
                error.suggest(
                    &name.text,
                    self.overloads.keys().map(String::as_str).chain(self.library.names()),
                )
            });
        }
        candidates
    }

    fn bind(&mut self, call: &ast::Call) -> Option<BoundCall> {
        if call.name.text == "java" && !self.overloads.contains_key("java") {
            return self.bind_java(call);
        }
        let candidates = self.candidates(&call.name);
        self.bind_to_one_of(&candidates, call.view())
    }

    /// `java("class", "method", ...)` is a call of the built-in function that stands for the method.
    fn bind_java(&mut self, call: &ast::Call) -> Option<BoundCall> {
        let text_at = |position: usize| match &call.arguments.get(position)?.1.kind {
            ast::ExprKind::Text(text) => Some(text.as_str()),
            _ => None,
        };
        let Some((class, method)) = text_at(0).zip(text_at(1)) else {
            let message = "`java` needs the names of a class and a method, each in quotes";
            self.report(Diagnostic::at(call.span, message));
            return None;
        };
        let candidates: Vec<_> = java::overloads(class, method).map(Signature::of).collect();
        if candidates.is_empty() {
            let message =
                format!("`{class}.{method}` is not supported: regatta has no Java runtime");
            let name = format!("{}.{method}", class.trim_start_matches("java.lang."));
            let error = Diagnostic::at(call.span, message).suggest(&name, java::names());
            self.report(error.note(
                "`java` serves `Math`, `System.getProperty`, `System.getenv` and the parsing of \
                 numbers; for anything else, write an app",
            ));
            return None;
        }
        self.bind_to_one_of(
            &candidates,
            CallView { arguments: &call.arguments[2..], ..call.view() },
        )
    }

    /// Chooses the overload that fits best, and puts the arguments in the order of its parameters.
    fn bind_to_one_of(&mut self, candidates: &[Signature], call: CallView) -> Option<BoundCall> {
        let mut possible: Vec<_> =
            candidates.iter().filter_map(|it| Some((it, it.positions(call).ok()?))).collect();
        let arguments: Vec<Expr> = (call.arguments.iter().enumerate())
            .map(|(at, (_, argument))| {
                let hint = if let [(only, positions)] = &possible[..] {
                    only.inputs.get(positions[at])
                } else {
                    None
                };
                self.value(
                    argument,
                    hint.map(|input| &input.ty).filter(|ty| !matches!(ty, Type::Unknown)),
                )
            })
            .collect();
        let mut fitting = Vec::new();
        for (at, (signature, positions)) in possible.iter().enumerate() {
            if let Some(conversions) = signature.conversions(positions, &arguments) {
                fitting.push((conversions, at));
            }
        }
        let best = match fitting.into_iter().min() {
            Some((_, at)) => Some(at),
            // With one candidate, each argument that does not fit gets an error of its own.
            None if possible.len() == 1 => Some(0),
            None => None,
        };
        let Some((signature, positions)) = best.map(|at| possible.swap_remove(at)) else {
            self.mismatch(call, candidates, &arguments);
            return None;
        };
        let mut inputs: Vec<Option<Expr>> =
            (0..arguments.len().max(signature.inputs.len())).map(|_| None).collect();
        for (at, argument) in positions.into_iter().zip(arguments) {
            inputs[at] = Some(self.coerce(
                argument,
                signature.inputs.get(at).map_or(&Type::Unknown, |input| &input.ty),
            ));
        }
        let default = |at: usize| match &signature.callee {
            Callee::Procedure { defaults, .. } if let Some(index) = defaults[at] => {
                let found = self.found(0, index);
                Expr { kind: ExprKind::Variable(found.slot), ty: found.ty, span: call.span }
            }
            _ => constant(Value::Nothing, Type::Unknown, call.span),
        };
        let inputs: Vec<Expr> = inputs
            .into_iter()
            .enumerate()
            .map(|(at, input)| input.unwrap_or_else(|| default(at)))
            .collect();
        if let Callee::Function(function) = signature.callee
            && let Some(first) = inputs.first().filter(|first| !matches!(first.ty, Type::Unknown))
            && let Some(wanted) = function.refuses(&first.ty)
        {
            let name = function.name();
            self.report(Diagnostic::at(
                first.span,
                format!("`{name}` takes {wanted}, and this is `{}`", first.ty),
            ));
        }
        Some(BoundCall { signature: signature.clone(), inputs })
    }

    /// Reports that a call fits none of its candidates.
    fn mismatch(&mut self, call: CallView, candidates: &[Signature], arguments: &[Expr]) {
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty.to_string()).collect();
        let general = Diagnostic::at(
            call.span,
            format!("`{}` does not take ({})", call.name.text, types.join(", ")),
        );
        match candidates {
            [] => {}
            [only] => self.report(only.explain(only.positions(call).err().unwrap_or(general))),
            all => self.report(
                all.iter().fold(general, |error, it| error.note(format!("there is {}", it.text))),
            ),
        }
    }

    /// A call within an expression.
    pub(super) fn call_value(&mut self, call: &ast::Call, hint: Option<&Type>) -> Expr {
        match self.bind(call) {
            Some(bound) => self.bound_value(bound, call, hint),
            None => invalid(call.span),
        }
    }

    fn bound_value(&mut self, bound: BoundCall, call: &ast::Call, hint: Option<&Type>) -> Expr {
        let name = &call.name.text;
        let span = call.span;
        let [output] = &bound.signature.outputs[..] else {
            self.wrong_results(&bound.signature, call, 1);
            return invalid(span);
        };
        let ty = match (&output.ty, hint) {
            (Type::Unknown, Some(wanted)) if wanted.has_leaf(|leaf| !leaf.is_primitive()) => {
                self.report(Diagnostic::at(
                    span,
                    format!("`{name}` reads numbers, strings and booleans, not `{wanted}`"),
                ));
                Type::Unknown
            }
            (Type::Unknown, Some(wanted)) => wanted.clone(),
            (Type::Unknown, None) => Type::Text,
            (ty, _) => ty.clone(),
        };
        let in_app = self.app_globals.is_some();
        match bound.signature.callee {
            Callee::Function(function) if !matches!(function.body, Body::Write(_)) => {
                let value =
                    Expr { kind: ExprKind::Function(function, bound.inputs), ty: ty.clone(), span };
                if !function.has_effects() || in_app {
                    return value;
                }
                let (target, variable) = self.temporary(&format!("{name}(...)"), ty, span);
                self.emit_assignment(target, name, value, span);
                variable
            }
            _ if in_app => {
                let error =
                    Diagnostic::at(span, format!("`{name}` cannot be called within an app"));
                self.report(error.help("call it outside, and pass the result as an argument"));
                invalid(span)
            }
            _ => {
                let (target, variable) = self.temporary(&format!("{name}(...)"), ty, span);
                self.emit_call(bound, vec![target], name, span);
                variable
            }
        }
    }

    fn wrong_results(&mut self, signature: &Signature, call: &ast::Call, taken: usize) {
        let count =
            |count| if count == 1 { "1 value".to_owned() } else { format!("{count} values") };
        let message = format!(
            "`{}` returns {}, and this takes {}",
            call.name.text,
            count(signature.outputs.len()),
            count(taken)
        );
        self.report(signature.explain(Diagnostic::at(call.span, message)));
    }

    /// `target = call`. A procedure writes straight into the target, so its files get the target's
    /// names.
    pub(super) fn assign_call(
        &mut self,
        target: Target,
        label: &str,
        call: &ast::Call,
        span: Span,
    ) {
        let Some(bound) = self.bind(call) else { return };
        let makes_target = match bound.signature.callee {
            Callee::Function(function) => matches!(function.body, Body::Write(_)),
            _ => true,
        };
        if makes_target
            && matches!(&bound.signature.outputs[..], [output] if output.ty.matches(&target.ty))
        {
            return self.emit_call(
                bound,
                vec![target],
                &format!("{label} = {}", call.name.text),
                span,
            );
        }
        let value = self.bound_value(bound, call, Some(&target.ty));
        let value = self.coerce(value, &target.ty);
        self.emit_assignment(target, label, value, span);
    }

    /// `(a, b) = f(...)`, or a call whose results are not taken.
    pub(super) fn call_statement(
        &mut self,
        results: &[(ast::Expr, Option<ast::Name>)],
        call: &ast::Call,
        span: Span,
    ) {
        let mut targets: Vec<_> =
            results.iter().map(|(target, _)| self.whole_target(target)).collect();
        if let [(only, None)] = results {
            return self.assign_call(targets.remove(0), root_name(only), call, span);
        }
        let Some(bound) = self.bind(call) else { return };
        let outputs = &bound.signature.outputs;
        if let Callee::Function(function) = &bound.signature.callee
            && results.is_empty()
            && outputs.len() < 2
            && (outputs.is_empty() || matches!(function.body, Body::System))
        {
            let value =
                Expr { kind: ExprKind::Function(function, bound.inputs), ty: Type::Unknown, span };
            return self.emit(StatementKind::Evaluate(value), span, &call.name.text, Vec::new());
        }
        if outputs.len() != results.len() {
            return self.wrong_results(&bound.signature, call, results.len());
        }
        let mut ordered: Vec<Option<Target>> = outputs.iter().map(|_| None).collect();
        for (position, ((written, label), target)) in results.iter().zip(targets).enumerate() {
            let named = |label: &ast::Name| {
                outputs.iter().position(|output| output.name == label.text).ok_or(label.clone())
            };
            let error = match label.as_ref().map_or(Ok(position), named) {
                Err(label) => Diagnostic::at(
                    label.span,
                    format!("`{}` has no output `{}`", call.name.text, label.text),
                )
                .suggest(&label.text, outputs.iter().map(|output| &output.name)),
                Ok(at) if !outputs[at].ty.matches(&target.ty) => {
                    let Parameter { name, ty, .. } = &outputs[at];
                    Diagnostic::at(
                        written.span,
                        format!("this is `{}`, but the output `{name}` is `{ty}`", target.ty),
                    )
                }
                Ok(at) if ordered[at].is_some() => Diagnostic::at(
                    written.span,
                    format!("the output `{}` is taken twice", outputs[at].name),
                ),
                Ok(at) => {
                    ordered[at] = Some(target);
                    continue;
                }
            };
            self.report(bound.signature.explain(error));
        }
        let label = format!(
            "{} = {}",
            results.first().map_or("", |(first, _)| root_name(first)),
            call.name.text
        );
        self.emit_call(bound, ordered.into_iter().flatten().collect(), &label, span);
    }

    fn emit_call(&mut self, bound: BoundCall, mut outputs: Vec<Target>, label: &str, span: Span) {
        let writes = outputs.iter().flat_map(|target| target.regions.clone()).collect();
        let kind = match bound.signature.callee {
            Callee::Procedure { index: procedure, .. } => {
                StatementKind::Call { procedure, outputs, inputs: bound.inputs }
            }
            Callee::Function(function) => {
                let Some(target) = outputs.pop() else { return };
                StatementKind::Write(
                    target,
                    Expr { kind: ExprKind::Function(function, bound.inputs), ty: Type::Text, span },
                )
            }
        };
        self.emit(kind, span, label, writes);
    }
}
