//! Calling built-in functions.

use std::rc::Rc;
use std::task::Poll;

use super::coroutine::{BoxedOutcome, Coroutine, Outcome, Stop, at};
use super::frame::Operand;
use super::node::{Absence, DataNode, NodeKind};
use super::waking::Waker;
use crate::diagnostic::Diagnostic;
use crate::error::Computed;
use crate::file::File;
use crate::key::Key;
use crate::library::{Body, Function, arguments};
use crate::location::{local_name, sandbox_path};
use crate::program::{Expr, ExprKind};
use crate::request::{Action, Reply, Request};
use crate::source::Span;
use crate::types::Type;
use crate::value::Value;

fn directory_of(name: &str) -> &str {
    match name.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((directory, _)) => directory,
        None => ".",
    }
}

fn look_up<'a>(pairs: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    pairs.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
}

impl<'p> Coroutine<'p> {
    /// The result of a built-in function.
    pub(super) async fn apply(
        &self,
        function: &'static Function,
        arguments: &'p [Expr],
        call: &'p Expr,
    ) -> Outcome<Value> {
        Ok(match function.body {
            Body::Filename => match self.file_in_variable(&arguments[0]) {
                Some(file) => self.as_seen_here(&file.name()).into(),
                None => self.names(&arguments[0]).await?.join(" ").into(),
            },
            Body::Filenames => Value::list(self.names(&arguments[0]).await?),
            Body::Dirname => {
                let names = self.names(&arguments[0]).await?;
                let directories: Vec<_> = names.iter().map(|name| directory_of(name)).collect();
                directories.join(" ").into()
            }
            Body::Length => Value::Int(self.length(&arguments[0], call.span).await? as i32),
            _ => {
                let mut values = Vec::with_capacity(arguments.len());
                for argument in arguments {
                    values.push(self.value(argument).await?);
                }
                self.apply_to_values(function, &values, call).await?
            }
        })
    }

    /// The elements of an array, which need not have their values yet, or the characters of a string.
    async fn length(&self, expr: &'p Expr, span: Span) -> Outcome<usize> {
        match self.operand(expr).await? {
            Operand::Node(array) if matches!(array.kind(), NodeKind::Array) => {
                self.wait(&array, span, |waker| array.poll_length(waker)).await
            }
            other => match self.complete(other, span).await? {
                Value::Text(text) => Ok(text.chars().count()),
                array => Ok(array.element_count()),
            },
        }
    }

    async fn apply_to_values(
        &self,
        function: &'static Function,
        args: &[Value],
        call: &'p Expr,
    ) -> Outcome<Value> {
        let span = call.span;
        let settings = &self.runtime.settings;
        match function.body {
            Body::Pure(compute) => return compute(args).map_err(at(span)),
            Body::Write(format) => return format(args).map(Value::from).map_err(at(span)),
            Body::Argument => {
                return arguments::argument(&settings.arguments, args).map_err(at(span));
            }
            Body::Arguments => {
                return arguments::arguments(&settings.arguments, args[0].text()).map_err(at(span));
            }
            Body::Environment => {
                return Ok(look_up(&settings.environment, args[0].text()).unwrap_or("").into());
            }
            Body::Property => {
                let value = look_up(&settings.properties, args[0].text());
                return Ok(value.unwrap_or(args[1].text()).into());
            }
            Body::Random => return Ok(self.draw_random().into()),
            Body::Read(parse) => {
                return self.read(&args[0], span, |text| parse(&call.ty, text, args)).await;
            }
            Body::Exists => {
                let reply = self.ask(Request::Exists(args[0].to_string()), span).await?;
                return Ok((reply == Reply::Truth(true)).into());
            }
            Body::System => {
                let request = Request::Execute {
                    program: "bash".into(),
                    arguments: vec!["-c".into(), args[0].to_string()],
                };
                return Ok(Value::list(self.ask_text(request, span).await?.lines()));
            }
            Body::Print(format) => self.emit(Action::Print(format(args).map_err(at(span))?)),
            Body::Append(format) => {
                let text = format(args).map_err(at(span))?;
                self.ask(Request::Append { name: args[0].to_string(), text }, span).await?;
            }
            Body::Assert(check) => check(args).map_err(|message| {
                Stop::Fatal(Box::new(Diagnostic::at(span, message.to_string())))
            })?,
            Body::Filename | Body::Filenames | Body::Dirname | Body::Length => {}
        }
        Ok(Value::Nothing)
    }

    /// A number from zero to one that depends on where it is drawn and not on when, so that a
    /// resumed run draws it again.
    fn draw_random(&self) -> f64 {
        let draw = self.state.draws.replace(self.state.draws.get() + 1);
        let place = self.frame.id.number(self.state.statement.into()).number(draw.into());
        self.runtime.settings.random_seed.digest(place).fraction()
    }

    /// Parses the file that `source` is or names.
    pub(super) async fn read<T>(
        &self,
        source: &Value,
        span: Span,
        parse: impl FnOnce(&str) -> Computed<T>,
    ) -> Outcome<T> {
        let file = if let Value::File(file) = source { Some(file.clone()) } else { None };
        let text = self.ask_text(Request::Read(source.to_string(), file), span).await?;
        parse(&text).map_err(|cause| {
            Diagnostic::at(span, format!("cannot read `{source}`: {cause}")).into()
        })
    }

    /// Waits until the mapper of the variable that `node` is part of has its parameters.
    pub(super) async fn mapped(&self, node: &DataNode) -> Outcome {
        let Some(mapped) = node.mapper_ready() else { return Ok(()) };
        self.wait(mapped, self.span(), |waker| mapped.poll_value(waker)).await.map(drop)
    }

    /// The names of the files in `expr`, row by row. A file that has a mapped name need not exist.
    async fn names(&self, expr: &'p Expr) -> Outcome<Vec<String>> {
        let names = self.leaf_names(expr).await?.into_iter();
        Ok(names.map(|(_, name)| self.as_seen_here(&name)).collect())
    }

    /// The file that `expr` is, if it is a variable that holds one already, as an app's parameters do.
    fn file_in_variable(&self, expr: &Expr) -> Option<&File> {
        let ExprKind::Variable(slot) = expr.kind else { return None };
        let Operand::Value(Value::File(file)) = self.frame.get(slot) else { return None };
        Some(file)
    }

    /// A mapped name as this statement sees it. Within an app, that is the path in its directory.
    fn as_seen_here(&self, name: &str) -> String {
        if self.frame.is_app { sandbox_path(name) } else { local_name(name).into() }
    }

    /// The names of the files in `expr`, each with its path within `expr`. Strings count as names.
    pub(super) async fn leaf_names(&self, expr: &'p Expr) -> Outcome<Vec<(Vec<Key>, String)>> {
        let mut names = Vec::new();
        match self.operand(expr).await? {
            Operand::Node(node) if expr.ty.has_files() => {
                self.mapped(&node).await?;
                let depth = node.address().path().len();
                let mut add = |leaf: &DataNode, name| {
                    names.push((leaf.address().path().split_off(depth), name))
                };
                self.collect_names(&node, &expr.ty, expr.span, &mut add).await?;
            }
            other => {
                let wants_files = expr.ty.has_files();
                self.complete(other, expr.span).await?.each_path(
                    &mut Vec::new(),
                    &mut |path, leaf| {
                        if matches!(leaf, Value::File(_)) || !wants_files {
                            names.push((path.to_vec(), leaf.to_string()));
                        }
                    },
                );
            }
        }
        Ok(names)
    }

    fn collect_names<'a>(
        &'a self,
        node: &'a DataNode,
        ty: &'a Type,
        span: Span,
        add: &'a mut dyn FnMut(&DataNode, String),
    ) -> BoxedOutcome<'a, ()> {
        Box::pin(async move {
            let instance = node.address().instance();
            match (node.kind(), ty) {
                (NodeKind::Struct(structure), _) => {
                    for (field, (_, ty)) in structure
                        .fields
                        .iter()
                        .zip(&structure.struct_type.fields)
                        .filter(|(_, (_, ty))| ty.has_files())
                    {
                        self.collect_names(field, ty, span, add).await?;
                    }
                }
                (_, Type::Array(array)) => {
                    let path = node.address().path();
                    let listed = instance.mapping.borrow().listed_under(&path);
                    let elements = match listed {
                        Some(mut leaves) => {
                            leaves.dedup_by_key(|leaf| leaf[path.len()].clone());
                            leaves.iter().map(|leaf| node.part(leaf[path.len()].clone())).collect()
                        }
                        None => self.elements(node, span).await?,
                    };
                    for element in &elements {
                        self.collect_names(element, &array.item, span, add).await?;
                    }
                }
                _ => add(node, self.leaf_name(node, span).await?),
            }
            Ok(())
        })
    }

    /// The name of one file, as soon as that is settled.
    async fn leaf_name(&self, leaf: &DataNode, span: Span) -> Outcome<String> {
        let instance = leaf.address().instance();
        let can_alias = instance.mapping.borrow().can_alias();
        let poll = |waker: &Rc<Waker>| {
            // An unmapped variable may stand for another's file, unless an app has reserved it.
            let is_own_file = !can_alias || leaf.is_reserved();
            if is_own_file && !instance.is_named_by_call() && leaf.peek().is_none() {
                return Poll::Ready(Ok(None));
            }
            match leaf.poll_value(waker) {
                Poll::Ready(Err(Absence::Unassigned)) if !can_alias => Poll::Ready(Ok(None)),
                other => other.map_ok(Some),
            }
        };
        self.state.awaits_name.set(true);
        let file = self.wait(leaf, span, poll).await;
        self.state.awaits_name.set(false);
        match file? {
            Some(file) => Ok(file.to_string()),
            None => self.own_name(leaf, span),
        }
    }
}
