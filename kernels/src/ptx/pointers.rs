//! Traces each generic or global address to the buffers, or the other memories, that it may lie in.

use smallvec::SmallVec;

use super::ir::{Input, Instruction, IntegerOp, Kind, Memory, Op};
use super::link::Graph;

/// A value that may point into more memories than this is not traced.
const MOST_MEMORIES: usize = 16;

/// What a kernel does with one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferUse {
    pub reads: bool,
    pub writes: bool,
    /// What its origin must be a multiple of, since an atomic can't be split.
    pub alignment: u32,
    /// The bytes of its widest access. With an origin that is no multiple of it, they are split.
    pub vector_alignment: u32,
    /// The width of the floats that it is given, if they have one width.
    pub float_bits: Option<u32>,
}

/// What a register may hold.
#[derive(Clone, Default, PartialEq)]
struct Origin {
    /// Those whose addresses went into it.
    memories: SmallVec<[Memory; 2]>,
    /// It may be something other than an address in one of them.
    plain: bool,
    /// The widths of the floats whose bits it may carry, ORed together.
    float_bits: u32,
}

impl Origin {
    const PLAIN: Self = Self { memories: SmallVec::new_const(), plain: true, float_bits: 0 };

    fn of(memory: Memory) -> Self {
        Self { memories: [memory][..].into(), ..Self::default() }
    }

    fn join(mut self, other: &Self) -> Self {
        for memory in &other.memories {
            match self.memories.binary_search(memory) {
                Err(at) if self.memories.len() < MOST_MEMORIES => self.memories.insert(at, *memory),
                found => self.plain |= found.is_err(),
            }
        }
        Self {
            plain: self.plain || other.plain,
            float_bits: self.float_bits | other.float_bits,
            ..self
        }
    }
}

/// `buffers` gives, for each parameter, its place among the buffers if it is one.
pub(super) fn trace(graph: &mut Graph, buffers: &[Option<u32>]) -> Vec<BufferUse> {
    let origins = origins(graph, buffers);
    let mut generic: Vec<_> = (graph.blocks.iter().flat_map(|block| &block.code))
        .filter_map(|each| if let Op::ToGeneric(memory) = each.op { Some(memory) } else { None })
        .collect();
    generic.sort();
    generic.dedup();
    let unused = BufferUse {
        reads: false,
        writes: false,
        alignment: 1,
        vector_alignment: 1,
        float_bits: None,
    };
    // The last stands for what is not traced.
    let mut uses = vec![(unused, 0); buffers.iter().flatten().count() + 1];
    for each in graph.blocks.iter_mut().flat_map(|block| &mut block.code) {
        let (reads, writes) = (!matches!(each.op, Op::Store(_)), !matches!(each.op, Op::Load(_)));
        let Some(&address) = each.inputs.first().filter(|_| each.access().is_some()) else {
            continue;
        };
        let (bytes, origin) = (each.access_bytes(), origin_of(&origins, address));
        let stored = each.inputs[1..].iter().map(|&input| origin_of(&origins, input).float_bits);
        let float_bits = match each.ty.kind {
            Kind::Float if writes => each.ty.bits,
            _ => stored.fold(0, |all, bits| all | bits) & (2 * each.ty.bits - 1),
        };
        let Some(access) = each.access_mut().filter(|access| access.memories.is_empty()) else {
            continue;
        };
        access.memories = match origin.plain || origin.memories.is_empty() {
            false => origin.memories.iter().copied().collect(),
            true => {
                let possible =
                    generic.iter().filter(|&&memory| !writes || memory != Memory::Constant);
                possible.copied().chain([Memory::Anywhere]).collect()
            }
        };
        let alignment = if reads && writes { bytes } else { 1 };
        let used =
            BufferUse { reads, writes, alignment, vector_alignment: bytes.min(16), ..unused };
        for memory in &access.memories {
            let index = match *memory {
                Memory::Buffer(index) => index as usize,
                Memory::Anywhere => uses.len() - 1,
                _ => continue,
            };
            uses[index] = (both(uses[index].0, used), uses[index].1 | float_bits);
        }
    }
    let (untraced, _) = uses.pop().unwrap_or((unused, 0));
    let finish = |(used, float_bits): (BufferUse, u32)| BufferUse {
        float_bits: float_bits.is_power_of_two().then_some(float_bits),
        ..both(used, BufferUse { alignment: 1, ..untraced })
    };
    uses.into_iter().map(finish).collect()
}

fn both(a: BufferUse, b: BufferUse) -> BufferUse {
    BufferUse {
        reads: a.reads || b.reads,
        writes: a.writes || b.writes,
        alignment: a.alignment.max(b.alignment),
        vector_alignment: a.vector_alignment.max(b.vector_alignment),
        float_bits: None,
    }
}

fn origin_of(origins: &[Origin], input: Input) -> &Origin {
    static CONSTANT: Origin = Origin::PLAIN;
    match input {
        Input::Register(register) => &origins[register.index()],
        Input::Constant(_) => &CONSTANT,
    }
}

/// Each origin only grows, and has few steps to grow by, so this takes linear time.
fn origins(graph: &Graph, buffers: &[Option<u32>]) -> Vec<Origin> {
    let mut pending: Vec<_> = graph.blocks.iter().flat_map(|block| &block.code).rev().collect();
    let mut readers = vec![SmallVec::<[&Instruction; 2]>::new(); graph.registers.count()];
    for &each in &pending {
        each.registers_read().for_each(|register| readers[register.index()].push(each));
    }
    let mut origins = vec![Origin::default(); graph.registers.count()];
    while let Some(each) = pending.pop() {
        let found = result_origin(each, &origins, buffers);
        for result in &each.results {
            let joined = origins[result.index()].clone().join(&found);
            if joined != origins[result.index()] {
                origins[result.index()] = joined;
                pending.extend(&readers[result.index()]);
            }
        }
    }
    origins
}

fn result_origin(each: &Instruction, origins: &[Origin], buffers: &[Option<u32>]) -> Origin {
    use IntegerOp::*;
    let input = |index: usize| origin_of(origins, each.inputs[index]);
    let first = |count| (0..count).fold(Origin::default(), |all, index| all.join(input(index)));
    let float_bits = if each.ty.kind == Kind::Float { each.ty.bits } else { 0 };
    let is_address = each.ty.bits == 64;
    match each.op {
        Op::Parameter { index, offset } => match buffers[index as usize] {
            Some(buffer) => {
                Origin { plain: !is_address || offset != 0, ..Origin::of(Memory::Buffer(buffer)) }
            }
            None => Origin::PLAIN,
        },
        Op::ToGeneric(memory) => Origin::of(memory),
        Op::Move | Op::Select => {
            let joined = first(each.inputs.len().min(2));
            Origin { plain: joined.plain || !is_address, ..joined }
        }
        Op::Integer(op @ (Add | Subtract | And | Or)) if is_address => {
            let (a, b) = (input(0), input(1));
            let plain = match op {
                Subtract => a.plain || !b.memories.is_empty(),
                _ if a.memories.is_empty() => b.plain && (a.plain || !b.memories.is_empty()),
                _ => a.plain || !b.memories.is_empty(),
            };
            let joined = first(2);
            let float_bits = if matches!(op, And | Or) { joined.float_bits } else { 0 };
            Origin { plain: plain || joined.memories.len() == MOST_MEMORIES, float_bits, ..joined }
        }
        Op::Pack
        | Op::Unpack
        | Op::Shuffle(_)
        | Op::Integer(And | Or | Xor | ShiftLeft | Permute) => {
            Origin { plain: true, ..first(each.inputs.len()) }
        }
        Op::Convert { from, .. } if !from.is_float() && !each.ty.is_float() => {
            Origin { plain: input(0).plain || !is_address || from.bits < 64, ..input(0).clone() }
        }
        Op::Integer(_) => Origin { plain: true, float_bits: 0, ..first(each.inputs.len()) },
        Op::Compare(_) => Origin::PLAIN,
        _ => Origin { float_bits, ..Origin::PLAIN },
    }
}
