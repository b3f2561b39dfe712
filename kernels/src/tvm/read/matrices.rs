//! TVM's `wmma` intrinsics.

use super::Reader;
use super::graph::Node;
use crate::Result;
use crate::tvm::ir::{Matrix, Place, Role, Rows, Space, Statement, Type};

const MAX_SIDE: u32 = 256;

impl Reader<'_> {
    fn fragment(&mut self, buffer: Node, index: Node) -> Result<(Place, Role, Type)> {
        let (memory, index) = (self.pointer(buffer)?.memory, self.scalar(index)?);
        let Space::Fragments(role, ty) = self.kernel.memories[memory].space else {
            bail!("takes a matrix from a buffer whose scope is none of wmma's");
        };
        self.indexing |= self.kernel.expressions[index].loops;
        self.stores += 1;
        Ok((Place { memory, index: self.settled(index) }, role, ty))
    }

    fn shape(&mut self, fragment: Place, sides: [Node; 3]) -> Result<[u32; 3]> {
        let mut shape = [0; 3];
        for (side, node) in shape.iter_mut().zip(sides) {
            *side = self.constant(node, "the shape of a fragment")?;
            ensure!((1..=MAX_SIDE).contains(side), "has a fragment with a side of {side}");
        }
        let first = *self.shapes.entry(fragment.memory).or_insert(shape);
        ensure!(first == shape, Unsupported: "has fragments of two shapes in one buffer");
        Ok(shape)
    }

    pub(super) fn fill_fragment(&mut self, arguments: [Node; 6]) -> Result<()> {
        let [buffer, m, n, k, index, value] = arguments;
        let (fragment, _, ty) = self.fragment(buffer, index)?;
        let (shape, value) = (self.shape(fragment, [m, n, k])?, self.scalar(value)?);
        let value = self.kernel.expressions.cast(value, ty);
        self.code.push(Statement::Matrix { shape, op: Matrix::Fill { fragment, value } });
        Ok(())
    }

    pub(super) fn move_fragment(&mut self, arguments: [Node; 8], stores: bool) -> Result<()> {
        let [buffer, m, n, k, index, pointer, stride, layout] = arguments;
        let (fragment, _, ty) = self.fragment(buffer, index)?;
        let shape = self.shape(fragment, [m, n, k])?;
        let (first, stride) = (self.pointee(pointer, ty)?, self.scalar(stride)?);
        let space = self.kernel.memories[first.memory].space;
        ensure!(matches!(space, Space::Buffer | Space::Shared), "moves a matrix in local memory");
        let zeros = [first.index, stride].map(|id| self.kernel.expressions[id].zeros);
        let lanes = if space == Space::Shared { 1 << zeros[0].min(zeros[1]).min(2) } else { 1 };
        self.kernel.note_access(first.memory, ty, lanes, stores);
        let rows = Rows { first, stride, by_columns: layout.text(0) == "col_major", lanes };
        self.code.push(Statement::Matrix { shape, op: Matrix::Move { fragment, rows, stores } });
        Ok(())
    }

    pub(super) fn multiply_fragments(&mut self, arguments: [Node; 8]) -> Result<()> {
        let [result, left, right, addend] =
            [0, 2, 4, 6].map(|at| self.fragment(arguments[at], arguments[at + 1]));
        let all = [result?, left?, right?, addend?];
        let (factors, sum) = (all[1].2, all[0].2);
        let wanted =
            [(Role::Sum, sum), (Role::Left, factors), (Role::Right, factors), (Role::Sum, sum)];
        ensure!(all.map(|each| (each.1, each.2)) == wanted, "multiplies fragments that don't fit");
        let Some(&shape) = self.shapes.get(&all[1].0.memory) else {
            bail!("multiplies a fragment that it hasn't loaded");
        };
        for (place, ..) in all {
            let own = *self.shapes.entry(place.memory).or_insert(shape);
            ensure!(own == shape, "multiplies fragments of two shapes");
        }
        let tile = self.target.tile(shape, factors, sum)?;
        let first = *self.kernel.tile.get_or_insert(tile);
        ensure!(first == tile, Unsupported: "has products of matrices in two shapes");
        self.code.push(Statement::Matrix { shape, op: Matrix::Product(all.map(|each| each.0)) });
        Ok(())
    }
}
