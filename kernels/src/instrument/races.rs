//! Finds races on shared memory, and barriers that only some threads reach.
//!
//! Each shared scalar has a shadow with the least and the greatest of its readers, of its writers and
//! of the hashes of their values, since the last barrier. So the order of the threads doesn't matter.
//! Threads that all write the same value are in no race: Halide's overlapping tiles do that.

use std::cell::Cell;
use std::collections::HashMap;

use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Op, Scope, StorageClass, Word};

use super::chain::Chain;
use super::record::{Kind, SHADOWS, Site, Target, Verb};
use super::thread::Thread;
use super::{Plan, is_barrier};
use crate::builder::{Scalar, Value, Variable};
use crate::spirv::constants::array_lengths;
use crate::spirv::ir::{Class, Ir, Operands, Type, body, ids};

/// A shadow's word holds the number of barriers so far, above this many bits of its own.
const BITS: u64 = 11;
const MASK: u64 = (1 << BITS) - 1;
const SHADOW_WORDS: u64 = 6;

pub(super) struct Races<'b> {
    thread: &'b Thread<'b>,
    ir: &'b Ir,
    lengths: HashMap<Word, u64>,
    /// The number of each shared variable's first scalar.
    starts: HashMap<Word, u64>,
    scalars: u64,
    /// Threads whose indices differ only in this many low bits keep their own order.
    lane_bits: u64,
    is_ptx: bool,
    /// Where the workgroup's shadow is, or 0. Its first word is for `path`.
    shadow: Variable<'b>,
    barriers: Variable<'b>,
    /// A hash of the barriers that the thread has passed.
    path: Variable<'b>,
    sites: Cell<u64>,
}

impl<'b> Races<'b> {
    pub(super) fn new(thread: &'b Thread, ir: &'b Ir, plan: &Plan) -> Option<Self> {
        let has_barrier =
            |scope| ir.module.functions.iter().flat_map(body).any(|i| is_barrier(ir, i, scope));
        let lane_bits = match plan.ptx {
            Some(_) => 5,
            // No subgroup is wider.
            None if has_barrier(Scope::Subgroup) => 7,
            None => 0,
        };
        let [shadow, barriers, path] = [(); 3].map(|()| thread.builder.private());
        let (starts, scalars, sites) = Default::default();
        let (lengths, is_ptx) = (array_lengths(ir), plan.ptx.is_some());
        let mut races = Self {
            thread,
            ir,
            lengths,
            starts,
            scalars,
            lane_bits,
            is_ptx,
            shadow,
            barriers,
            path,
            sites,
        };
        for id in ir.module.types_global_values.iter().map(Operands::result) {
            if let Some((StorageClass::Workgroup, ty)) = ir.pointer(id) {
                races.starts.insert(id, races.scalars);
                races.scalars += races.size(ty);
            }
        }
        (plan.checks.races && (races.scalars > 0 || has_barrier(Scope::Workgroup))).then_some(races)
    }

    pub(super) fn shadow_words(&self) -> u32 {
        (1 + SHADOW_WORDS * self.scalars) as u32
    }

    /// In scalars. A translation reaches its vectors only as wholes.
    fn size(&self, ty: Word) -> u64 {
        match *self.ir.ty(ty) {
            Type::Struct(ref members) => members.iter().map(|&member| self.size(member)).sum(),
            Type::Array { element, .. } => self.lengths.get(&ty).unwrap_or(&0) * self.size(element),
            Type::Vector { .. } if self.is_ptx => 1,
            Type::Vector { element, count } | Type::Matrix { column: element, count } => {
                u64::from(count) * self.size(element)
            }
            _ => 1,
        }
    }

    pub(super) fn start(&self) {
        let thread = self.thread;
        let [first, spacing] = [0, 1].map(|word| thread.header(SHADOWS + word));
        thread.builder.when(spacing.ne(0), || {
            let group = (0..3).rev().fold(thread.builder.word(0u32), |outer, axis| {
                outer * thread.built_in(BuiltIn::NumWorkgroups, Some(axis))
                    + thread.built_in(BuiltIn::WorkgroupId, Some(axis))
            });
            let own = first + group / spacing * u64::from(self.shadow_words());
            self.shadow.set((group % spacing).eq(0).select(own, 0));
        });
    }

    pub(super) fn barrier(&self) {
        self.sites.set(self.sites.get() + 1);
        self.barriers.set(self.barriers.get() + 1);
        self.path.set(self.path.get() * 1_000_003 + self.sites.get());
    }

    /// In PTX a thread may end early, and the translation itself reports the rest.
    pub(super) fn finish(&self) {
        let (thread, shadow) = (self.thread, self.shadow.get());
        thread.builder.when(shadow.ne(0) & u64::from(!self.is_ptx), || {
            let own = self.path.get() | 1 << 31;
            let other = thread.atomic(Op::AtomicExchange, shadow, &[own]);
            let site = Site {
                verb: Verb::Reads,
                target: Target::Shared,
                flat: false,
                bytes: 1,
                argument: 0,
            };
            let finding = [thread.site(site), self.barriers.get(), own];
            thread.note(other.ne(0) & other.ne(own), Kind::Barrier, finding);
        });
    }

    /// Notes an access by its first scalar.
    pub(super) fn access(
        &self,
        site: Site,
        chain: &Chain,
        inside: Value<'b>,
        stored: Option<Word>,
    ) {
        let (ir, thread, builder) = (self.ir, self.thread, self.thread.builder);
        let Some((&start, (_, mut ty))) = self.starts.get(&chain.root).zip(ir.pointer(chain.root))
        else {
            return;
        };
        let (mut scalar, mut shown) = (builder.word(start), builder.word(0u32));
        for &id in &chain.indices {
            let part = ir.part(ty, ir.integer(id)).unwrap_or(0);
            scalar = match (ir.ty(ty), ir.integer(id)) {
                (Type::Struct(members), Some(member)) => {
                    scalar
                        + members[..member as usize]
                            .iter()
                            .map(|&each| self.size(each))
                            .sum::<u64>()
                }
                (whole, _) => {
                    shown =
                        if matches!(whole, Type::Array { .. }) { thread.word(id) } else { shown };
                    scalar + thread.word(id) * self.size(part)
                }
            };
            ty = part;
        }
        let (name, hash) = match stored {
            Some(value) => ("note_write", self.hash(value, ty)),
            None => ("note_read", builder.word(0u32)),
        };
        let arguments = [thread.site(site), scalar, shown, hash, inside];
        builder.call(name, arguments, |[site, scalar, shown, hash, inside]| {
            let epoch = self.barriers.get() + 1;
            builder.when(inside & self.shadow.get().ne(0) & epoch.lt(1 << (32 - BITS)), || {
                let (races, other) = self.note(scalar, epoch, stored.map(|_| hash));
                thread.note(races, Kind::Race, [site, shown, other << self.lane_bits]);
            });
            site
        });
    }

    /// Gives whether there is a race, and with whom.
    fn note(
        &self,
        scalar: Value<'b>,
        epoch: Value<'b>,
        written: Option<Value<'b>>,
    ) -> (Value<'b>, Value<'b>) {
        let thread = self.thread;
        let first = scalar * SHADOW_WORDS + 1;
        let own = thread.built_in(BuiltIn::LocalInvocationIndex, None) >> self.lane_bits;
        // Gives whether a pair has anything of this epoch, with its least and its greatest, after
        // adding a value to it. A maximum of inverted bits is a minimum.
        let range = |pair: u64, added: Option<Value<'b>>| {
            let [low, high] = [(0, MASK), (1, 0)].map(|(word, flip)| {
                let (shadow, own) =
                    (self.shadow.get(), added.map(|value| epoch << BITS | value ^ flip));
                let op = if added.is_some() { Op::AtomicUMax } else { Op::AtomicLoad };
                let before = thread.atomic(op, shadow + first + (2 * pair + word), own.as_slice());
                // This adds 0, but makes the next access wait for this one.
                self.shadow.set(shadow + (before & shadow >> 31));
                own.map_or(before, |own| before.gt(own).select(before, own))
            });
            ((low >> BITS).eq(epoch) & (high >> BITS).eq(epoch), !low & MASK, high & MASK)
        };
        let (readers, writers, disagree) = match written {
            None => (range(0, Some(own)), range(1, None), own.ne(own)),
            Some(hash) => {
                let (writers, values) = (range(1, Some(own)), range(2, Some(hash)));
                (range(0, None), writers, writers.1.ne(writers.2) & values.1.ne(values.2))
            }
        };
        let only_reads = readers.0 & (readers.1.lt(writers.1) | readers.2.gt(writers.2));
        let reader = readers.1.ne(own).select(readers.1, readers.2);
        let other =
            writers.1.ne(own).select(writers.1, writers.2.ne(own).select(writers.2, reader));
        (writers.0 & (disagree | only_reads), other)
    }

    /// Of the value's first scalar.
    fn hash(&self, mut value: Word, mut ty: Word) -> Value<'b> {
        let builder = self.thread.builder;
        while let Some(part) = self.ir.part(ty, Some(0)) {
            let operands = vec![Operand::IdRef(value), 0u32.into()];
            (value, ty) =
                (builder.emit(|emit| emit.instruction(Op::CompositeExtract, part, operands)), part);
        }
        let convert = |op, to| builder.raw(op, to, ids(&[value]));
        let word = match self.ir.numeric(ty).map(|numeric| (numeric.class, numeric.bits)) {
            Some((Class::Bool, _)) => builder.value(value, Scalar::Bool).resize(Scalar::U32),
            Some((_, 32)) => convert(Op::Bitcast, Scalar::U32),
            Some((Class::Int, _)) => convert(Op::UConvert, Scalar::U32),
            Some((Class::Float, _)) => convert(Op::FConvert, Scalar::F32).bits(),
            None => builder.word(0u32),
        };
        (word * 0x9e37_79b1) >> (32 - BITS)
    }
}
