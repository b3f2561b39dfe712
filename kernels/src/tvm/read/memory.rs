//! Allocations, pointers, loads and stores.

use super::graph::{Node, exactly};
use super::values::lane;
use super::{Pointer, Reader, is_long};
use crate::Result;
use crate::tvm::expressions::{Binary, Id};
use crate::tvm::ir::{Place, Role, Space, Statement, Type};

const MAX_ALLOCATION_BYTES: u64 = 1 << 26;

/// What one instruction moves: `elements` of the access, as `lanes` of `ty`.
struct Piece {
    place: Place,
    elements: usize,
    ty: Type,
    lanes: u32,
}

impl Reader<'_> {
    pub(super) fn define_pointer(&mut self, variable: Node, pointer: Pointer) {
        if self.pointers.insert(variable.number, pointer).is_some() {
            self.values.clear();
        }
    }

    pub(super) fn allocate(&mut self, node: Node) -> Result<()> {
        let ((ty, lanes), scope) = (self.type_of(node)?, node.text(1));
        let space = match scope {
            "local" | "global" | "" => Space::Local,
            "wmma.matrix_a" => Space::Fragments(Role::Left, ty),
            "wmma.matrix_b" => Space::Fragments(Role::Right, ty),
            "wmma.accumulator" => Space::Fragments(Role::Sum, ty),
            _ if scope.starts_with("shared") => Space::Shared,
            _ if scope.starts_with("local") => Space::Local,
            _ => bail!(Unsupported: "allocates in the scope {scope:?}, which Vulkan lacks"),
        };
        let mut bytes = u64::from(ty.bytes()) * lanes as u64;
        for extent in node.children(2) {
            bytes =
                bytes.saturating_mul(self.constant(extent, "the size of an allocation")?.into());
        }
        ensure!(bytes <= MAX_ALLOCATION_BYTES, Limit: "allocates {bytes} bytes in {scope:?}");
        let memory = self.kernel.allocate(space, bytes);
        self.define_pointer(node.child(0)?, Pointer { memory, offset: None });
        Ok(())
    }

    /// TVM's scans allocate a thread's own variables outside the kernel, so that all threads get one
    /// buffer. CUDA's compiler hides that by keeping them in registers.
    pub(super) fn declare(&mut self, node: Node) -> Result<()> {
        let (variable, data) = (node.child(0)?, node.child(3)?);
        let memory = self.pointers.get(&data.number).map(|pointer| pointer.memory);
        if node.text(1) != "local" || memory.is_none_or(|memory| memory >= self.kernel.buffers()) {
            return self.bind(variable, data);
        }
        self.allocate(node)?;
        let own = self.pointer(variable)?;
        self.privatized.push(own.memory);
        self.define_pointer(data, own);
        Ok(())
    }

    pub(super) fn pointer(&mut self, node: Node) -> Result<Pointer> {
        if let Some(&pointer) = self.pointers.get(&node.number) {
            return Ok(pointer);
        }
        let (name, arguments) = if node.kind() == "Call" { node.call() } else { ("", Vec::new()) };
        self.nested(|reader| match (name, &arguments[..]) {
            ("buffer_data" | "reinterpret", &[inner]) => reader.pointer(inner),
            ("address_of", &[element]) if element.kind() == "Load" => {
                let (ty, lanes) = reader.type_of(element)?;
                let [index] = exactly("address_of", &element.children(1))?;
                let indices = reader.value(index)?;
                let bytes = ty.bytes() * (lanes / indices.len()).max(1) as u32;
                reader.displaced(element.child(0)?, indices[0], bytes)
            }
            ("tvm_access_ptr", &[element, base, index, ..]) => {
                let ((ty, lanes), index) = (reader.type_of(element)?, reader.scalar(index)?);
                reader.displaced(base, index, ty.bytes() * lanes as u32)
            }
            ("handle_add_byte_offset" | "ptr_byte_offset", &[base, offset, ..]) => {
                let offset = reader.scalar(offset)?;
                reader.displaced(base, offset, 1)
            }
            _ => bail!(Unsupported: "has a pointer that is none of its buffers or allocations"),
        })
    }

    fn displaced(&mut self, base: Node, count: Id, bytes: u32) -> Result<Pointer> {
        let Pointer { memory, offset } = self.pointer(base)?;
        let Some((_, other_bytes)) = offset else {
            return Ok(Pointer { memory, offset: Some((count, bytes)) });
        };
        let unit = 1 << (bytes | other_bytes).trailing_zeros();
        let count = self.kernel.expressions.with(Binary::Multiply, count, bytes / unit);
        let index = self.place(Pointer { memory, offset }, count, unit).index;
        Ok(Pointer { memory, offset: Some((index, unit)) })
    }

    /// The element that is `index` past the pointer, among those of `bytes`.
    pub(super) fn place(&mut self, pointer: Pointer, mut index: Id, bytes: u32) -> Place {
        let expressions = &mut self.kernel.expressions;
        if expressions[index].ty.bits < 32 {
            index = expressions.cast(index, Type::INT);
        }
        if let Some((count, unit)) = pointer.offset {
            if expressions[count].ty.bits > expressions[index].ty.bits {
                index = expressions.cast(index, expressions[count].ty);
            }
            let count = expressions.cast(count, expressions[index].ty);
            let skipped = match unit.is_multiple_of(bytes) {
                true => expressions.with(Binary::Multiply, count, unit / bytes),
                false => {
                    let offset = expressions.with(Binary::Multiply, count, unit);
                    expressions.with(Binary::ShiftRight, offset, bytes.ilog2())
                }
            };
            index = expressions.binary(Binary::Add, index, skipped);
        }
        Place { memory: pointer.memory, index }
    }

    /// The element that a pointer points at.
    pub(super) fn pointee(&mut self, node: Node, ty: Type) -> Result<Place> {
        let (pointer, zero) = (self.pointer(node)?, self.kernel.expressions.integer(Type::INT, 0));
        Ok(self.place(pointer, zero, ty.bytes()))
    }

    /// Cuts an access of `count` elements into aligned pieces of at most `most`.
    fn pieces(
        &mut self,
        (buffer, indices): (Node, Vec<Node>),
        (ty, count): (Type, usize),
        most: usize,
    ) -> Result<Vec<Piece>> {
        let pointer = self.pointer(buffer)?;
        let [index] = indices[..] else { bail!("has a buffer that isn't flat") };
        let (mut starts, space) = (self.value(index)?, self.kernel.memories[pointer.memory].space);
        ensure!(!matches!(space, Space::Fragments(..)), Unsupported: "takes a fragment apart");
        ensure!(count.is_multiple_of(starts.len()), "has an index with other lanes than its value");
        // The buffer's own elements may be vectors.
        let width = count / starts.len();
        if index.kind() == "Ramp" && index.child(1)?.text(0) == "1" {
            starts.truncate(1);
        }
        let (run, mut pieces) = (count / starts.len(), Vec::new());
        for start in starts {
            let start = self.kernel.expressions.with(Binary::Multiply, start, width as u32);
            let Place { memory, index: start } = self.place(pointer, start, ty.bytes());
            let expressions = &mut self.kernel.expressions;
            let aligned = 1 << expressions[start].zeros.min(run.trailing_zeros()).min(4);
            // Words serve where the lanes would be unpacked from them anyway, or don't fit 4.
            let by_words = ty.bits < 32
                && aligned.min(most) * ty.bytes() as usize >= 4
                && (ty.is_integer() || space == Space::Buffer && aligned > 4);
            let elements = match space {
                Space::Local => 1,
                _ if by_words => aligned.min(most).min(16 / ty.bytes() as usize),
                _ => aligned.min(most).min(if ty.bits == 64 { 2 } else { 4 }),
            };
            let (unit, per_unit) = match by_words && space != Space::Local {
                true => (Type::WORD, 32 / ty.bits),
                false => (ty, 1),
            };
            if space == Space::Local {
                self.indexing |= expressions[start].loops;
            }
            let start = expressions.with(Binary::ShiftRight, start, per_unit.ilog2());
            for first in (0..run as u32).step_by(elements) {
                let place =
                    Place { memory, index: expressions.with(Binary::Add, start, first / per_unit) };
                pieces.push(Piece { place, elements, ty: unit, lanes: elements as u32 / per_unit });
            }
        }
        Ok(pieces)
    }

    /// A buffer's elements have their full size, whatever the kernel computes in.
    pub(super) fn check_element(&mut self, model: Node, buffer: Node) -> Result<()> {
        let memory = self.pointer(buffer)?.memory;
        match is_long(model) && self.kernel.memories[memory].space == Space::Buffer {
            true => self.needs_int64(format_args!("has a tensor of {}", model.type_name())),
            false => Ok(()),
        }
    }

    /// `model` has the type of the result.
    pub(super) fn load(
        &mut self,
        model: Node,
        buffer: Node,
        indices: Vec<Node>,
        mask: Option<Node>,
    ) -> Result<Vec<Id>> {
        self.check_element(model, buffer)?;
        let ((ty, count), mask) = (self.type_of(model)?, mask.map(|m| self.value(m)).transpose()?);
        let (stored, mut values) = (ty.in_memory(), Vec::new());
        let most = if mask.is_some() { 1 } else { count };
        for piece in self.pieces((buffer, indices), (stored, count), most)? {
            let units = self.kernel.load(piece.place, piece.ty, piece.lanes);
            let expressions = &mut self.kernel.expressions;
            let mut elements = expressions.regroup(&units, stored);
            if let Some(mask) = &mask {
                let holds = expressions.cast(lane(mask, values.len()), Type::BOOL);
                elements = expressions.only_if(holds, elements);
            }
            values.extend(elements.into_iter().map(|element| expressions.cast(element, ty)));
        }
        Ok(values)
    }

    pub(super) fn store(
        &mut self,
        [buffer, value]: [Node; 2],
        indices: Vec<Node>,
        mask: Option<Node>,
    ) -> Result<()> {
        self.check_element(value, buffer)?;
        let (mut values, mut masks) = (self.value(value)?, Vec::new());
        if let Some(mask) = mask {
            values = self.kernel.bind(values, &mut self.code);
            masks = self.value(mask)?;
            masks = masks.iter().map(|&m| self.kernel.expressions.cast(m, Type::BOOL)).collect();
            masks = self.kernel.bind(masks, &mut self.code);
        }
        let (stored, count) = (self.kernel.expressions[values[0]].ty.in_memory(), values.len());
        let pieces = self.pieces(
            (buffer, indices),
            (stored, count),
            if mask.is_some() { 1 } else { count },
        )?;
        let (mut values, mut parts) = (values.into_iter(), Vec::new());
        let expressions = &mut self.kernel.expressions;
        for Piece { place, elements, ty, .. } in pieces {
            let elements = values.by_ref().take(elements);
            let elements: Vec<Id> = elements.map(|value| expressions.cast(value, stored)).collect();
            parts.push((place, expressions.regroup(&elements, ty)));
        }
        self.stores = self.stores.saturating_add(count as u64);
        if mask.is_none() {
            self.code.push(self.kernel.store(parts));
            return Ok(());
        }
        for (at, part) in parts.into_iter().enumerate() {
            self.code
                .push(Statement::guarded(lane(&masks, at), vec![self.kernel.store(vec![part])]));
        }
        Ok(())
    }
}
