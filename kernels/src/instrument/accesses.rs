//! Checks each access against its buffer or array, and keeps those outside from doing harm.

use std::collections::HashMap;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Decoration, MemoryAccess, Op, StorageClass, Word};

use super::Plan;
use super::chain::{Chain, chains};
use super::races::Races;
use super::record::{Kind, Site, Target, Verb};
use super::thread::Thread;
use super::unwritten::{Access, Unwritten};
use crate::Result;
use crate::builder::{Scalar, Value};
use crate::spirv::ir::{Ir, Operands, Type};
use crate::spirv::pointers::{self, Place, is_atomic};

pub(super) struct Accesses<'b> {
    thread: &'b Thread<'b>,
    races: Option<&'b Races<'b>>,
    unwritten: Option<Unwritten<'b>>,
    ir: &'b Ir,
    plan: &'b Plan,
    chains: HashMap<Word, Chain>,
    /// For pointers into the launch's buffers.
    places: HashMap<Word, Place>,
}

impl<'b> Accesses<'b> {
    pub(super) fn new(
        thread: &'b Thread,
        races: Option<&'b Races>,
        ir: &'b Ir,
        plan: &'b Plan,
    ) -> Result<Self> {
        let functions = Vec::from_iter(&ir.module.functions);
        let chains = chains(&functions);
        let buffers = ir.module.types_global_values.iter().map(Operands::result).filter_map(|id| {
            ir.decoration(id, Decoration::Binding).filter(|&binding| binding < plan.buffers)?;
            Some((id, ir.pointer(id)?.1))
        });
        let places = pointers::trace(ir, &functions, &Vec::from_iter(buffers))?.places;
        let unwritten = plan.checks.unwritten.then(|| Unwritten::new(thread, ir));
        Ok(Self { thread, races, unwritten, ir, plan, chains, places })
    }

    /// Writes the instruction with its checks, if it is an access that has any.
    pub(super) fn check(&self, each: &Instruction) -> bool {
        if let Some(unwritten) = self.unwritten.as_ref().filter(|_| !is_atomic(each.op())) {
            unwritten.follow(each, self.chains.get(&each.id(0)));
        }
        let verb = match each.op() {
            Op::Load | Op::AtomicLoad => Verb::Reads,
            Op::Store | Op::AtomicStore => Verb::Writes,
            op if is_atomic(op) => Verb::Updates,
            _ => return false,
        };
        let Some((class, pointee)) = self.ir.pointer(each.id(0)) else { return false };
        let whole = Chain { root: each.id(0), indices: Vec::new() };
        let chain = self.chains.get(&each.id(0)).unwrap_or(&whole);
        let bytes = self.ir.numeric(pointee).map_or(1, |n| n.bits.div_ceil(8) * n.lanes);
        let site = |target| Site { verb, target, flat: false, bytes, argument: 0 };
        match (class, self.places.get(&each.id(0))) {
            (_, Some(place)) => self.in_buffer(each, chain, place, site(Target::Buffer)),
            (StorageClass::Workgroup, _) => self.in_array(each, chain, site(Target::Shared)),
            (StorageClass::Private, _) if self.plan.ptx.is_some() => {
                self.in_array(each, chain, site(Target::Table));
            }
            (StorageClass::Function | StorageClass::Private, _) => {
                self.in_array(each, chain, site(Target::Local));
            }
            _ => return false,
        }
        true
    }

    fn in_buffer(&self, each: &Instruction, chain: &Chain, place: &Place, site: Site) {
        let (thread, builder) = (self.thread, self.thread.builder);
        let argument = self.ir.decoration(place.variable, Decoration::Binding).unwrap_or(0);
        let bytes = place.layout.contents(self.ir).ok().and_then(|each| each.bytes).unwrap_or(1);
        let flat = place.offset == 0
            && matches!(place.indices[..], [(_, stride)] if bytes == u64::from(stride));
        let site = Site { flat, argument, bytes: bytes as u32, ..site };

        let mut index = builder.word(0u32);
        let mut byte = builder.word(place.offset as u32);
        let mut inside = builder.constant(Scalar::Bool, u32::try_from(place.offset).is_ok().into());
        for &(id, stride) in &place.indices {
            index = thread.word(id);
            (byte, inside) =
                (byte + index * u64::from(stride), inside & index.le(u64::from(u32::MAX / stride)));
        }
        let [mut start, mut end, first_word, first_bit] =
            thread.windows[argument as usize].map(|each| each.get());
        if self.plan.ptx.is_some_and(|ptx| ptx.through_words) {
            (start, end) = (start & !3, (end + 3) & !3);
        }
        let inside = inside & byte.ge(start) & byte.lt(end) & (end - byte).ge(bytes);
        let finding = [thread.site(site), byte, index];
        thread.note(!inside, Kind::Bounds, finding);

        if let Some((unwritten, number)) =
            self.unwritten.as_ref().zip(self.ir.numeric(place.layout.ty))
        {
            let bit = (byte & 31) + first_bit;
            let word = first_word.ne(0).select(first_word + (byte >> 5) + (bit >> 5), 0);
            let (lanes, lane_bytes) = (number.lanes.min(16 / (number.bits / 8)), number.bits / 8);
            let access =
                Access { verb: site.verb, inside, word, bit: bit & 31, lanes, lane_bytes, finding };
            unwritten.access(each, &access);
        }
        self.guard(each, chain, inside);
    }

    fn in_array(&self, each: &Instruction, chain: &Chain, site: Site) {
        let (ir, thread, builder) = (self.ir, self.thread, self.thread.builder);
        let is_volatile = each.operands.iter().any(
            |operand| matches!(operand, Operand::MemoryAccess(how) if how.contains(MemoryAccess::VOLATILE)),
        );
        let mut ty = ir.pointer(chain.root).map_or(0, |pointer| pointer.1);
        let mut inside = builder.constant(Scalar::Bool, 1);
        for &id in &chain.indices {
            let length = match (ir.ty(ty), self.plan.ptx) {
                (Type::Array { .. }, Some(ptx))
                    if site.target == Target::Shared && !is_volatile =>
                {
                    builder.word(ptx.shared_bytes.div_ceil(site.bytes))
                }
                (&Type::Array { length: Some(length), .. }, _) => thread.word(length),
                _ => builder.word(ir.part_count(ty).unwrap_or(u32::MAX.into())),
            };
            let index = thread.word(id);
            if index.known().zip(length.known()).is_none_or(|(index, length)| index >= length) {
                let fits = index.lt(length);
                thread.note(!fits, Kind::Bounds, [thread.site(site), index, length]);
                inside = inside & fits;
            }
            ty = ir.part(ty, ir.integer(id)).or(ir.part(ty, None)).unwrap_or(0);
        }
        let may_race = site.target == Target::Shared && !is_volatile && !is_atomic(each.op());
        if let Some(races) = self.races.filter(|_| may_race) {
            races.access(site, chain, inside, (each.op() == Op::Store).then(|| each.id(1)));
        }
        self.guard(each, chain, inside);
    }

    /// Makes the access only if it is inside.
    fn guard(&self, each: &Instruction, chain: &Chain, inside: Value<'b>) {
        let builder = self.thread.builder;
        if inside.known() == Some(1) {
            return builder.push(each.clone());
        }
        if each.op() != Op::Load {
            return builder.only_if(inside, each);
        }
        // A load reads the first element instead, since not every type can pass through a phi.
        let (mut operands, mut ty) =
            (vec![chain.root], self.ir.pointer(chain.root).map_or(0, |p| p.1));
        for &id in &chain.indices {
            let is_member = matches!(self.ir.ty(ty), Type::Struct(_));
            operands.push(if is_member { id } else { inside.select(self.thread.word(id), 0).id() });
            ty = self.ir.part(ty, self.ir.integer(id).filter(|_| is_member)).unwrap_or(0);
        }
        let mut load = each.clone();
        let pointer =
            builder.emit(|emit| emit.op(Op::AccessChain, self.ir.type_of(each.id(0)), &operands));
        load.operands[0] = Operand::IdRef(pointer);
        builder.push(load);
    }
}
