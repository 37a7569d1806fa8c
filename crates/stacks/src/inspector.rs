//! From a copy of a thread to its stack, as a programmer would want to read it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::{fs, io};

use crate::binary::Binary;
use crate::frame::Frame;
use crate::mappings::{FileId, Mapping, Mappings};
use crate::memory::{Memory, ThreadCopy};
use crate::mpi;
use crate::python::{self, Interpreter, PythonStacks, Runs};
use crate::registers::Registers;

/// The most frames that are followed. A runaway recursion has far more.
const DEEPEST: usize = 128;

/// A process that is being looked at.
pub(crate) struct InspectedProcess {
    pub(crate) pid: u32,
    pub(crate) memory: Memory,
    pub(crate) mappings: Mappings,
    /// The path of its program.
    program: PathBuf,
}

impl InspectedProcess {
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        Ok(Self {
            pid,
            memory: Memory::of(pid)?,
            mappings: Mappings::of(pid)?,
            program: fs::read_link(format!("/proc/{pid}/exe"))?,
        })
    }

    /// The name of its program, without the folder.
    pub(crate) fn name(&self) -> &str {
        self.program.file_name().and_then(|name| name.to_str()).unwrap_or("?")
    }

    pub(crate) fn uses_mpi(&self) -> bool {
        self.mappings.iter().any(|mapping| mpi::is_library(mapping.file_name()))
    }
}

/// A frame as the unwinder finds it.
struct NativeFrame<'a> {
    /// Where it goes on: for a caller, its return address.
    pc: u64,
    mapping: &'a Mapping,
    /// The offset in that file of the instruction that it is in.
    offset: u64,
    /// Its function by the symbol table.
    symbol: Option<Rc<str>>,
    /// Whether a signal interrupted it.
    was_interrupted: bool,
}

/// The MPI call that a thread is in.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct MpiCall {
    pub(crate) name: String,
    /// Where the thread will go on once it returns.
    pub(crate) return_address: u64,
}

/// One thread's stack.
#[derive(Default)]
pub(crate) struct Stack {
    /// Innermost first.
    pub(crate) frames: Vec<Frame>,
    /// The innermost of those that is in the user's own code.
    pub(crate) own_frame: Option<Frame>,
    pub(crate) mpi_call: Option<MpiCall>,
    /// Whether its innermost function is one that copies memory.
    pub(crate) is_copying: bool,
}

/// Reads stacks, and keeps what it has learnt of binaries for the next.
#[derive(Default)]
pub(crate) struct Inspector {
    binaries: HashMap<FileId, Option<Rc<Binary>>>,
    symbols: HashMap<(FileId, u64), Option<Rc<str>>>,
    interpreters: HashMap<u32, Interpreter>,
    /// Whether functions are named by the symbol table alone.
    skips_lines: bool,
}

impl Inspector {
    /// One that reads no debug information, which is slow and large.
    pub(crate) fn without_lines() -> Self {
        Self { skips_lines: true, ..Self::default() }
    }

    fn binary(&mut self, pid: u32, mapping: &Mapping) -> Option<Rc<Binary>> {
        let open = || mapping.open(pid).map(Rc::new);
        self.binaries.entry(mapping.file.clone()).or_insert_with(open).clone()
    }

    fn symbol(&mut self, pid: u32, mapping: &Mapping, offset: u64) -> Option<Rc<str>> {
        let binary = self.binary(pid, mapping)?;
        let look_up = || binary.function_at(offset).map(Rc::from);
        self.symbols.entry((mapping.file.clone(), offset)).or_insert_with(look_up).clone()
    }

    /// The Python stacks of a process, which are none unless it runs Python.
    pub(crate) fn python_stacks(&mut self, target: &InspectedProcess) -> PythonStacks {
        if !self.interpreters.contains_key(&target.pid)
            && target.mappings.iter().any(python::is_interpreter)
            && let Some(interpreter) = Interpreter::find(target.pid)
        {
            self.interpreters.insert(target.pid, interpreter);
        }
        self.interpreters.get_mut(&target.pid).map(Interpreter::stacks).unwrap_or_default()
    }

    fn unwind<'a>(
        &mut self,
        target: &'a InspectedProcess,
        thread: &ThreadCopy,
    ) -> Vec<NativeFrame<'a>> {
        let mut frames = Vec::new();
        let mut registers = thread.registers;
        let mut was_interrupted = true;
        while frames.len() < DEEPEST {
            // A return address is that of the instruction after the call.
            let address = if was_interrupted { registers.pc } else { registers.pc.wrapping_sub(1) };
            let Some(mapping) = target.mappings.containing(address) else {
                if !was_interrupted {
                    break;
                }
                let Some(caller) = caller_of_wild_jump(&registers, thread) else {
                    break;
                };
                registers = caller;
                was_interrupted = false;
                continue;
            };
            let offset = mapping.offset_of(address);
            let symbol = self.symbol(target.pid, mapping, offset);
            let is_outermost = symbol.as_deref() == Some("main");
            frames.push(NativeFrame { pc: registers.pc, mapping, offset, symbol, was_interrupted });
            let caller = self.binary(target.pid, mapping).and_then(|binary| {
                binary.unwind_table()?.caller(binary.address_of(offset)?, &registers, thread)
            });
            if is_outermost {
                break;
            }
            let Some(caller) = caller else { break };
            registers = caller.registers;
            was_interrupted = caller.was_interrupted;
        }
        frames
    }

    /// The stack of a thread, with the frames inside MPI folded into the call.
    pub(crate) fn stack(
        &mut self,
        target: &InspectedProcess,
        thread: &ThreadCopy,
        python: Runs,
    ) -> Stack {
        let native = self.unwind(target, thread);
        self.describe(target, &native, python)
    }

    /// The stack at a fault. A library's handler that passed the signal on is left out.
    pub(crate) fn stack_at_fault(
        &mut self,
        target: &InspectedProcess,
        thread: &ThreadCopy,
        python: Runs,
    ) -> Stack {
        let native = self.unwind(target, thread);
        let fault = native.iter().rposition(|frame| frame.was_interrupted).unwrap_or(0);
        self.describe(target, &native[fault..], python)
    }

    fn describe(
        &mut self,
        target: &InspectedProcess,
        native: &[NativeFrame<'_>],
        python: Runs,
    ) -> Stack {
        let mut stack =
            Stack { is_copying: native.first().is_some_and(is_copying), ..Stack::default() };
        let mut outer = native;
        if let Some(entry) = mpi_entry(target, native) {
            let caller = native.get(entry + 1);
            let name = native[entry].symbol.as_deref().and_then(mpi::standard_name);
            let name = name.or_else(|| self.mpi_function_called(target, caller?));
            let name = name.unwrap_or_else(|| native[entry].mapping.placeholder());
            stack.frames.push(Frame::named(&name));
            // A thread that the library started for itself is in no call of the user's.
            if let Some(caller) = caller.filter(|caller| !is_c_library(caller.mapping)) {
                stack.mpi_call = Some(MpiCall { name, return_address: caller.pc });
            }
            outer = &native[entry + 1..];
        }

        let has_python = !python.is_empty();
        let is_evaluator = |frame: &NativeFrame<'_>| {
            frame.symbol.as_ref().is_some_and(|name| name.starts_with(python::EVALUATOR))
        };
        let mut evaluators_left = outer.iter().filter(|frame| is_evaluator(frame)).count();
        let mut python = python.into_iter();
        for frame in outer {
            if has_python && is_evaluator(frame) {
                evaluators_left -= 1;
                let runs = if evaluators_left == 0 { usize::MAX } else { 1 };
                stack.add_python(python.by_ref().take(runs).flatten());
            } else if !has_python || (evaluators_left > 0 && !is_pythons_own(frame.mapping)) {
                self.add_native(&mut stack, target, frame);
            }
        }
        // The unwinder lost its way before it reached the interpreter.
        stack.add_python(python.flatten());
        stack
    }

    fn add_native(
        &mut self,
        stack: &mut Stack,
        target: &InspectedProcess,
        frame: &NativeFrame<'_>,
    ) {
        // The C library's own lines help nobody, and its debug information is slow to read.
        let wants_lines = !self.skips_lines && !is_c_library(frame.mapping);
        let binary = self.binary(target.pid, frame.mapping);
        let frames = match (binary, &frame.symbol) {
            (Some(binary), _) if wants_lines => binary.frames_at(frame.offset),
            (_, Some(symbol)) => vec![Frame::named(&**symbol)],
            (_, None) => vec![Frame::named(frame.mapping.placeholder())],
        };
        let is_program =
            frame.mapping.path == target.program && !python::is_interpreter(frame.mapping);
        for named in frames {
            let is_own = match &named.file {
                Some(file) => is_own_source(file) && (is_program || !is_systems(frame.mapping)),
                None => is_program,
            };
            stack.push(named, is_own);
        }
    }

    /// The MPI function that a frame called. A function that ends by jumping to another, as
    /// `MPI_Finalize` may, leaves no frame of its own, so the caller's instruction has to tell.
    fn mpi_function_called(
        &mut self,
        target: &InspectedProcess,
        caller: &NativeFrame<'_>,
    ) -> Option<String> {
        let function = function_called_before(&target.memory, caller.pc)?;
        let mapping = target.mappings.containing(function)?;
        mpi::standard_name(&self.symbol(target.pid, mapping, mapping.offset_of(function))?)
    }
}

impl Stack {
    fn push(&mut self, frame: Frame, is_own: bool) {
        if is_own && self.own_frame.is_none() {
            self.own_frame = Some(frame.clone());
        }
        self.frames.push(frame);
    }

    fn add_python(&mut self, frames: impl Iterator<Item = Frame>) {
        for frame in frames {
            let is_own = frame.file.as_deref().is_some_and(is_own_source);
            self.push(frame, is_own);
        }
    }
}

/// The outermost frame inside MPI, unless MPI has called back into the program.
fn mpi_entry(target: &InspectedProcess, frames: &[NativeFrame<'_>]) -> Option<usize> {
    let is_program = |frame: &NativeFrame<'_>| frame.mapping.path == target.program;
    // A program's own function may be named like MPI's. That of a static MPI is in the program too.
    let is_mpi = |frame: &NativeFrame<'_>| {
        let symbol = frame.symbol.as_deref().unwrap_or_default();
        let may_be_mpis = !is_program(frame) || !target.uses_mpi();
        let is_named_so = symbol.starts_with("MPI_") || symbol.starts_with("PMPI_");
        mpi::is_library(frame.mapping.file_name()) || (is_named_so && may_be_mpis)
    };
    let entry = frames.iter().rposition(is_mpi)?;
    let has_called_back = !is_program(&frames[entry]) && frames[..entry].iter().any(is_program);
    (!has_called_back).then_some(entry)
}

fn is_c_library(mapping: &Mapping) -> bool {
    let starts = ["libc.so", "libc-2", "libpthread", "ld-linux", "ld-2", "[vdso]"];
    starts.iter().any(|start| mapping.file_name().starts_with(start))
}

/// Whether a file is the interpreter, or mpi4py's glue between it and MPI.
fn is_pythons_own(mapping: &Mapping) -> bool {
    python::is_interpreter(mapping)
        || mapping.path.parent().is_some_and(|folder| folder.ends_with("mpi4py"))
}

fn is_systems(mapping: &Mapping) -> bool {
    let is_compilers = ["libgfortran", "libstdc++", "libgcc", "libgomp"]
        .iter()
        .any(|name| mapping.file_name().starts_with(name));
    is_compilers
        || ["/usr/lib", "/lib"]
            .iter()
            .any(|start| mapping.path.to_string_lossy().starts_with(start))
}

/// Whether a source file is none of the system's headers, and none of Python's packages.
fn is_own_source(file: &str) -> bool {
    let foreign =
        ["/usr/include/", "/include/c++/", "/lib/gcc/", "/lib/python", "/lib64/python", "<frozen"];
    !foreign.iter().any(|part| file.contains(part))
}

/// The C library's functions for copying are nameless unless its debug information is installed.
fn is_copying(frame: &NativeFrame<'_>) -> bool {
    match &frame.symbol {
        Some(name) => ["memcpy", "memmove", "process_vm_"].iter().any(|part| name.contains(part)),
        None => frame.mapping.file_name().starts_with("libc."),
    }
}

/// The frame that called an address at which there is no code, such as a null pointer.
fn caller_of_wild_jump(registers: &Registers, thread: &ThreadCopy) -> Option<Registers> {
    let mut caller = *registers;
    if cfg!(target_arch = "x86_64") {
        caller.pc = thread.word_at(registers.stack_pointer())?;
        caller.set_stack_pointer(registers.stack_pointer() + 8);
    } else {
        caller.pc = registers.get(30)?;
    }
    Some(caller)
}

/// The address of the other library's function that the x86-64 instruction before `pc` calls.
fn function_called_before(memory: &Memory, pc: u64) -> Option<u64> {
    const CALL: u8 = 0xe8;
    const CALL_THROUGH_POINTER: [u8; 2] = [0xff, 0x15];
    const JUMP_THROUGH_POINTER: [u8; 2] = [0xff, 0x25];
    // An instruction's last four bytes count from its end.
    let target_of = |end: u64| {
        let distance = i32::from_le_bytes(memory.array(end.checked_sub(4)?)?);
        end.checked_add_signed(distance.into())
    };
    if !cfg!(target_arch = "x86_64") {
        return None;
    }
    let pointer = match memory.array(pc.checked_sub(6)?)? {
        CALL_THROUGH_POINTER => target_of(pc)?,
        [_, CALL] => {
            let stub = target_of(pc)?;
            let jump =
                memory.read(stub, 8).windows(2).position(|code| code == JUMP_THROUGH_POINTER)?;
            target_of(stub + jump as u64 + 6)?
        }
        _ => return None,
    };
    memory.array(pointer).map(u64::from_le_bytes)
}
