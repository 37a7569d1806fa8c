//! Calling built-in functions.

use std::task::Poll;

use super::expression::Later;
use super::node::{Node, Shape};
use super::strand::{Datum, Outcome, Stop, Strand, at};
use crate::diagnostic::Diagnostic;
use crate::file::{local_name, sandbox_path};
use crate::library::{Body, Function, arguments};
use crate::program::Expr;
use crate::request::{Action, Reply, Request};
use crate::source::Span;
use crate::types::Type;
use crate::value::{Key, Value};

fn directory_of(name: &str) -> &str {
    match name.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((directory, _)) => directory,
        None => ".",
    }
}

impl<'p> Strand<'p> {
    pub(super) async fn apply(
        &self,
        function: &'static Function,
        arguments: &'p [Expr],
        call: &'p Expr,
    ) -> Outcome<Value> {
        Ok(match function.body {
            Body::Filename => self.names(&arguments[0]).await?.join(" ").into(),
            Body::Filenames => Value::list(self.names(&arguments[0]).await?),
            Body::Dirname => self
                .names(&arguments[0])
                .await?
                .iter()
                .map(|name| directory_of(name))
                .collect::<Vec<_>>()
                .join(" ")
                .into(),
            Body::Length => Value::Int(match self.datum(&arguments[0]).await? {
                Datum::Node(array) if matches!(array.shape(), Shape::Array) => {
                    self.wait(&array, call.span, |state| array.poll_length(state)).await?
                }
                other => self
                    .complete(other, call.span)
                    .await
                    .map(|value| value.text().chars().count() + value.entries().len())?,
            } as i32),
            _ => {
                let mut values = Vec::with_capacity(arguments.len());
                for argument in arguments {
                    values.push(self.value(argument).await?);
                }
                self.apply_to_values(function, &values, call).await?
            }
        })
    }

    async fn apply_to_values(
        &self,
        function: &'static Function,
        a: &[Value],
        call: &'p Expr,
    ) -> Outcome<Value> {
        let (span, settings) = (call.span, &self.shared.settings);
        match function.body {
            Body::Pure(compute) => return compute(a).map_err(at(span)),
            Body::Write(format) => return format(a).map(Value::from).map_err(at(span)),
            Body::Argument => return arguments::argument(&settings.arguments, a).map_err(at(span)),
            Body::Arguments => {
                return arguments::arguments(&settings.arguments, a[0].text()).map_err(at(span));
            }
            Body::Environment => {
                return Ok(settings
                    .environment
                    .iter()
                    .find(|(name, _)| name == a[0].text())
                    .map_or("", |(_, value)| value)
                    .into());
            }
            Body::Read(parse) => {
                return self.read(&a[0], span, |text| parse(&call.ty, text, a)).await;
            }
            Body::Exists => {
                return Ok((self.ask(Request::Exists(a[0].to_string()), span).await?
                    == Reply::Truth(true))
                .into());
            }
            Body::System => {
                let request = Request::Execute {
                    program: "bash".into(),
                    arguments: vec!["-c".into(), a[0].to_string()],
                };
                return Ok(Value::list(self.ask_text(request, span).await?.lines()));
            }
            Body::Print(format) => self.emit(Action::Print(format(a).map_err(at(span))?)),
            Body::Append(format) => {
                self.ask(
                    Request::Append { name: a[0].to_string(), text: format(a).map_err(at(span))? },
                    span,
                )
                .await?;
            }
            Body::Assert(check) => {
                check(a).map_err(|message| Stop::Fatal(Box::new(Diagnostic::at(span, message))))?
            }
            Body::Filename | Body::Filenames | Body::Dirname | Body::Length => {}
        }
        Ok(Value::Nothing)
    }

    /// Parses the file that `source` is or names.
    pub(super) async fn read<T>(
        &self,
        source: &Value,
        span: Span,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Outcome<T> {
        let file = if let Value::File(file) = source { Some(file.clone()) } else { None };
        let text = self.ask_text(Request::Read(source.to_string(), file), span).await?;
        parse(&text).map_err(|cause| {
            Diagnostic::at(span, format!("cannot read `{source}`: {cause}")).into()
        })
    }

    /// Waits until the mapper of the variable that `node` is part of has its parameters.
    pub(super) async fn mapped(&self, node: &Node) -> Outcome {
        let Some(mapped) = &node.address().instance().mapped else { return Ok(()) };
        self.wait(mapped, self.span(), |state| mapped.poll_value(state)).await.map(drop)
    }

    /// The names of the files in `expr`, row by row. The files themselves need not exist yet.
    async fn names(&self, expr: &'p Expr) -> Outcome<Vec<String>> {
        let names = self.leaf_names(expr).await?.into_iter();
        Ok(names
            .map(
                |(_, name)| {
                    if self.frame.is_app { sandbox_path(&name) } else { local_name(&name).into() }
                },
            )
            .collect())
    }

    /// The same, each with its path within `expr`. Strings count as names.
    pub(super) async fn leaf_names(&self, expr: &'p Expr) -> Outcome<Vec<(Vec<Key>, String)>> {
        let mut names = Vec::new();
        match self.datum(expr).await? {
            Datum::Node(node) if expr.ty.has_files() => {
                self.mapped(&node).await?;
                let depth = node.address().path().len();
                let mut add =
                    |leaf: &Node, name| names.push((leaf.address().path().split_off(depth), name));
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
        node: &'a Node,
        ty: &'a Type,
        span: Span,
        add: &'a mut dyn FnMut(&Node, String),
    ) -> Later<'a, ()> {
        Box::pin(async move {
            let instance = node.address().instance();
            match (node.shape(), ty) {
                (Shape::Struct(record), _) => {
                    for (field, (_, ty)) in
                        record.1.iter().zip(&record.0.fields).filter(|(_, (_, ty))| ty.has_files())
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
                _ => {
                    // An unmapped variable may turn out to stand for another's file, until an app
                    // reserves it.
                    let has_own_name = || {
                        !instance.mapping.borrow().can_alias()
                            || (node.is_reserved() && node.peek().is_none())
                    };
                    let poll = |state: &_| {
                        if has_own_name() {
                            Poll::Ready(Ok(None))
                        } else {
                            node.poll_value(state).map_ok(Some)
                        }
                    };
                    match self.wait(node, span, poll).await? {
                        Some(file) => add(node, file.to_string()),
                        None => add(node, self.own_name(node, span)?),
                    }
                }
            }
            Ok(())
        })
    }
}
