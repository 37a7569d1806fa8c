//! Finding a function's caller by the tables that compilers leave for exceptions. They need no
//! frame pointer, and stripping a binary keeps them.

use std::cell::RefCell;
use std::fs::File;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EvaluationResult, Location,
    ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use object::{Object, ObjectSection, ReadCache};

use crate::elf::{self, Elf, Reader};
use crate::memory::ThreadCopy;
use crate::registers::Registers;

/// Processes have addresses of 48 bits. On aarch64, a return address may be signed above those.
const ADDRESS_MASK: u64 = (1 << 48) - 1;
/// Steps of one DWARF expression, after which it is taken to be endless.
const MOST_STEPS: u32 = 1000;

/// One binary's `.eh_frame`.
pub(crate) struct UnwindTable {
    frames: EhFrame<Reader>,
    /// Its index. A static program may have none, and is then searched from the start.
    index: Option<ParsedEhFrameHdr<Reader>>,
    bases: BaseAddresses,
    scratch: RefCell<Box<UnwindContext<usize>>>,
}

/// The frame above another.
pub(crate) struct Caller {
    pub(crate) registers: Registers,
    /// Whether a signal interrupted it. Its `pc` is then no return address.
    pub(crate) was_interrupted: bool,
}

impl UnwindTable {
    pub(crate) fn read(file: &File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let binary = Elf::parse(&cache).ok()?;
        let address = |name| binary.section_by_name(name).map_or(0, |section| section.address());
        let bases = BaseAddresses::default()
            .set_eh_frame(address(".eh_frame"))
            .set_eh_frame_hdr(address(".eh_frame_hdr"))
            .set_text(address(".text"))
            .set_got(address(".got"));
        let mut frames = EhFrame::from(elf::section(&binary, ".eh_frame"));
        if cfg!(target_arch = "aarch64") {
            frames.set_vendor(gimli::Vendor::AArch64);
        }
        let index = EhFrameHdr::from(elf::section(&binary, ".eh_frame_hdr")).parse(&bases, 8).ok();
        Some(Self { frames, index, bases, scratch: RefCell::default() })
    }

    /// The caller of the frame with these registers, which is at the linker's `address`.
    pub(crate) fn caller(
        &self,
        address: u64,
        own: &Registers,
        thread: &ThreadCopy,
    ) -> Option<Caller> {
        let Self { frames, bases, .. } = self;
        let entry = match self.index.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(index) => index.fde_for_address(frames, bases, address, EhFrame::cie_from_offset),
            None => frames.fde_for_address(bases, address, EhFrame::cie_from_offset),
        };
        let entry = entry.ok()?;
        let mut scratch = self.scratch.borrow_mut();
        let row = entry.unwind_info_for_address(frames, bases, &mut scratch, address).ok()?;
        let evaluate = |expression: &UnwindExpression<usize>, start| {
            self.evaluate(expression, entry.cie().encoding(), start, own, thread)
        };

        // The value that the stack pointer had before the call.
        let frame_base = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                own.get(register.0)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let return_register = entry.cie().return_address_register().0;
        let mut return_address = own.get(return_register);
        let mut registers = *own;
        registers.set_stack_pointer(frame_base);
        for (register, rule) in row.registers() {
            let value = match rule {
                RegisterRule::SameValue => own.get(register.0),
                RegisterRule::Offset(offset) => {
                    thread.word_at(frame_base.wrapping_add_signed(*offset))
                }
                RegisterRule::ValOffset(offset) => Some(frame_base.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => own.get(other.0),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(frame_base)).and_then(|place| thread.word_at(place))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(frame_base)),
                _ => None,
            };
            registers.set(register.0, value);
            if register.0 == return_register {
                return_address = value;
            }
        }
        registers.pc = return_address? & ADDRESS_MASK;
        Some(Caller { registers, was_interrupted: entry.is_signal_trampoline() })
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        encoding: Encoding,
        start: Option<u64>,
        registers: &Registers,
        thread: &ThreadCopy,
    ) -> Option<u64> {
        let mut evaluation = expression.get(&self.frames).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MOST_STEPS);
        if let Some(start) = start {
            evaluation.set_initial_value(start);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(thread.word_at(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    // The stubs that call other libraries ask for the program counter.
                    let is_pc = cfg!(target_arch = "x86_64") && register == gimli::X86_64::RA;
                    let value = if is_pc { registers.pc } else { registers.get(register.0)? };
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return None,
            };
        }
        match evaluation.result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
