//! Reads SPIR-V kernels, and rewrites them to take their arguments as the back end passes them.
//!
//! A rewritten kernel reads everything from one *argument block*: first an entry for each buffer
//! argument (see [`Access`]), then, at the next multiple of 8 bytes, the scalars as the original
//! push-constant and uniform blocks laid them out, padded to a multiple of 4.

mod addresses;
pub(crate) mod arguments;
pub(crate) mod check;
pub(crate) mod constants;
pub(crate) mod emit;
mod features;
mod interface;
pub(crate) mod ir;
pub(crate) mod layout;
pub(crate) mod load;
mod mend;
pub(crate) mod pointers;
mod private_arrays;
mod reflect;
mod rewrite;
mod variables;

use std::sync::Arc;

pub use constants::Shape;
pub use interface::{BufferUse, Interface};
pub use variables::{Passing, SET_STRIDE, address_binding};

pub use crate::reflection::Number;
use crate::reflection::Reflection;
use crate::{ErrorKind, Result};

/// How a rewritten kernel reaches its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// No descriptors: the argument block holds the 64-bit address of each buffer's index 0.
    Addresses,
    /// Buffer argument `i` is at set 0, binding `i`.
    Descriptors,
    /// As `Descriptors`, and the argument block holds the 32-bit byte offset of each buffer's
    /// index 0 from the start of its descriptor.
    OffsetDescriptors,
}

impl Access {
    /// The bytes that one buffer takes in the argument block.
    pub(crate) fn entry_bytes(self) -> u32 {
        match self {
            Self::Addresses => 8,
            Self::OffsetDescriptors => 4,
            Self::Descriptors => 0,
        }
    }
}

/// The size of an argument block.
pub fn argument_bytes(buffers: usize, access: Access, scalar_bytes: usize) -> usize {
    (buffers * access.entry_bytes() as usize).next_multiple_of(8) + scalar_bytes.next_multiple_of(4)
}

/// What [`Module::rewrite`] is to make of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    /// The [`BufferUse::binding`] of each buffer argument. It may name bindings that the code lacks.
    pub bindings: &'a [u32],
    /// Specialization constants, as (`SpecId`, value). Others keep their defaults.
    pub constants: &'a [(u32, u32)],
    pub access: Access,
    /// The argument block is not the push constants. With addresses, the push constants hold its
    /// address; with descriptors, it is a storage buffer at binding `bindings.len()`.
    pub arguments_in_memory: bool,
    /// Every buffer's origin is a multiple of its [`BufferUse::vector_alignment`].
    pub aligned: bool,
}

/// A checked SPIR-V module.
pub struct Module(Arc<ir::Ir>);

impl Module {
    /// Parses a module and checks its structure, because drivers crash on malformed code.
    pub fn parse(bytes: &[u8]) -> Result<Module> {
        match load::load(bytes).and_then(check::check) {
            Ok(mut ir) => {
                private_arrays::scatter(&mut ir);
                Ok(Module(Arc::new(ir)))
            }
            Err(cause) if cause.kind == ErrorKind::Invalid => Err(cause.after("malformed SPIR-V:")),
            Err(cause) => Err(cause.after("can't run this SPIR-V:")),
        }
    }

    /// The names of its compute kernels.
    pub fn entry_names(&self) -> impl Iterator<Item = &str> {
        interface::entries(&self.0).map(|entry| ir::Operands::text(entry, 2))
    }

    /// What the kernel named `entry` takes and needs, if only its storage buffers are buffers.
    pub fn interface(&self, entry: &str) -> Result<Interface> {
        self.interface_with(entry, &Passing::default())
    }

    pub fn interface_with(&self, entry: &str, passing: &Passing) -> Result<Interface> {
        Ok(interface::Kernel::find(&self.0, entry, passing)?.interface)
    }

    /// A kernel's parameters. The uniform blocks and 64-bit integers in `buffers` take buffers.
    pub fn reflect(&self, entry: &str, buffers: &[&str]) -> Result<Reflection> {
        let found = interface::entry(&self.0, entry)?;
        reflect::reflect(&self.0, found, buffers).map_err(|cause| cause.in_kernel(entry))
    }

    /// [`Interface::rewrite`], for the plain [`interface`](Self::interface).
    pub fn rewrite(&self, entry: &str, plan: &Plan) -> Result<Vec<u32>> {
        self.interface(entry)?.rewrite(plan)
    }
}

impl Interface {
    /// A module of that kernel alone, specialized, that takes its arguments as `plan` says.
    pub fn rewrite(&self, plan: &Plan) -> Result<Vec<u32>> {
        let kernel = interface::Kernel::find(&self.ir, &self.name, &self.passing)?;
        rewrite::rewrite(&self.ir, &kernel, plan).map_err(|cause| cause.in_kernel(&self.name))
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Module").finish_non_exhaustive()
    }
}
