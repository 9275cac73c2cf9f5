//! Tells whether a seccomp filter allows a syscall, by running the filter's program of classic BPF.
//!
//! Some of a syscall's arguments, such as addresses and descriptors, are not known beforehand. Where the program tests
//! such a value, both outcomes are followed, and the syscall counts as allowed only if every path allows it.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET,
    BPF_K, BPF_LD, BPF_LDX, BPF_LEN, BPF_LSH, BPF_MEM, BPF_MEMWORDS, BPF_MISC, BPF_MUL, BPF_NEG, BPF_OR, BPF_RET,
    BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_X, BPF_XOR, SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_LOG,
};
use zerocopy::FromBytes;

use crate::arch::helper_syscalls::{AUDIT_ARCH, Syscall};

/// The length of `struct seccomp_data` in words of 32 bits.
const DATA_WORDS: usize = 16;
/// The two operations of the class `BPF_MISC`, which copy one register to the other.
const A_TO_X: u32 = 0;
const X_TO_A: u32 = 0x80;

/// A word whose value may not be known.
type Value = Option<u32>;

/// A `struct sock_filter`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
struct Instruction {
    code: u16,
    skip_if_true: u8,
    skip_if_false: u8,
    constant: u32,
}

/// The registers and the scratch memory of a program.
#[derive(Clone, Copy, Default)]
struct State {
    a: Value,
    x: Value,
    memory: [Value; BPF_MEMWORDS as usize],
}

impl State {
    /// What is known at an instruction that can be reached in either state.
    fn merged(self, other: Self) -> Self {
        let common = |one: Value, other: Value| one.filter(|_| one == other);
        let memory = std::array::from_fn(|index| common(self.memory[index], other.memory[index]));
        Self { a: common(self.a, other.a), x: common(self.x, other.x), memory }
    }
}

pub struct Filter(Vec<Instruction>);

impl Filter {
    /// Each of `words` holds the bytes of one instruction.
    pub fn from_words(words: impl Iterator<Item = u64>) -> Self {
        Self(words.map(|word| zerocopy::transmute!(word)).collect())
    }

    /// Whether the filter lets `syscall` run, whatever its unknown arguments turn out to be.
    pub fn allows(&self, syscall: &Syscall) -> bool {
        self.check_every_path(&seccomp_data(syscall)).is_some()
    }

    /// Returns `None` if some path does not allow the syscall, or does anything that is not understood. Jumps only go
    /// forward, so one pass reaches each instruction after all those that lead to it.
    fn check_every_path(&self, data: &[Value; DATA_WORDS]) -> Option<()> {
        let mut states: Vec<Option<State>> = vec![None; self.0.len()];
        *states.first_mut()? = Some(State::default());
        for (index, &instruction) in self.0.iter().enumerate() {
            let Some(mut state) = states[index] else { continue };
            for skip in execute(instruction, &mut state, data)?.into_iter().flatten() {
                let next = states.get_mut(index + 1 + skip as usize)?;
                *next = Some(next.map_or(state, |other| other.merged(state)));
            }
        }
        Some(())
    }
}

/// What a filter is given: the syscall's number, the architecture, the instruction pointer, and the six arguments.
fn seccomp_data(syscall: &Syscall) -> [Value; DATA_WORDS] {
    let mut data = [None; DATA_WORDS];
    (data[0], data[1]) = (Some(syscall.number.id() as u32), Some(AUDIT_ARCH));
    for (halves, argument) in data[4..].as_chunks_mut::<2>().0.iter_mut().zip(syscall.arguments) {
        if let Some(argument) = *argument {
            let known: [u32; 2] = zerocopy::transmute!(argument);
            *halves = known.map(Some);
        }
    }
    data
}

/// Executes one instruction, and returns the numbers of instructions that may be skipped after it. A return that allows
/// the syscall has no such number. Any other return gives `None`.
fn execute(instruction: Instruction, state: &mut State, data: &[Value; DATA_WORDS]) -> Option<[Option<u32>; 2]> {
    let (code, constant) = (u32::from(instruction.code), instruction.constant);
    let (class, mode, operation) = (code & 0x07, code & !0x07, code & !0x0f);
    let operand = if code & BPF_X != 0 { state.x } else { Some(constant) };
    match class {
        BPF_LD | BPF_LDX => {
            let value = match mode {
                BPF_IMM => Some(constant),
                BPF_MEM => *state.memory.get(constant as usize)?,
                BPF_LEN => Some(4 * DATA_WORDS as u32),
                BPF_ABS if constant.is_multiple_of(4) => *data.get(constant as usize / 4)?,
                _ => return None,
            };
            *if class == BPF_LD { &mut state.a } else { &mut state.x } = value;
        }
        BPF_ST => *state.memory.get_mut(constant as usize)? = state.a,
        BPF_STX => *state.memory.get_mut(constant as usize)? = state.x,
        BPF_ALU => state.a = calculate(operation, state.a, operand)?,
        BPF_MISC if mode == A_TO_X => state.x = state.a,
        BPF_MISC if mode == X_TO_A => state.a = state.x,
        BPF_JMP if operation == BPF_JA => return Some([Some(constant), None]),
        BPF_JMP => {
            let outcome = compare(operation, state.a, operand)?;
            let branches = [(true, instruction.skip_if_true), (false, instruction.skip_if_false)];
            return Some(branches.map(|(taken, skip)| (outcome != Some(!taken)).then_some(skip.into())));
        }
        BPF_RET if [BPF_K, BPF_A].contains(&mode) => {
            let action = if mode == BPF_A { state.a? } else { constant } & SECCOMP_RET_ACTION_FULL;
            return [SECCOMP_RET_ALLOW, SECCOMP_RET_LOG].contains(&action).then_some([None; 2]);
        }
        _ => return None,
    }
    Some([Some(0), None])
}

/// The result of an arithmetic operation. `None` if the operation may divide by zero, which kills the thread.
fn calculate(operation: u32, left: Value, right: Value) -> Option<Value> {
    let apply: fn(u32, u32) -> Value = match operation {
        BPF_NEG => return Some(left.map(u32::wrapping_neg)),
        // A comparison of a masked argument masks each half of it, and often one half with zero.
        BPF_AND if right == Some(0) => return Some(Some(0)),
        BPF_ADD => |left, right| Some(left.wrapping_add(right)),
        BPF_SUB => |left, right| Some(left.wrapping_sub(right)),
        BPF_MUL => |left, right| Some(left.wrapping_mul(right)),
        BPF_DIV if right? != 0 => u32::checked_div,
        BPF_AND => |left, right| Some(left & right),
        BPF_OR => |left, right| Some(left | right),
        BPF_XOR => |left, right| Some(left ^ right),
        BPF_LSH => u32::checked_shl,
        BPF_RSH => u32::checked_shr,
        _ => return None,
    };
    Some(left.zip(right).and_then(|(left, right)| apply(left, right)))
}

/// The outcome of a conditional jump's test, if it is known. The outer `None` is for an operation that is no test.
fn compare(operation: u32, left: Value, right: Value) -> Option<Option<bool>> {
    let test: fn(u32, u32) -> bool = match operation {
        BPF_JEQ => |left, right| left == right,
        BPF_JGT => |left, right| left > right,
        BPF_JGE => |left, right| left >= right,
        BPF_JSET => |left, right| left & right != 0,
        _ => return None,
    };
    Some(left.zip(right).map(|(left, right)| test(left, right)))
}

#[cfg(test)]
mod tests {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };
    use syscalls::Sysno;

    use super::*;
    use crate::arch::SECCOMP_ARCH;

    fn filter(program: &[(u32, u8, u8, u32)]) -> Filter {
        let instruction = |&(code, skip_if_true, skip_if_false, constant): &(u32, u8, u8, u32)| Instruction {
            code: code as u16,
            skip_if_true,
            skip_if_false,
            constant,
        };
        Filter(program.iter().map(instruction).collect())
    }

    /// A filter that takes `action` for an `mmap` whose third argument passes `test`, and kills for anything else.
    fn compiled(test: SeccompCmpOp, value: u64, action: SeccompAction) -> Filter {
        let condition = SeccompCondition::new(2, SeccompCmpArgLen::Qword, test, value).unwrap();
        let rules = [(Sysno::mmap.id().into(), vec![SeccompRule::new(vec![condition]).unwrap()])].into();
        let program: BpfProgram =
            SeccompFilter::new(rules, SeccompAction::KillProcess, action, SECCOMP_ARCH).unwrap().try_into().unwrap();
        filter(&program.iter().map(|one| (one.code.into(), one.jt, one.jf, one.k)).collect::<Vec<_>>())
    }

    fn allows(filter: &Filter, number: Sysno, third: Option<u64>) -> bool {
        filter.allows(&Syscall { number, arguments: vec![None, None, third].leak(), refusal: "" })
    }

    #[test]
    fn a_rule_on_an_argument_is_decided_by_all_64_bits_and_an_unknown_argument_fails_it() {
        let values = [0, 3, 5, 7, 1 << 32, (1 << 32) + 5, u64::MAX];
        for (limit, value) in values.into_iter().flat_map(|limit| values.map(|value| (limit, value))) {
            let tests = [
                (SeccompCmpOp::Eq, value == limit),
                (SeccompCmpOp::Ne, value != limit),
                (SeccompCmpOp::Lt, value < limit),
                (SeccompCmpOp::Ge, value >= limit),
                (SeccompCmpOp::MaskedEq(6), value & 6 == limit & 6),
            ];
            for (test, expected) in tests {
                let filter = compiled(test.clone(), limit, SeccompAction::Allow);
                assert_eq!(allows(&filter, Sysno::mmap, Some(value)), expected, "{value} {test:?} {limit}");
                assert!(!allows(&filter, Sysno::mmap, None) && !allows(&filter, Sysno::write, Some(value)));
            }
        }
    }

    #[test]
    fn only_allowing_and_logging_let_a_syscall_run() {
        use SeccompAction::{Allow, Errno, KillThread, Log, Trace, Trap};
        let verdict = |action| allows(&compiled(SeccompCmpOp::Eq, 1, action), Sysno::mmap, Some(1));
        let verdicts = [Allow, Log, Errno(0), Errno(1), Trace(0), Trap, KillThread].map(verdict);
        assert_eq!(verdicts, [true, true, false, false, false, false, false]);
    }

    #[test]
    fn a_test_of_an_unknown_value_matters_only_if_its_outcomes_differ() {
        let by_instruction_pointer = |otherwise: u32| {
            filter(&[
                (BPF_LD | BPF_ABS, 0, 0, 8),
                (BPF_JMP | BPF_JGT, 0, 2, 4096),
                (BPF_LDX | BPF_IMM, 0, 0, SECCOMP_RET_ALLOW),
                (BPF_JMP | BPF_JA, 0, 0, 1),
                (BPF_LDX | BPF_IMM, 0, 0, otherwise),
                (BPF_STX, 0, 0, 3),
                (BPF_LD | BPF_MEM, 0, 0, 3),
                (BPF_RET | BPF_A, 0, 0, 0),
            ])
        };
        assert!(allows(&by_instruction_pointer(SECCOMP_RET_ALLOW), Sysno::write, None));
        assert!(!allows(&by_instruction_pointer(0), Sysno::write, None));
    }

    #[test]
    fn a_program_that_is_malformed_or_may_divide_by_zero_allows_nothing() {
        let allow = (BPF_RET, 0, 0, SECCOMP_RET_ALLOW);
        assert!(allows(&filter(&[allow]), Sysno::write, None) && !allows(&filter(&[]), Sysno::write, None));
        let faults = [
            (BPF_JMP | BPF_JA, 0, 0, u32::MAX),
            (BPF_LD | BPF_ABS, 0, 0, 64),
            (BPF_ST, 0, 0, 16),
            (BPF_ALU | BPF_DIV | BPF_X, 0, 0, 0),
            (0xffff, 0, 0, 0),
        ];
        for fault in faults {
            assert!(!allows(&filter(&[fault, allow]), Sysno::write, None), "{fault:?}");
        }
    }
}
