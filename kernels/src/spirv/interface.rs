//! What one kernel of a module takes and needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use rspirv::dr::{Function, Instruction, Operand};
use rspirv::spirv::{BuiltIn, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass, Word};

use super::constants::{self, Extent, Shape};
use super::features::Needs;
use super::ir::{Class, Ir, Numeric, Operands, Type, body, live_ids};
use super::layout::{Contents, Layout, Number};
use super::pointers::{self, Pointers};
use crate::Result;

/// What every Vulkan 1.1 device takes, and the first with the `StorageBuffer` class.
const OLDEST_VERSION: (u8, u8) = (1, 3);
const MAX_VARIABLES: usize = 4096;
const MAX_SCALAR_BYTES: u64 = 1 << 20;

/// What a kernel takes and needs.
#[derive(Clone)]
pub struct Interface {
    /// The storage buffers that it really uses, by ascending binding.
    pub buffers: Vec<BufferUse>,
    /// The end of the last member of its uniform or push-constant block; 0 if it uses none.
    pub scalar_bytes: u32,
    /// The device features that the rewritten code needs, beside those of its [`super::Access`].
    pub features: Vec<&'static str>,
    /// The SPIR-V version of the rewritten code.
    pub version: (u8, u8),
    /// Whether it can be rewritten for [`super::Access::Addresses`].
    pub takes_addresses: bool,
    name: String,
    ir: Arc<Ir>,
    live: HashSet<Word>,
    workgroup: [Extent; 3],
}

/// How a kernel uses one storage buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferUse {
    pub binding: u32,
    /// It stores to the buffer, or might.
    pub writes: bool,
    /// What the buffer's origin must be a multiple of: the size of its largest scalar.
    pub alignment: u32,
    /// The alignment of the origin at which its vectors load fastest. At least `alignment`.
    pub vector_alignment: u32,
    /// If not, only descriptors reach it, and its offset in the argument block must be 0.
    pub any_origin: bool,
    /// The type of its scalars, if they have one type.
    pub element: Option<Number>,
}

impl Interface {
    /// The workgroup's size and shared memory, given (`SpecId`, value) pairs.
    pub fn shape(&self, constants: &[(u32, u32)]) -> Result<Shape> {
        self.bare_shape(constants).map_err(|cause| cause.in_kernel(&self.name))
    }

    /// What the code calls a buffer, if it names it.
    pub fn buffer_name(&self, binding: u32) -> Option<&str> {
        let is_buffer = |id| {
            self.live.contains(&id) && self.ir.decoration(id, Decoration::Binding) == Some(binding)
        };
        let names = self.ir.module.debug_names.iter().filter(|each| is_buffer(each.id(0)));
        names.map(|each| each.text(1)).find(|name| !name.is_empty())
    }

    pub(super) fn bare_shape(&self, constants: &[(u32, u32)]) -> Result<Shape> {
        constants::shape(&self.ir, &self.live, self.workgroup, constants)
    }
}

impl std::fmt::Debug for Interface {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        (formatter.debug_struct("Interface"))
            .field("buffers", &self.buffers)
            .field("scalar_bytes", &self.scalar_bytes)
            .field("features", &self.features)
            .finish_non_exhaustive()
    }
}

/// A storage buffer's variable. Several may share a binding.
pub(super) struct Buffer {
    pub binding: u32,
    pub contents: Contents,
}

/// An entry point, with all that the rewrite needs to know of it.
pub(super) struct Kernel<'a> {
    pub interface: Interface,
    pub entry: &'a Instruction,
    pub functions: Vec<&'a Function>,
    pub buffers: BTreeMap<Word, Buffer>,
    pub scalars: Option<Word>,
    pub pointers: Pointers,
    pub needs: Needs,
}

impl<'a> Kernel<'a> {
    pub(super) fn find(ir: &'a Arc<Ir>, name: &str) -> Result<Kernel<'a>> {
        let compute = Operand::ExecutionModel(ExecutionModel::GLCompute);
        let entries =
            || ir.module.entry_points.iter().filter(|e| e.operands.first() == Some(&compute));
        let Some(entry) = entries().find(|entry| entry.text(2) == name) else {
            let names: Vec<&str> = entries().map(|entry| entry.text(2)).collect();
            bail!("the program has no compute kernel named {name:?}; it has {names:?}");
        };
        Kernel::read(ir, entry).map_err(|cause| cause.in_kernel(name))
    }

    fn read(ir: &'a Arc<Ir>, entry: &'a Instruction) -> Result<Kernel<'a>> {
        let functions = called_functions(ir, entry.id(1))?;
        let live = live_ids(functions.iter().copied(), &ir.module.types_global_values);
        ensure!(
            !live.iter().any(|id| ir.types.get(id) == Some(&Type::Opaque)),
            "uses an image, a sampler or the like; kernels take only buffers and scalars"
        );
        if let Some(op) = ir.unsupported.iter().filter(|f| live.contains(f.0)).map(|f| f.1).min() {
            bail!("uses Op{op:?}, which is not supported");
        }
        let variables = Variables::sort(ir, &live)?;
        let pointers = pointers::trace(ir, &functions, &variables.blocks)?;
        if let Some(usage) = variables.scalars.and_then(|id| pointers.usage.get(&id)) {
            ensure!(!usage.writes || usage.escapes.is_some(), "writes to its scalars");
            if let Some(op) = usage.escapes {
                bail!("uses its scalars in an Op{op:?} that is not supported");
            }
        }
        let stored = variables.buffers.values().fold(0, |all, b| all | b.contents.scalar_sizes);
        let needs = Needs::of(ir, &functions, &live, stored)?;
        let interface = Interface {
            buffers: buffer_uses(&variables.buffers, &pointers),
            scalar_bytes: variables.scalar_bytes,
            features: needs.features(),
            version: ir.version().max(OLDEST_VERSION),
            takes_addresses: (pointers.usage.values())
                .all(|usage| usage.escapes.is_none() && !usage.measures),
            name: entry.text(2).to_owned(),
            ir: Arc::clone(ir),
            workgroup: workgroup(ir, entry.id(1))?,
            live,
        };
        let Variables { buffers, scalars, .. } = variables;
        Ok(Kernel { interface, entry, functions, buffers, scalars, pointers, needs })
    }
}

/// The entry's function and all that it calls, in the module's order.
fn called_functions(ir: &Ir, entry: Word) -> Result<Vec<&Function>> {
    let head = ir.function(entry).filter(|f| f.parameters.is_empty()).and_then(|f| f.def.as_ref());
    ensure!(
        head.is_some_and(|head| *ir.ty(head.result_type()) == Type::Void),
        "is not a function without parameters and result"
    );
    let mut positions = BTreeSet::new();
    let mut pending = vec![entry];
    while let Some(id) = pending.pop() {
        if let Some(&position) = ir.functions.get(&id)
            && positions.insert(position)
        {
            let calls = body(&ir.module.functions[position]).filter(|i| i.op() == Op::FunctionCall);
            pending.extend(calls.map(|call| call.id(0)));
        }
    }
    Ok(positions.into_iter().map(|position| &ir.module.functions[position]).collect())
}

/// The variables through which a kernel gets its arguments.
#[derive(Default)]
struct Variables {
    /// Each with its type.
    blocks: Vec<(Word, Word)>,
    buffers: BTreeMap<Word, Buffer>,
    scalars: Option<Word>,
    scalar_bytes: u32,
}

impl Variables {
    fn sort(ir: &Ir, live: &HashSet<Word>) -> Result<Variables> {
        use StorageClass::*;
        let mut variables = Variables::default();
        let used = (ir.module.types_global_values.iter())
            .filter(|global| global.op() == Op::Variable && live.contains(&global.result()));
        for (count, id) in used.map(Operands::result).enumerate() {
            ensure!(count < MAX_VARIABLES, "has more than {MAX_VARIABLES} global variables");
            let Some((class, ty)) = ir.pointer(id) else { continue };
            match class {
                Workgroup | Private => {}
                Input => check_built_in(ir, id, ty)?,
                Uniform | StorageBuffer | PushConstant => variables.add_block(ir, id, class, ty)?,
                _ => bail!("has a variable of the storage class {class:?}"),
            }
        }
        Ok(variables)
    }

    fn add_block(&mut self, ir: &Ir, id: Word, class: StorageClass, ty: Word) -> Result<()> {
        let has = |target, decoration| ir.decoration(target, decoration).is_some();
        ensure!(!matches!(ir.ty(ty), Type::Array { .. }), "takes an array of descriptors");
        ensure!(
            has(ty, Decoration::Block) != has(ty, Decoration::BufferBlock),
            "has a variable, %{id}, whose type is no block"
        );
        let set = ir.decoration(id, Decoration::DescriptorSet).unwrap_or(0);
        ensure!(set == 0, "uses descriptor set {set}; put every buffer in set 0");
        let mut contents = Layout::of(ty).contents(ir)?;
        self.blocks.push((id, ty));
        if class == StorageClass::StorageBuffer || has(ty, Decoration::BufferBlock) {
            let (Some(binding), false) =
                (ir.decoration(id, Decoration::Binding), class == StorageClass::PushConstant)
            else {
                bail!("has a buffer, %{id}, without a binding");
            };
            ensure!(!contents.misaligned, "has misaligned members in binding {binding}");
            contents.coherent |= has(id, Decoration::Coherent);
            contents.volatile |= has(id, Decoration::Volatile);
            self.buffers.insert(id, Buffer { binding, contents });
            return Ok(());
        }
        ensure!(
            self.scalars.replace(id).is_none(),
            "has two uniform or push-constant blocks; put its scalars in one"
        );
        match contents.bytes {
            Some(bytes @ ..=MAX_SCALAR_BYTES) => self.scalar_bytes = bytes as u32,
            _ => bail!("has scalars of no fixed size, or of more than {MAX_SCALAR_BYTES} bytes"),
        }
        Ok(())
    }
}

fn check_built_in(ir: &Ir, id: Word, ty: Word) -> Result<()> {
    use BuiltIn::*;
    let lanes = match ir.decoration(id, Decoration::BuiltIn).and_then(BuiltIn::from_u32) {
        Some(NumWorkgroups | WorkgroupId | LocalInvocationId | GlobalInvocationId) => 3,
        Some(LocalInvocationIndex | SubgroupSize | NumSubgroups | SubgroupId) => 1,
        Some(SubgroupLocalInvocationId) => 1,
        Some(SubgroupEqMask | SubgroupGeMask | SubgroupGtMask) => 4,
        Some(SubgroupLeMask | SubgroupLtMask) => 4,
        _ => bail!("has an input, %{id}, that is no built-in of compute kernels"),
    };
    let wanted = Numeric { class: Class::Int, bits: 32, lanes };
    ensure!(ir.numeric(ty) == Some(wanted), "has a built-in, %{id}, of the wrong type");
    Ok(())
}

fn buffer_uses(buffers: &BTreeMap<Word, Buffer>, pointers: &Pointers) -> Vec<BufferUse> {
    let mut uses = BTreeMap::new();
    for (id, &Buffer { binding, ref contents }) in buffers {
        let usage = pointers.usage.get(id).copied().unwrap_or_default();
        let element = contents.numbers.first().copied().filter(|_| contents.numbers.len() == 1);
        let all = uses.entry(binding).or_insert(BufferUse {
            binding,
            writes: false,
            alignment: 1,
            vector_alignment: 1,
            any_origin: true,
            element,
        });
        all.writes |= usage.writes;
        all.element = element.filter(|_| all.element == element);
        all.alignment = all.alignment.max(contents.alignment());
        all.vector_alignment =
            all.vector_alignment.max(contents.vector_alignment).max(all.alignment);
        all.any_origin &= usage.escapes.is_none();
    }
    uses.into_values().collect()
}

fn workgroup(ir: &Ir, function: Word) -> Result<[Extent; 3]> {
    let mut extents = None;
    for mode in ir.module.execution_modes.iter().filter(|mode| mode.id(0) == function) {
        extents = match mode.operands.get(1) {
            Some(Operand::ExecutionMode(ExecutionMode::LocalSize)) => {
                Some([2, 3, 4].map(|at| Extent::Literal(mode.literal(at))))
            }
            Some(Operand::ExecutionMode(ExecutionMode::LocalSizeId)) => {
                Some([2, 3, 4].map(|at| Extent::Constant(mode.id(at))))
            }
            Some(other) => bail!("has the execution mode {other}, which is not supported"),
            None => extents,
        };
    }
    // The built-in constant, where there is one, overrides the execution mode.
    let built_in = ir.module.types_global_values.iter().find(|global| {
        matches!(global.op(), Op::ConstantComposite | Op::SpecConstantComposite)
            && ir.decoration(global.result(), Decoration::BuiltIn)
                == Some(BuiltIn::WorkgroupSize as u32)
    });
    let overriding = built_in.map(|size| [0, 1, 2].map(|at| Extent::Constant(size.id(at))));
    let Some(extents) = overriding.or(extents) else { bail!("has no workgroup size") };
    Ok(extents)
}
