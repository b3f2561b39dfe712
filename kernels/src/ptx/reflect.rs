//! Lists an entry's parameters. PTX has no type for a pointer, so its use must tell.

use super::Program;
use super::ir::{self, Instruction, Memory};
use super::{link, pointers, rename};
use crate::Result;
use crate::reflection::{Kind, Number, Parameter, Reflection};

impl Program {
    /// The parameters in `buffers` take buffers. Without that list, those that serve as addresses do.
    pub fn reflect(&self, name: &str, buffers: Option<&[&str]>) -> Result<Reflection> {
        let index = self.find(name)?;
        let head = &self.outline.functions[index];
        let is_wide = Vec::from_iter(head.parameters.iter().map(|each| {
            each.storage.bytes == 8 && each.ty.is_some_and(|ty| ty.bits == 64 && !ty.is_float())
        }));
        // A compiler that marks pointers marks them all.
        let is_marked = head.parameters.iter().any(|each| each.is_pointer);
        let traced = match buffers {
            None if !is_marked && is_wide.contains(&true) => self.trace_addresses(index, &is_wide),
            _ => Ok(Vec::new()),
        };
        let traced = traced.map_err(|error| {
            error.after(format_args!("name the buffers of kernel {name:?}, since it is not read:"))
        })?;
        let (mut parameters, mut end) = (Vec::new(), 0u64);
        for (position, each) in head.parameters.iter().enumerate() {
            let (name, address) = (each.name.clone(), traced.iter().find(|t| t.0 == position));
            let is_buffer = buffers
                .map_or(each.is_pointer || address.is_some(), |names| names.contains(&&*name));
            parameters.push(if is_buffer && is_wide[position] {
                let number = address.and_then(|address| address.1);
                Parameter { name, kind: Kind::Buffer, location: 0, bytes: 0, number }
            } else {
                let (start, bytes) = (end.next_multiple_of(each.storage.alignment), each.storage.bytes);
                end = start + bytes;
                ensure!(end <= u32::MAX.into(), Limit: "kernel {:?} has too many scalars", head.name);
                // A struct is an array of bytes.
                let number = each.ty.filter(|ty| ty.bits > 8 || bytes == 1).and_then(number);
                Parameter { name, kind: Kind::Scalar, location: start as u32, bytes: bytes as u32, number }
            });
        }
        let reflection = Reflection { parameters, workgroup: head.workgroup };
        reflection.with_buffers(buffers.unwrap_or_default()).map_err(|cause| cause.in_kernel(name))
    }

    /// The positions of the parameters that are addresses, each with the floats that it is given.
    ///
    /// They are tried together, which finds those that a kernel chooses between, and then each alone,
    /// which finds those that another is added to.
    fn trace_addresses(
        &self,
        index: usize,
        is_wide: &[bool],
    ) -> Result<Vec<(usize, Option<Number>)>> {
        let wide = Vec::from_iter((0..is_wide.len()).filter(|&position| is_wide[position]));
        let mut found = Vec::<(usize, _)>::new();
        for tried in [&wide[..]].into_iter().chain(wide.chunks(1)) {
            if tried.iter().all(|position| found.iter().any(|each| each.0 == *position)) {
                continue;
            }
            let mut graph = link::link(index, &|index| self.function(index))?;
            rename::rename(&mut graph);
            let place = |position| tried.binary_search(&position).ok().map(|at| at as u32);
            let uses = pointers::trace(&mut graph, &Vec::from_iter((0..is_wide.len()).map(place)));
            let code = || graph.blocks.iter().flat_map(|block| &block.code);
            for (at, (&position, used)) in (0..).zip(tried.iter().zip(uses)) {
                let mut accesses = code().filter_map(Instruction::access);
                if accesses.any(|access| access.memories.contains(&Memory::Buffer(at))) {
                    found.push((
                        position,
                        used.float_bits.filter(|&bits| bits > 16).map(Number::Float),
                    ));
                }
            }
        }
        Ok(found)
    }
}

fn number(ty: ir::Type) -> Option<Number> {
    match ty.kind {
        _ if ty.bits < 8 => None,
        ir::Kind::Unsigned => Some(Number::Unsigned(ty.bits)),
        ir::Kind::Signed => Some(Number::Signed(ty.bits)),
        ir::Kind::Float => Some(Number::Float(ty.bits)),
        ir::Kind::BrainFloat => None,
    }
}
