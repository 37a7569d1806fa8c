//! The statements that make files: app calls, copies and writes.

use std::rc::Rc;

use super::assign::FoundTarget;
use super::coroutine::{Coroutine, Outcome, Stop};
use super::frame::{Frame, Operand};
use super::node::{DataNode, NodeKind};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::file::File;
use crate::glob::Glob;
use crate::location::sandbox_path;
use crate::program::{self, App, Expr, Procedure, Slot, Target};
use crate::request::{Command, Output, Reply, Request, Task, Work};
use crate::settings::{Naming, name_prefix};
use crate::source::Span;
use crate::types::Type;
use crate::value::Value;

/// The outputs of a task that has not run yet.
#[derive(Default)]
struct PendingOutputs {
    files: Vec<PendingFile>,
    /// The outputs of type `external`, which only say that the task has ended.
    externals: Vec<DataNode>,
    /// Arrays whose elements are the files that match a pattern once the task has run.
    scanned: Vec<DataNode>,
}

/// A file that a task is to make.
struct PendingFile {
    /// The variable, element or field that is set to the file once it exists.
    leaf: DataNode,
    file: File,
}

/// Where a task's directory is searched for the elements of `array`.
fn scan_of(array: &DataNode) -> Option<Glob> {
    array.address().instance().mapping.borrow().glob().map(|glob| glob.in_sandbox())
}

/// A value as one word of a command.
fn word(value: &Value) -> String {
    match value {
        Value::File(file) => sandbox_path(&file.name()),
        Value::Text(text) => String::clone(text),
        other => other.to_string(),
    }
}

impl<'p> Coroutine<'p> {
    /// Calls an app, once all of its inputs are complete. `position` is a hash of the calls and
    /// iterations that lead to this statement.
    pub(super) async fn run_app(
        &self,
        procedure: &'p Procedure,
        app: &'p App,
        outputs: &'p [Target],
        inputs: &'p [Expr],
        position_hash: Digest,
    ) -> Outcome {
        let mut pending = PendingOutputs::default();
        let mut values = Vec::with_capacity(outputs.len() + inputs.len());
        let found = self.find_targets(outputs, position_hash).await?;
        for (FoundTarget { node, .. }, target) in found.iter().zip(outputs) {
            self.mapped(node).await?;
            values.push(self.reserve_output(node, &target.ty, &mut pending)?);
        }
        for input in inputs {
            values.push(self.value(input).await?);
        }
        let task = Box::pin(self.describe(procedure, app, values, &pending, position_hash)).await?;
        self.run_task(task, pending).await
    }

    /// `target = writeData(...)`.
    pub(super) async fn write(
        &self,
        target: &'p Target,
        text: &'p Expr,
        position_hash: Digest,
    ) -> Outcome {
        let node = self.find_target(target, position_hash).await?;
        self.mapped(&node).await?;
        let mut pending = PendingOutputs::default();
        self.reserve_output(&node, &target.ty, &mut pending)?;
        let text = self.value(text).await?;
        let work = Work::Write(text.to_string());
        let task = self.new_task("write".into(), &[text], &pending, position_hash);
        self.run_task(Box::new(Task { work, ..*task }), pending).await
    }

    /// `target = file`: a target with a name of its own gets a copy, and any other is the same
    /// file.
    pub(super) async fn store_file(&self, target: &DataNode, file: File) -> Outcome {
        self.mapped(target).await?;
        let instance = target.address().instance();
        if instance.mapping.borrow().can_alias()
            || sandbox_path(&self.own_name(target, self.span())?) == sandbox_path(&file.name())
        {
            return self.set(target, Value::File(file));
        }
        let mut pending = PendingOutputs::default();
        self.reserve_output(target, &Type::File(Rc::default()), &mut pending)?;
        let source = [Value::File(file.clone())];
        let mut task = self.new_task("copy".into(), &source, &pending, instance.position_hash);
        task.work = Work::Copy;
        task.arguments.push(("from".into(), file.name()));
        self.run_task(task, pending).await
    }

    /// The name that a leaf's own mapping gives it.
    pub(super) fn own_name(&self, leaf: &DataNode, span: Span) -> Outcome<String> {
        let name = leaf.address().file_name().filter(|name| !sandbox_path(name).is_empty());
        name.ok_or_else(|| {
            Diagnostic::at(span, format!("the mapper gives no file name for `{}`", leaf.address()))
                .into()
        })
    }

    /// Reserves every leaf of `node` for this statement, and gives the value that it will have.
    fn reserve_output(
        &self,
        node: &DataNode,
        ty: &Type,
        pending: &mut PendingOutputs,
    ) -> Outcome<Value> {
        let address = node.address();
        match (node.kind(), ty) {
            (NodeKind::Struct(structure), _) => {
                let mut fields = Vec::new();
                for (field, (_, ty)) in structure.fields.iter().zip(&structure.struct_type.fields) {
                    fields.push(self.reserve_output(field, ty, pending)?);
                }
                Ok(Value::structure(&structure.struct_type, fields))
            }
            (_, Type::Array(array)) => {
                let path = address.path();
                match address.instance().mapping.borrow().listed_under(&path) {
                    Some(leaves) => {
                        for leaf in leaves {
                            self.add(node, leaf[path.len()].clone())?;
                        }
                    }
                    None => pending.scanned.push(node.clone()),
                }
                let mut entries = Vec::new();
                for element in node.elements() {
                    let value = self.reserve_output(&element, &array.item, pending)?;
                    entries.push((element.key(), value));
                }
                Ok(Value::Array(Rc::new(entries)))
            }
            (_, Type::External) => {
                self.reserve(node)?;
                pending.externals.push(node.clone());
                Ok(Value::External(Rc::default()))
            }
            _ => {
                self.reserve(node)?;
                self.own_name(node, self.span())?;
                let file = File::at(address);
                pending.files.push(PendingFile { leaf: node.clone(), file: file.clone() });
                Ok(Value::File(file))
            }
        }
    }

    /// Works out an app's task, given the values of its outputs and then of its inputs.
    async fn describe(
        &self,
        procedure: &'p Procedure,
        app: &'p App,
        mut values: Vec<Value>,
        pending: &PendingOutputs,
        position_hash: Digest,
    ) -> Outcome<Box<Task>> {
        let slots = values.iter().cloned().map(Operand::Value).collect();
        let frame = self.frame.top().inner(&procedure.block, position_hash, slots);
        let inside = self.within(Rc::new(Frame { is_app: true, ..frame }));
        for global in &app.globals {
            let operand = self.frame.get(Slot::Global(*global)).clone();
            values.push(self.complete(operand, self.span()).await?);
        }
        let inputs = &values[procedure.output_count..];
        let mut task = self.new_task(procedure.name.clone(), inputs, pending, position_hash);
        let mut commands = Vec::with_capacity(app.commands.len());
        for written in &app.commands {
            commands.push(inside.command(written).await?);
        }
        task.work = Work::Commands(commands);
        for (key, value) in &app.profile {
            let key = inside.value(key).await?;
            let value = inside.value(value).await?;
            task.profile.push((key.to_string(), value.to_string()));
        }
        for (parameter, value) in
            procedure.block.variables[procedure.output_count..].iter().zip(inputs)
        {
            task.arguments.push((parameter.name.clone(), value.summary()));
        }
        Ok(task)
    }

    async fn command(&self, written: &'p program::Command) -> Outcome<Command> {
        let mut command = Command { program: written.program.clone(), ..Command::default() };
        for argument in &written.arguments {
            let value = self.value(argument).await?;
            value.each_leaf(&mut |leaf| command.arguments.push(word(leaf)));
        }
        for (stream, written) in command.streams.iter_mut().zip(&written.streams) {
            if let Some(written) = written {
                *stream = Some(word(&self.value(written).await?));
            }
        }
        Ok(command)
    }

    /// A task that has its id and its files, and no work yet. Unmapped outputs get their names.
    fn new_task(
        &self,
        procedure: Rc<str>,
        inputs: &[Value],
        pending: &PendingOutputs,
        position_hash: Digest,
    ) -> Box<Task> {
        let id = match self.runtime.settings.naming {
            Naming::ByPosition => position_hash,
            Naming::ByCall => self.call_id(&procedure, inputs, pending),
        };
        let mut task = Box::new(Task {
            id,
            procedure,
            span: self.span(),
            arguments: Vec::new(),
            work: Work::Commands(Vec::new()),
            inputs: Vec::new(),
            externals: Vec::new(),
            has_external_output: !pending.externals.is_empty(),
            outputs: Vec::with_capacity(pending.files.len()),
            scans: pending.scanned.iter().filter_map(scan_of).collect(),
            profile: Vec::new(),
        });
        for input in inputs {
            input.each_leaf(&mut |leaf| match leaf {
                Value::File(file) => task.inputs.push(file.clone()),
                Value::External(earlier) => task.externals.push(**earlier),
                _ => {}
            });
        }
        for (number, PendingFile { file, .. }) in (0..).zip(&pending.files) {
            let instance = file.address().instance();
            if instance.is_named_by_call() {
                let own = id.number(number).to_string();
                let unique = name_prefix(self.runtime.settings.seed) + &own[..24];
                file.set_name_from_call(
                    instance.mapping.borrow().generated_name(&task.procedure, &unique),
                );
            }
            task.outputs.push(Output { name: file.name(), is_temporary: file.is_temporary() });
        }
        task
    }

    /// An id that depends on what is called, with what, and into which mapped names, and not on
    /// where the call stands.
    fn call_id(&self, procedure: &str, inputs: &[Value], pending: &PendingOutputs) -> Digest {
        let mut id = self.runtime.settings.seed.text(procedure);
        for input in inputs {
            id = input.mix_into(id);
        }
        for scan in pending.scanned.iter().filter_map(scan_of) {
            id = id.text(&scan.name_of(&scan.pattern));
        }
        let mut has_mapped_output = false;
        for PendingFile { file, .. } in &pending.files {
            if !file.address().instance().is_named_by_call() {
                has_mapped_output = true;
                id = id.text(&file.name());
            }
        }
        if has_mapped_output { id } else { self.make_distinct(id) }
    }

    /// Equal calls are separate tasks, as a sweep's repeats are. All but the first are told apart
    /// by the elements that their loops are at, and then by their count.
    fn make_distinct(&self, id: Digest) -> Digest {
        let mut counts = self.runtime.call_counts.borrow_mut();
        let mut count_of = |id: Digest| {
            let count = counts.entry(id.short()).or_default();
            *count += 1;
            *count
        };
        if count_of(id) == 1 {
            return id;
        }
        let id = id.digest(self.frame.loop_items);
        id.number(count_of(id).into())
    }

    /// Has the task run, and sets its outputs.
    async fn run_task(&self, task: Box<Task>, pending: PendingOutputs) -> Outcome {
        let id = task.id;
        let Reply::Made { found } = self.ask(Request::Run(task), self.span()).await? else {
            return Err(Stop::AlreadyReported);
        };
        for PendingFile { leaf, file } in pending.files {
            file.mark_made();
            leaf.set(Value::File(file));
        }
        for leaf in pending.externals {
            leaf.set(Value::External(Rc::new(id)));
        }
        for array in &pending.scanned {
            self.fill_scanned(array, &found)?;
        }
        Ok(())
    }

    /// Fills `array` with the files that match its pattern, among all that a task was `found` to make.
    fn fill_scanned(&self, array: &DataNode, found: &[String]) -> Outcome {
        let Some(scan) = scan_of(array) else { return Ok(()) };
        let directory = scan.name_of("");
        let is_match = |name: &&String| {
            sandbox_path(name).strip_prefix(&directory).is_some_and(|rest| scan.matches(rest))
        };
        let names: Vec<String> = found.iter().filter(is_match).cloned().collect();
        let prefix = array.address().path();
        for path in self.adopt(array, &names)? {
            let Some(path) = path.strip_prefix(&prefix[..]) else { continue };
            let leaf = self.add_path(array, path)?;
            let file = File::at(leaf.address());
            file.mark_made();
            self.set(&leaf, Value::File(file))?;
        }
        Ok(())
    }
}
