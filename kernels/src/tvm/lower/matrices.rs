//! TVM's fragments, each as a grid of the device's cooperative matrices.
//!
//! A warp of 32 threads holds a fragment. Where subgroups are narrower, each of the warp's computes
//! all of it.

use rspirv::dr::Operand;
use rspirv::spirv::{
    Capability, CooperativeMatrixOperands, Op as Spirv, Scope, StorageClass, Word,
};

use super::Lowering;
use super::values::holding;
use crate::builder::{Scalar, Value};
use crate::spirv::ir::ids;
use crate::tvm::ir::{Kind, Matrix, Place, Role, Rows, Space, Type};

struct Fragment<'b> {
    variable: Word,
    /// The type of a tile, and of its elements.
    tile_type: Word,
    component: Word,
    element: Type,
    /// The rows and columns of a tile, and how many tiles lie along each side.
    sides: [u32; 2],
    counts: [u32; 2],
    first: Value<'b>,
}

impl Fragment<'_> {
    fn tiles(&self) -> impl Iterator<Item = [u32; 2]> + use<> {
        let [rows, columns] = self.counts;
        (0..rows).flat_map(move |row| (0..columns).map(move |column| [row, column]))
    }

    fn pointer(&self, [row, column]: [u32; 2]) -> Word {
        let index = (self.first + u64::from(row * self.counts[1] + column)).id();
        self.first.builder.emit(|emit| {
            let pointer = emit.pointer_type(StorageClass::Function, self.tile_type);
            emit.op(Spirv::AccessChain, pointer, &[self.variable, index])
        })
    }

    fn get(&self, tile: [u32; 2]) -> Word {
        let pointer = self.pointer(tile);
        self.first.builder.emit(|emit| emit.op(Spirv::Load, self.tile_type, &[pointer]))
    }

    fn set(&self, tile: [u32; 2], value: Word) {
        self.first.builder.effect(Spirv::Store, ids(&[self.pointer(tile), value]));
    }
}

impl<'b> Lowering<'b> {
    fn fragment(&self, place: Place, shape: [u32; 3]) -> Fragment<'b> {
        let (builder, memory) = (self.builder, &self.kernel.memories[place.memory]);
        // The reader takes only fragments.
        let (role, element) = match memory.space {
            Space::Fragments(role, element) => (role, element),
            _ => (Role::Sum, Type::WORD),
        };
        let sides = role.sides(self.kernel.tile.unwrap_or(shape));
        let counts = [0, 1].map(|side| role.sides(shape)[side] / sides[side]);
        let component = match (element.kind, element.bits) {
            (Kind::Float, _) => builder.type_id(holding(element)),
            (kind, bits) => {
                let needs =
                    [(8, Capability::Int8), (16, Capability::Int16), (64, Capability::Int64)];
                needs
                    .into_iter()
                    .filter(|each| each.0 == bits)
                    .for_each(|each| builder.require(each.1, ""));
                let operands = vec![bits.into(), u32::from(kind == Kind::Int).into()];
                builder.emit(|emit| emit.share(Spirv::TypeInt, None, operands))
            }
        };
        let mut operands = vec![Operand::IdRef(component), self.scope(Scope::Subgroup)];
        operands.extend(ids(
            &[sides[0], sides[1], role as u32].map(|number| builder.word(number).id())
        ));
        let tile_type =
            builder.emit(|emit| emit.share(Spirv::TypeCooperativeMatrixKHR, None, operands));
        let variable =
            self.memories.view(place.memory, self.memories.unit(place.memory, element, 1), || {
                let length = memory.bytes.div_ceil((element.bytes() * sides[0] * sides[1]).into());
                let operands = ids(&[tile_type, builder.word(length.max(1)).id()]);
                builder
                    .local(builder.emit(|emit| emit.share(Spirv::TypeArray, None, operands)), None)
            });
        let first = self.value_in(place.index, Scalar::U32) * u64::from(counts[0] * counts[1]);
        Fragment { variable, tile_type, component, element, sides, counts, first }
    }

    pub(super) fn matrix(&self, shape: [u32; 3], op: &Matrix) {
        match *op {
            Matrix::Fill { fragment, value } => {
                let (fragment, mut value) =
                    (self.fragment(fragment, shape), self.whole(value).id());
                let filled = self.builder.emit(|emit| {
                    match (fragment.element.kind, fragment.element.bits) {
                        (Kind::Int, ..32) => {
                            value = emit.op(Spirv::SConvert, fragment.component, &[value])
                        }
                        (Kind::Uint, ..32) => {
                            value = emit.op(Spirv::UConvert, fragment.component, &[value])
                        }
                        (Kind::Int, _) => {
                            value = emit.op(Spirv::Bitcast, fragment.component, &[value])
                        }
                        _ => {}
                    }
                    emit.op(Spirv::CompositeConstruct, fragment.tile_type, &[value])
                });
                fragment.tiles().for_each(|tile| fragment.set(tile, filled));
            }
            Matrix::Move { fragment, rows, stores } => {
                self.transfer(&self.fragment(fragment, shape), rows, stores)
            }
            Matrix::Product(places) => {
                self.product(places.map(|place| self.fragment(place, shape)))
            }
        }
    }

    fn transfer(&self, fragment: &Fragment<'b>, rows: Rows, stores: bool) {
        let (builder, memory) = (self.builder, rows.first.memory);
        let unit = self.memories.unit(memory, fragment.element, rows.lanes);
        // Elements of the fragment, as units of the memory.
        let in_units = |count: Value<'b>| {
            (count * u64::from(fragment.element.bits / unit.ty.bits))
                >> u64::from(unit.lanes.ilog2())
        };
        let first = self.value(rows.first.index);
        let stride = self.value_in(rows.stride, first.ty);
        let layout = builder.word(u32::from(rows.by_columns)).id();
        for tile in fragment.tiles() {
            let [row, column] = [0, 1].map(|side| u64::from(tile[side] * fragment.sides[side]));
            let [lines, along] = if rows.by_columns { [column, row] } else { [row, column] };
            let pointer =
                self.memories.pointer(memory, unit, in_units(first + stride * lines + along));
            let mut operands = ids(&[pointer]);
            operands.extend(stores.then(|| Operand::IdRef(fragment.get(tile))));
            operands.extend(ids(&[layout, in_units(stride).resize(Scalar::U32).id()]));
            operands.extend(self.memories.access(memory, stores));
            if stores {
                builder.effect(Spirv::CooperativeMatrixStoreKHR, operands);
            } else {
                let op = Spirv::CooperativeMatrixLoadKHR;
                fragment.set(
                    tile,
                    builder.emit(|emit| emit.instruction(op, fragment.tile_type, operands)),
                );
            }
        }
    }

    fn product(&self, [result, left, right, addend]: [Fragment<'b>; 4]) {
        use CooperativeMatrixOperands as Signs;
        let mut signs = Signs::NONE_KHR;
        if left.element.kind == Kind::Int {
            signs |= Signs::MATRIX_A_SIGNED_COMPONENTS_KHR | Signs::MATRIX_B_SIGNED_COMPONENTS_KHR;
        }
        if result.element.kind == Kind::Int {
            signs |=
                Signs::MATRIX_C_SIGNED_COMPONENTS_KHR | Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR;
        }
        for [row, column] in result.tiles() {
            let add = |sum, step| {
                let mut operands = ids(&[left.get([row, step]), right.get([step, column]), sum]);
                operands.extend((signs != Signs::NONE_KHR).then_some(signs.into()));
                let op = Spirv::CooperativeMatrixMulAddKHR;
                self.builder.emit(|emit| emit.instruction(op, result.tile_type, operands))
            };
            result.set([row, column], (0..left.counts[1]).fold(addend.get([row, column]), add));
        }
    }
}
