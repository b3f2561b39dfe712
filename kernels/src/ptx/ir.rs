//! A kernel between its text and its SPIR-V: typed instructions on registers that may be set often.

use smallvec::SmallVec;

pub(super) const WARP: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Register(pub u32);

impl Register {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The width of each register. That of a predicate is 1.
#[derive(Clone, Debug, Default)]
pub(super) struct Registers(pub Vec<u8>);

impl Registers {
    pub(super) fn add(&mut self, bits: u32) -> Register {
        self.0.push(bits as u8);
        Register(self.0.len() as u32 - 1)
    }

    pub(super) fn bits(&self, register: Register) -> u32 {
        self.0[register.index()].into()
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Register(Register),
    /// The bits of a value of the type that the instruction reads there.
    Constant(u64),
}

impl From<Register> for Input {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// Also plain bits, and with one bit a predicate.
    Unsigned,
    Signed,
    Float,
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    pub(super) const PREDICATE: Self = Self::unsigned(1);
    pub(super) const U32: Self = Self::unsigned(32);
    pub(super) const U64: Self = Self::unsigned(64);

    pub(super) const fn unsigned(bits: u32) -> Self {
        Self { kind: Kind::Unsigned, bits }
    }

    pub(super) fn bytes(self) -> u32 {
        self.bits / 8
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }

    pub(super) fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum IntegerOp {
    Add,
    Subtract,
    /// These two take a carry as their third input, and give one as their second result.
    AddWithCarry,
    SubtractWithBorrow,
    SaturatingAdd,
    SaturatingSubtract,
    Multiply,
    MultiplyHigh,
    MultiplyWide,
    Divide,
    Remainder,
    Absolute,
    Negate,
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
    Not,
    ShiftLeft,
    ShiftRight,
    /// Of the 64 bits whose low half comes first, by at most 32.
    FunnelLeft,
    FunnelRight,
    CountOnes,
    LeadingZeros,
    Reverse,
    /// Of a value, a position and a length.
    Extract,
    /// Of a field, a value, a position and a length.
    Insert,
    Permute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum FloatOp {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
    SquareRoot,
    InverseSquareRoot,
    Absolute,
    Negate,
    /// Whether one NaN makes the result NaN. If not, the other input is the result.
    Minimum(bool),
    Maximum(bool),
    /// The first input gives the sign.
    CopySign,
    Sine,
    Cosine,
    Log2,
    Exp2,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
    /// To the neighbour whose last bit is set, after which a narrower rounding is still right.
    Odd,
    Approximate,
}

/// What a result is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Clamp {
    None,
    /// An integer's range, or for a float 0 to 1.
    Saturate,
    Positive,
}

/// The outcomes for which a comparison holds, as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Relation(pub u8);

impl Relation {
    pub(super) const LESS: u8 = 1;
    pub(super) const EQUAL: u8 = 2;
    pub(super) const GREATER: u8 = 4;
    pub(super) const UNORDERED: u8 = 8;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AtomicOp {
    Add,
    /// Of two 16-bit floats in a word.
    AddPair,
    And,
    Or,
    Xor,
    Minimum,
    Maximum,
    Exchange,
    CompareAndSwap,
    Increment,
    Decrement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Special {
    Thread(usize),
    ThreadCount(usize),
    Group(usize),
    GroupCount(usize),
    Lane,
    Warp,
}

/// A memory that an address may lie in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Memory {
    Shared,
    Local,
    /// The program's tables.
    Constant,
    /// A launch's buffer, by its place among them.
    Buffer(u32),
    /// Whatever is at an address that could not be traced.
    Anywhere,
}

impl Memory {
    pub(super) fn is_global(self) -> bool {
        matches!(self, Self::Buffer(_) | Self::Anywhere)
    }
}

/// How an instruction reaches memory. Its first input is the address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Access {
    /// If the instruction names no one memory, its address is generic, and tracing fills this in.
    pub memories: SmallVec<[Memory; 1]>,
    pub displacement: i64,
    /// Nothing writes there while the kernel runs.
    pub invariant: bool,
    /// It must see other threads' stores, or be seen by them, with no barrier.
    pub volatile: bool,
    pub pattern: Pattern,
}

/// How an integer depends on the thread: `base + Σ per_thread × its index + rest`.
///
/// Each quantity that is known only at run time stands in these sums as a random number. So equal
/// sums are the same quantity, and a small difference is a true constant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    pub base: u64,
    pub per_thread: [u64; 3],
    /// What depends on the thread in any other way.
    pub rest: u64,
    /// The depth of the innermost loop whose iterations change it.
    pub loops: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Barrier {
    /// The program's own, for the whole workgroup.
    Program,
    /// For a warp.
    Warp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Move,
    /// The first input if the third holds, else the second.
    Select,
    /// Joins its inputs, the lowest first, into the type's bits.
    Pack,
    Unpack,
    Special(Special),
    /// Bytes of one of the kernel's parameters.
    Parameter {
        index: u32,
        offset: u32,
    },
    /// The address of one of the function's variables, until linking gives it one.
    Variable(u32),
    ToGeneric(Memory),
    FromGeneric(Memory),
    IsIn(Memory),
    Integer(IntegerOp),
    Float(FloatOp, Rounding, Clamp),
    Compare(Relation),
    /// With `whole`, a float is rounded to a whole number.
    Convert {
        from: Type,
        rounding: Rounding,
        whole: bool,
        clamp: Clamp,
    },
    /// It has a result for each lane of its vector.
    Load(Access),
    /// It has an input for each.
    Store(Access),
    Atomic(AtomicOp, Access),
    Fence,
    /// Under divergent control flow, these three get a last input: whether the thread takes part.
    Barrier(Barrier),
    /// Of a value, a lane and the bounds. Its second result says whether the lane was within them.
    Shuffle(Shuffle),
    Ballot,
    /// Whether the predicate holds in any thread of the workgroup.
    Any,
    Trap,
}

impl Op {
    /// Whether its results follow from its inputs and the thread, and it does nothing else.
    pub(super) fn is_pure(&self) -> bool {
        use Op::*;
        !matches!(
            self,
            Load(_) | Store(_) | Atomic(..) | Fence | Barrier(_) | Shuffle(_) | Ballot | Any | Trap
        )
    }
}

#[derive(Clone, Debug)]
pub(super) struct Instruction {
    pub op: Op,
    pub ty: Type,
    pub results: SmallVec<[Register; 2]>,
    pub inputs: SmallVec<[Input; 3]>,
    /// Where its statement begins in the text.
    pub at: u32,
}

impl Instruction {
    pub(super) fn new(op: Op, ty: Type, results: &[Register], inputs: &[Input], at: u32) -> Self {
        Self { op, ty, results: results.into(), inputs: inputs.into(), at }
    }

    /// Sets a predicate, in code that the text doesn't have.
    pub(super) fn logic(op: Op, result: Register, inputs: &[Input]) -> Self {
        Self::new(op, Type::PREDICATE, &[result], inputs, 0)
    }

    pub(super) fn registers_read(&self) -> impl Iterator<Item = Register> {
        self.inputs.iter().filter_map(|input| match *input {
            Input::Register(register) => Some(register),
            Input::Constant(_) => None,
        })
    }

    pub(super) fn map_inputs(&mut self, mut map: impl FnMut(Register) -> Register) {
        for input in &mut self.inputs {
            if let Input::Register(register) = input {
                *register = map(*register);
            }
        }
    }

    pub(super) fn access(&self) -> Option<&Access> {
        match &self.op {
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) => Some(access),
            _ => None,
        }
    }

    pub(super) fn access_mut(&mut self) -> Option<&mut Access> {
        match &mut self.op {
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) => Some(access),
            _ => None,
        }
    }

    /// How many words of registers it loads from buffers.
    pub(super) fn words_from_buffers(&self) -> usize {
        match &self.op {
            Op::Load(access) if access.memories.iter().all(|memory| memory.is_global()) => {
                self.results.len() * self.ty.bits.div_ceil(32) as usize
            }
            _ => 0,
        }
    }

    /// How many bytes its access covers.
    pub(super) fn access_bytes(&self) -> u32 {
        self.ty.bytes()
            * match self.op {
                Op::Load(_) => self.results.len() as u32,
                Op::Store(_) => self.inputs.len() as u32 - 1,
                Op::Atomic(AtomicOp::AddPair, _) => 2,
                _ => 1,
            }
    }
}

/// Holds when the predicate has the given value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Condition {
    pub predicate: Register,
    pub value: bool,
}

impl Condition {
    pub(super) fn on(predicate: Register) -> Self {
        Self { predicate, value: true }
    }

    pub(super) fn negated(self) -> Self {
        Self { value: !self.value, ..self }
    }

    /// Sets `result` to whether it holds.
    pub(super) fn into_register(self, result: Register) -> Instruction {
        let op = if self.value { Op::Move } else { Op::Integer(IntegerOp::Not) };
        Instruction::logic(op, result, &[self.predicate.into()])
    }
}

/// Straight code, and the indices of the blocks that may follow it.
#[derive(Clone, Debug, Default)]
pub(super) struct Block {
    pub code: Vec<Instruction>,
    /// With `next`, or with no `next` for the kernel's end.
    pub branch: Option<(Condition, usize)>,
    pub next: Option<usize>,
}

/// Structured code, with no jump of any kind. `uniform` says that the threads of a workgroup which
/// come to a condition agree on it.
#[derive(Clone, Debug)]
pub(super) enum Node {
    Instruction(Instruction),
    If {
        condition: Condition,
        uniform: bool,
        arms: [Vec<Node>; 2],
    },
    /// The body runs, and runs again for as long as it leaves `again` set.
    Loop {
        body: Vec<Node>,
        again: Register,
        uniform: bool,
    },
}

impl From<Instruction> for Node {
    fn from(instruction: Instruction) -> Self {
        Self::Instruction(instruction)
    }
}

impl Node {
    pub(super) fn is_instruction(&self) -> bool {
        matches!(self, Self::Instruction(_))
    }

    pub(super) fn guarded(predicate: Register, body: Vec<Node>) -> Self {
        Self::If { condition: Condition::on(predicate), uniform: false, arms: [body, Vec::new()] }
    }

    pub(super) fn children(&self) -> &[Vec<Node>] {
        match self {
            Self::Instruction(_) => &[],
            Self::If { arms, .. } => arms,
            Self::Loop { body, .. } => std::slice::from_ref(body),
        }
    }

    pub(super) fn children_mut(&mut self) -> &mut [Vec<Node>] {
        match self {
            Self::Instruction(_) => &mut [],
            Self::If { arms, .. } => arms,
            Self::Loop { body, .. } => std::slice::from_mut(body),
        }
    }
}

/// Visits each instruction, in the order of the code.
pub(super) fn each_instruction<'a>(nodes: &'a [Node], visit: &mut impl FnMut(&'a Instruction)) {
    for node in nodes {
        match node {
            Node::Instruction(instruction) => visit(instruction),
            _ => node.children().iter().for_each(|child| each_instruction(child, visit)),
        }
    }
}
