//! The statements that make files: app calls, copies and writes.

use std::rc::Rc;

use super::node::{Node, Shape};
use super::strand::{Datum, Frame, Outcome, Stop, Strand};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::file::{File, sandbox_path};
use crate::program::{App, Expr, Procedure, Slot, Target};
use crate::request::{Command, Reply, Request, Task, Work};
use crate::types::Type;
use crate::value::Value;

/// The outputs of a task that has not run yet.
#[derive(Default)]
struct Promised {
    /// Each leaf with its file; an external has none.
    leaves: Vec<(Node, Option<File>)>,
    /// Arrays whose elements are found by looking afterwards.
    scanned: Vec<Node>,
}

/// A value as one word of a command.
fn word(value: &Value) -> String {
    if let Value::File(file) = value { sandbox_path(&file.name()) } else { value.to_string() }
}

impl<'p> Strand<'p> {
    fn task(&self, id: Digest, procedure: Rc<str>, work: Work, inputs: &[Value]) -> Box<Task> {
        let (mut files, mut externals) = (Vec::new(), Vec::new());
        for input in inputs {
            input.each_leaf(&mut |leaf| match leaf {
                Value::File(file) => files.push(file.clone()),
                Value::External(version) => externals.push(*version),
                _ => {}
            });
        }
        let (arguments, outputs, scans, profile) = Default::default();
        Box::new(Task {
            id,
            procedure,
            span: self.span(),
            arguments,
            work,
            inputs: files,
            externals,
            outputs,
            scans,
            profile,
        })
    }

    /// Reserves every leaf of `node` for this statement, and gives the value that it will have.
    fn promise(&self, node: &Node, ty: &Type, promised: &mut Promised) -> Outcome<Value> {
        let address = node.address();
        match (node.shape(), ty) {
            (Shape::Struct(record), _) => {
                let fields = record
                    .1
                    .iter()
                    .zip(&record.0.fields)
                    .map(|(field, (_, ty))| self.promise(field, ty, promised));
                Ok(Value::Struct(Rc::new((record.0.clone(), fields.collect::<Outcome<_>>()?))))
            }
            (_, Type::Array(array)) => {
                let path = address.path();
                match address.instance().mapping.borrow().listed_under(&path) {
                    Some(leaves) => leaves
                        .iter()
                        .try_for_each(|leaf| self.add(node, leaf[path.len()].clone()).map(drop))?,
                    None => promised.scanned.push(node.clone()),
                }
                let elements = node.elements().into_iter().map(|element| {
                    Ok((element.key(), self.promise(&element, &array.item, promised)?))
                });
                Ok(Value::Array(Rc::new(elements.collect::<Outcome<_>>()?)))
            }
            (_, Type::External) => {
                self.reserve(node)?;
                promised.leaves.push((node.clone(), None));
                Ok(Value::External(0))
            }
            _ => {
                self.reserve(node)?;
                self.own_name(node, self.span())?;
                let file = File::at(address);
                promised.leaves.push((node.clone(), Some(file.clone())));
                Ok(Value::File(file))
            }
        }
    }

    /// The name that a leaf's own mapping gives it.
    pub(super) fn own_name(&self, leaf: &Node, span: crate::Span) -> Outcome<String> {
        let name = leaf.address().file_name().filter(|name| !sandbox_path(name).is_empty());
        name.ok_or_else(|| {
            Diagnostic::at(span, format!("the mapper gives no file name for `{}`", leaf.address()))
                .into()
        })
    }

    /// Has the task run, and sets its outputs.
    async fn deliver(&self, mut task: Box<Task>, promised: Promised) -> Outcome {
        task.outputs = promised
            .leaves
            .iter()
            .filter_map(|(_, file)| file.as_ref().map(File::as_output))
            .collect();
        let globs = promised
            .scanned
            .iter()
            .filter_map(|array| array.address().instance().mapping.borrow().glob());
        task.scans = globs.map(|glob| glob.in_sandbox()).collect();
        let Reply::Made { version, found } = self.ask(Request::Run(task), self.span()).await?
        else {
            return Err(Stop::Poisoned);
        };
        let made = |file: File| {
            file.mark_made(version);
            Value::File(file)
        };
        for (leaf, file) in promised.leaves {
            leaf.set(file.map_or(Value::External(version), made));
        }
        for array in &promised.scanned {
            let (instance, prefix) = (array.address().instance(), array.address().path());
            let Some(glob) = instance.mapping.borrow().glob().map(|glob| glob.in_sandbox()) else {
                continue;
            };
            let is_its = |name: &&String| {
                sandbox_path(name)
                    .strip_prefix(&glob.name_of(""))
                    .is_some_and(|rest| glob.matches(rest))
            };
            let paths = instance
                .mapping
                .borrow_mut()
                .adopt(&instance.ty, &found.iter().filter(is_its).cloned().collect::<Vec<_>>());
            for path in paths.iter().filter_map(|path| path.strip_prefix(&prefix[..])) {
                let leaf = self.add_path(array, path)?;
                self.set(&leaf, made(File::at(leaf.address())))?;
            }
        }
        Ok(())
    }

    pub(super) async fn run_app(
        &self,
        procedure: &'p Procedure,
        app: &'p App,
        outputs: &'p [Target],
        inputs: &'p [Expr],
        id: Digest,
    ) -> Outcome {
        let (mut promised, mut values) = (Promised::default(), Vec::new());
        for ((node, _), target) in self.narrow(outputs, id).await?.iter().zip(outputs) {
            self.mapped(node).await?;
            values.push(self.promise(node, &target.ty, &mut promised)?);
        }
        for input in inputs {
            values.push(self.value(input).await?);
        }
        let task = Box::pin(self.describe(procedure, app, values, id)).await?;
        self.deliver(task, promised).await
    }

    /// Works out the commands, given the values of the app's outputs and inputs.
    async fn describe(
        &self,
        procedure: &'p Procedure,
        app: &'p App,
        mut values: Vec<Value>,
        id: Digest,
    ) -> Outcome<Box<Task>> {
        let slots = values.iter().cloned().map(Datum::Value).collect();
        let frame =
            Rc::new(Frame { is_app: true, ..self.frame.top().inner(&procedure.block, id, slots) });
        let inside = Strand { shared: self.shared.clone(), frame, state: self.state.clone() };
        for global in &app.globals {
            values.push(
                self.complete(self.frame.get(Slot::Global(*global)).clone(), self.span()).await?,
            );
        }
        let mut commands = Vec::with_capacity(app.commands.len());
        for written in &app.commands {
            let mut command = Command { program: written.program.clone(), ..Command::default() };
            for argument in &written.arguments {
                inside
                    .value(argument)
                    .await?
                    .each_leaf(&mut |leaf| command.arguments.push(word(leaf)));
            }
            for (stream, written) in command.streams.iter_mut().zip(&written.streams) {
                if let Some(written) = written {
                    *stream = Some(word(&inside.value(written).await?));
                }
            }
            commands.push(command);
        }
        let mut task = self.task(
            id,
            procedure.name.clone(),
            Work::Commands(commands),
            &values[procedure.outputs..],
        );
        for (key, value) in &app.profile {
            task.profile.push((
                inside.value(key).await?.to_string(),
                inside.value(value).await?.to_string(),
            ));
        }
        let parameters = procedure.block.variables.iter().zip(&values).skip(procedure.outputs);
        task.arguments = parameters
            .map(|(parameter, value)| (parameter.name.clone(), value.summary()))
            .collect();
        Ok(task)
    }

    /// `target = writeData(...)`.
    pub(super) async fn write(&self, target: &'p Target, text: &'p Expr, id: Digest) -> Outcome {
        let node = self.narrow(std::slice::from_ref(target), id).await?.remove(0).0;
        self.mapped(&node).await?;
        let mut promised = Promised::default();
        self.promise(&node, &target.ty, &mut promised)?;
        let work = Work::Write(self.value(text).await?.to_string());
        self.deliver(self.task(id, "write".into(), work, &[]), promised).await
    }

    /// `target = file`: a target with a name of its own gets a copy, and any other is the same
    /// file.
    pub(super) async fn store_file(&self, target: &Node, file: File) -> Outcome {
        self.mapped(target).await?;
        let instance = target.address().instance();
        if instance.mapping.borrow().can_alias()
            || sandbox_path(&self.own_name(target, self.span())?) == sandbox_path(&file.name())
        {
            return self.set(target, Value::File(file));
        }
        let mut promised = Promised::default();
        self.promise(target, &Type::File(Rc::default()), &mut promised)?;
        let mut task =
            self.task(instance.id, "copy".into(), Work::Copy, &[Value::File(file.clone())]);
        task.arguments.push(("from".into(), file.name()));
        self.deliver(task, promised).await
    }
}
