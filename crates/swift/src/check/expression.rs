//! Expressions and their types.

use std::rc::Rc;

use super::checker::Checker;
use crate::diagnostic::Diagnostic;
use crate::key::Key;
use crate::library::Library;
use crate::program::{Expr, ExprKind, Slot, Step};
use crate::source::Span;
use crate::syntax::ast::{self, Operator};
use crate::types::{StructType, Type};
use crate::value::Value;

pub(super) fn constant(value: impl Into<Value>, ty: Type, span: Span) -> Expr {
    Expr { kind: ExprKind::Constant(value.into()), ty, span }
}

/// Stands in for an expression whose error has been reported.
pub(super) fn invalid(span: Span) -> Expr {
    constant(Value::Nothing, Type::Unknown, span)
}

/// `operand OPERATOR value`, which is how the unary operators and promotion are expressed.
fn combined(operand: Expr, operator: Operator, value: impl Into<Value>, ty: Type) -> Expr {
    let span = operand.span;
    let value = constant(value, ty.clone(), span);
    Expr { kind: ExprKind::Chain(Box::new(operand), vec![(operator, value)]), ty, span }
}

/// The type of `left OPERATOR right`, if there is such an operation.
fn result_type(left: &Type, operator: Operator, right: &Type) -> Option<Type> {
    use Operator::*;
    let numbers = left.is_number() && right.is_number();
    match (operator, left, right) {
        (_, Type::Unknown, _) | (_, _, Type::Unknown) => Some(Type::Unknown),
        (Or | And, Type::Bool, Type::Bool) => Some(Type::Bool),
        (Equal | NotEqual, ..) if numbers || (left.is_primitive() && left.matches(right)) => {
            Some(Type::Bool)
        }
        (Less | Greater | AtMost | AtLeast, ..) if numbers => Some(Type::Bool),
        (Add, Type::Text, _) | (Add, _, Type::Text) => Some(Type::Text),
        (Add | Subtract | Multiply | Remainder, Type::Int, Type::Int) => Some(Type::Int),
        (Quotient, ..) if numbers => Some(Type::Int),
        (Add | Subtract | Multiply | Remainder | Divide, ..) if numbers => Some(Type::Float),
        _ => None,
    }
}

impl Checker {
    /// An expression that must have the type `wanted`.
    pub(super) fn typed(&mut self, expr: &ast::Expr, wanted: &Type) -> Expr {
        let checked = self.value(expr, Some(wanted));
        self.coerce(checked, wanted)
    }

    pub(super) fn coerce(&mut self, expr: Expr, wanted: &Type) -> Expr {
        let advice = match (&expr.ty, wanted) {
            (found, _) if found.matches(wanted) => return expr,
            (Type::Int, Type::Float) => {
                return combined(expr, Operator::Multiply, 1.0, Type::Float);
            }
            (Type::Float, Type::Int) => {
                Some("`/` always gives a `float`; use `%/`, or convert with `toInt`")
            }
            (Type::Text, Type::Int) if self.library == Library::V2 => {
                Some("convert it with `parseInt`")
            }
            (Type::Text, Type::Int) => Some("convert it with `toInt`"),
            (Type::Int | Type::Float | Type::Bool, Type::Text) => {
                Some("convert it with `toString`")
            }
            (Type::File(_), Type::Text) => Some("`filename` gives a file's name"),
            (Type::Text, Type::File(_)) => {
                Some("a file gets its name from a mapper: `f <\"name\">`")
            }
            _ => None,
        };
        let error = Diagnostic::at(expr.span, format!("expected `{wanted}`, found `{}`", expr.ty));
        self.report(error.help_if(advice));
        invalid(expr.span)
    }

    /// Any expression. `hint` is the type that its place calls for, which literals and reads need.
    pub(super) fn value(&mut self, expr: &ast::Expr, hint: Option<&Type>) -> Expr {
        let span = expr.span;
        match &expr.kind {
            ast::ExprKind::Int(number) => constant(*number, Type::Int, span),
            ast::ExprKind::Float(number) => constant(*number, Type::Float, span),
            ast::ExprKind::Text(text) => constant(text.as_str(), Type::Text, span),
            ast::ExprKind::Bool(truth) => constant(*truth, Type::Bool, span),
            ast::ExprKind::Variable(name) => self.variable(name, span),
            ast::ExprKind::Index(base, key) => {
                let base = self.value(base, None);
                let (key, ty) = self.element(&base.ty, base.span, key);
                Expr { kind: ExprKind::Part(Box::new(base), Box::new(Step::Key(key))), ty, span }
            }
            ast::ExprKind::Field(base, name) => self.select(base, name, span),
            ast::ExprKind::Call(call) => self.call_value(call, hint),
            ast::ExprKind::Not(operand) => {
                combined(self.typed(operand, &Type::Bool), Operator::Equal, false, Type::Bool)
            }
            ast::ExprKind::Negate(operand) => {
                let operand = self.number(operand);
                let ty = operand.ty.clone();
                combined(operand, Operator::Multiply, -1, ty)
            }
            ast::ExprKind::Chain(first, rest) => self.chain(first, rest, span),
            ast::ExprKind::List(items) => {
                let keys = (0..).map(|index| constant(index, Type::Int, span));
                self.array(keys.zip(items).collect(), Type::Int, hint, span)
            }
            ast::ExprKind::Range(bounds) => self.range(bounds, span),
            ast::ExprKind::Entries(entries) => self.entries(entries, hint, span),
        }
    }

    fn number(&mut self, expr: &ast::Expr) -> Expr {
        let checked = self.value(expr, None);
        if checked.ty.is_number() { checked } else { self.coerce(checked, &Type::Int) }
    }

    fn variable(&mut self, name: &str, span: Span) -> Expr {
        match name {
            _ if self.library != Library::V2 || self.find(name).is_some() => {}
            "PI" => return constant(std::f64::consts::PI, Type::Float, span),
            "E" => return constant(std::f64::consts::E, Type::Float, span),
            _ => {}
        }
        let Some(found) = self.resolve(name, span) else { return invalid(span) };
        self.scopes[found.scope].usage[found.index].first_read.get_or_insert(span);
        if let (Some(globals), Slot::Global(slot)) = (&mut self.app_globals, found.slot) {
            globals.push(slot);
        }
        Expr { kind: ExprKind::Variable(found.slot), ty: found.ty, span }
    }

    /// The checked key, and the type of the element that it selects.
    pub(super) fn element(&mut self, array: &Type, span: Span, key: &ast::Expr) -> (Expr, Type) {
        match array {
            Type::Array(array) => return (self.typed(key, &array.key), array.item.clone()),
            Type::Unknown => {}
            other => self.report(Diagnostic::at(span, format!("this is `{other}`, not an array"))),
        }
        (self.value(key, None), Type::Unknown)
    }

    pub(super) fn field(&mut self, ty: &Type, name: &ast::Name) -> Option<(usize, Key, Type)> {
        let error = Diagnostic::at(name.span, format!("`{ty}` has no field `{}`", name.text));
        match ty {
            Type::Struct(struct_type) => match struct_type.field(&name.text) {
                Some((at, field)) => {
                    return Some((at, Key::Field(struct_type.fields[at].0.clone()), field.clone()));
                }
                None => self.report(error.suggest(&name.text, struct_type.field_names())),
            },
            Type::Unknown => {}
            _ => self.report(error),
        }
        None
    }

    fn select(&mut self, base: &ast::Expr, name: &ast::Name, span: Span) -> Expr {
        let base = Box::new(self.value(base, None));
        if let Type::Array(array) = base.ty.clone() {
            if name.text == "length" && !matches!(array.item, Type::Struct(_)) {
                self.report(
                    Diagnostic::at(name.span, "an array has no field `length`")
                        .help("call `length(...)`"),
                );
                return invalid(span);
            }
            let Some((_, key, ty)) = self.field(&array.item, name) else { return invalid(span) };
            return Expr {
                kind: ExprKind::Column(base, key),
                ty: Type::array(array.key.clone(), ty),
                span,
            };
        }
        let Some((_, key, ty)) = self.field(&base.ty, name) else { return invalid(span) };
        Expr { kind: ExprKind::Part(base, Box::new(Step::Field(key))), ty, span }
    }

    fn chain(&mut self, first: &ast::Expr, rest: &[(Operator, ast::Expr)], span: Span) -> Expr {
        let first = self.value(first, None);
        let mut ty = first.ty.clone();
        let mut operands = Vec::new();
        for (operator, operand) in rest {
            let operand = self.value(operand, None);
            ty = result_type(&ty, *operator, &operand.ty).unwrap_or_else(|| {
                let message = format!(
                    "`{}` does not apply to `{ty}` and `{}`",
                    operator.spelling(),
                    operand.ty
                );
                self.report(Diagnostic::at(first.span.to(operand.span), message));
                Type::Unknown
            });
            operands.push((*operator, operand));
        }
        Expr { kind: ExprKind::Chain(Box::new(first), operands), ty, span }
    }

    fn range(&mut self, bounds: &[ast::Expr], span: Span) -> Expr {
        let first = self.number(&bounds[0]);
        let last = self.number(&bounds[1]);
        let step = bounds.get(2).map_or(constant(1, Type::Int, span), |step| self.number(step));
        let bounds_are_given = bounds.len() == 3;
        let bounds = [first, last, step];
        let ty = if bounds.iter().any(|bound| matches!(bound.ty, Type::Float)) {
            Type::Float
        } else {
            Type::Int
        };
        if matches!(ty, Type::Float) && !bounds_are_given {
            self.report(
                Diagnostic::at(span, "a range of floats needs a step")
                    .help("write `[first:last:step]`"),
            );
        }
        let bounds = bounds.map(|bound| self.coerce(bound, &ty));
        Expr { kind: ExprKind::Range(Box::new(bounds)), ty: Type::list(ty), span }
    }

    fn array(
        &mut self,
        entries: Vec<(Expr, &ast::Expr)>,
        key: Type,
        hint: Option<&Type>,
        span: Span,
    ) -> Expr {
        let wanted = if let Some(Type::Array(array)) = hint { Some(&array.item) } else { None };
        let entries: Vec<_> =
            entries.into_iter().map(|(key, item)| (key, self.value(item, wanted))).collect();
        let types = || entries.iter().map(|(_, item)| &item.ty);
        let found = types().find(|ty| matches!(ty, Type::Float)).or(types().next());
        let item = wanted.or(found).cloned().unwrap_or(Type::Unknown);
        let ty = Type::array(if entries.is_empty() { Type::Unknown } else { key }, item.clone());
        let entries =
            entries.into_iter().map(|(key, value)| (Step::Key(key), self.coerce(value, &item)));
        Expr { kind: ExprKind::Compose(entries.collect()), ty, span }
    }

    fn entries(
        &mut self,
        entries: &[(ast::Expr, ast::Expr)],
        hint: Option<&Type>,
        span: Span,
    ) -> Expr {
        if let Some(Type::Struct(struct_type)) = hint {
            return self.structure(struct_type, entries, span);
        }
        let mut key_type =
            if let Some(Type::Array(array)) = hint { Some(array.key.clone()) } else { None };
        let mut checked = Vec::new();
        for (key, item) in entries {
            let key = self.value(key, None);
            let wanted = key_type.get_or_insert_with(|| key.ty.clone());
            if !wanted.is_primitive() && !matches!(wanted, Type::Auto) {
                self.report(Diagnostic::at(
                    key.span,
                    format!("`{wanted}` cannot be the key of an array"),
                ));
            }
            checked.push((self.coerce(key, wanted), item));
        }
        self.array(checked, key_type.unwrap_or(Type::Unknown), hint, span)
    }

    fn structure(
        &mut self,
        struct_type: &Rc<StructType>,
        entries: &[(ast::Expr, ast::Expr)],
        span: Span,
    ) -> Expr {
        let ty = Type::Struct(struct_type.clone());
        let mut fields: Vec<_> = struct_type.fields.iter().map(|_| None).collect();
        let errors_before = self.errors.len();
        for (key, value) in entries {
            let (ast::ExprKind::Variable(text) | ast::ExprKind::Text(text)) = &key.kind else {
                self.report(Diagnostic::at(key.span, format!("expected a field of `{ty}`")));
                continue;
            };
            let Some((at, field, wanted)) =
                self.field(&ty, &ast::Name { text: text.clone(), span: key.span })
            else {
                continue;
            };
            if fields[at].replace((Step::Field(field), self.typed(value, &wanted))).is_some() {
                self.report(Diagnostic::at(key.span, format!("the field `{text}` is given twice")));
            }
        }
        if self.errors.len() == errors_before
            && let Some(at) = fields.iter().position(Option::is_none)
        {
            self.report(Diagnostic::at(
                span,
                format!("the field `{}` of `{ty}` is missing", struct_type.fields[at].0),
            ));
        }
        Expr { kind: ExprKind::Compose(fields.into_iter().flatten().collect()), ty, span }
    }

    /// Whether evaluating `expr` runs a procedure or touches the outside world.
    pub(super) fn makes_calls(&self, expr: &ast::Expr) -> bool {
        let any = |parts: &mut dyn Iterator<Item = &ast::Expr>| {
            parts.filter(|part| self.makes_calls(part)).count() > 0
        };
        match &expr.kind {
            ast::ExprKind::Call(call) => {
                self.overloads.contains_key(&call.name.text)
                    || self.library.named(&call.name.text).any(|function| function.has_effects())
                    || any(&mut call.arguments.iter().map(|(_, argument)| argument))
            }
            ast::ExprKind::Index(base, key) => self.makes_calls(base) || self.makes_calls(key),
            ast::ExprKind::Field(base, _)
            | ast::ExprKind::Not(base)
            | ast::ExprKind::Negate(base) => self.makes_calls(base),
            ast::ExprKind::Chain(first, rest) => {
                self.makes_calls(first) || any(&mut rest.iter().map(|(_, operand)| operand))
            }
            ast::ExprKind::List(parts) | ast::ExprKind::Range(parts) => any(&mut parts.iter()),
            ast::ExprKind::Entries(entries) => {
                any(&mut entries.iter().flat_map(|(key, value)| [key, value]))
            }
            _ => false,
        }
    }
}
