//! Kernels, and the variants of each that launches need.

use crate::disk_cache::DiskCache;
use crate::gpu::Gpu;
use crate::pipeline::{Arguments, Pipeline, Source};
use crate::translation;
use maar_kernels::instrument::{self, Translated, instrument};
use maar_kernels::ptx::{self, Alignments, SPLIT_BYTES};
use maar_kernels::spirv::{Access, Plan};
use maar_plugin_core::{
    Bound, Code, Compiled, Description, Error, Geometry, MemoryKind, Needs, Result, Signature,
};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) enum Program {
    /// Each signature holds its own kernel.
    Spirv,
    /// The hash of its text.
    Ptx(blake3::Hash),
}

/// What a pipeline is compiled for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    /// With `aligned`, every buffer starts at a whole vector, so the kernel can load those at once.
    Spirv {
        access: Access,
        aligned: bool,
    },
    Ptx(ptx::Plan),
}

pub(crate) struct Kernel {
    program: Program,
    takes_addresses: bool,
    prefers_descriptors: bool,
    uses_shared_memory: bool,
}

impl Program {
    pub(crate) fn new(code: &Code) -> Self {
        match code {
            Code::Spirv(_) => Self::Spirv,
            Code::Ptx(program) => Self::Ptx(blake3::hash(program.text().as_bytes())),
        }
    }
}

impl Kernel {
    pub(crate) fn new(gpu: &Gpu, program: &Program, signature: &Signature) -> Self {
        let Signature { interface, ptx, .. } = signature;
        let takes_addresses = gpu.capabilities.paths.addresses
            && gpu.capabilities.checks.is_none()
            && interface.as_ref().is_none_or(|interface| interface.takes_addresses);
        let for_cpu = gpu.capabilities.paths.cpu_tuning;
        Self {
            program: program.clone(),
            takes_addresses,
            prefers_descriptors: (for_cpu || gpu.capabilities.quirks.prefers_descriptors)
                && ptx.as_ref().is_none_or(|kernel| !kernel.needs_addresses),
            uses_shared_memory: ptx.as_ref().is_some_and(ptx::Kernel::uses_shared_memory),
        }
    }

    /// The fastest variant that can serve this launch.
    #[inline]
    pub(crate) fn variant(
        &self,
        gpu: &Gpu,
        signature: &Signature,
        bindings: &[Bound],
        &Geometry { workgroup, shared_bytes, split }: &Geometry,
    ) -> Result<Variant> {
        let access = self.access(gpu, signature, bindings)?;
        let mut pairs = bindings.iter().zip(&signature.buffers);
        if let Program::Spirv = self.program {
            let aligned =
                pairs.all(|(bound, p)| bound.origin & u64::from(p.vector_alignment - 1) == 0);
            return Ok(Variant::Spirv { access, aligned });
        }
        let mut alignments = Alignments::default();
        for (index, (bound, parameter)) in pairs.enumerate() {
            let start = if access == Access::Addresses {
                0
            } else {
                descriptor_start(gpu, bound.place.start)
            };
            if (bound.origin | start) & u64::from(parameter.vector_alignment - 1) != 0 {
                alignments.lower(index, bound.origin | start);
            }
        }
        let (shared_bytes, checked) = (
            if self.uses_shared_memory { shared_bytes } else { 0 },
            gpu.capabilities.checks.is_some(),
        );
        Ok(Variant::Ptx(ptx::Plan {
            access,
            alignments,
            workgroup,
            shared_bytes: if checked { shared_bytes } else { size_class(gpu, shared_bytes) },
            split,
            checked,
        }))
    }

    #[inline]
    fn access(&self, gpu: &Gpu, signature: &Signature, bindings: &[Bound]) -> Result<Access> {
        let addressable = self.takes_addresses
            && bindings.iter().all(|b| b.place.memory.kind != MemoryKind::Wrapped);
        let capabilities = &gpu.capabilities;
        if signature.interface.as_ref().is_some_and(|interface| interface.needs_addresses) {
            return if addressable {
                Ok(Access::Addresses)
            } else {
                Err(no_addresses(gpu, signature))
            };
        }
        if !addressable {
            return Self::descriptor_access(gpu, signature, bindings);
        }
        // Two more may hold the arguments and a report.
        let prefers_descriptors = self.prefers_descriptors
            && bindings.len() + 2 <= capabilities.max_descriptors() as usize;
        let descriptors =
            prefers_descriptors.then(|| Self::descriptor_access(gpu, signature, bindings).ok());
        Ok(descriptors.flatten().unwrap_or(Access::Addresses))
    }

    fn descriptor_access(gpu: &Gpu, signature: &Signature, bindings: &[Bound]) -> Result<Access> {
        let (name, limits) = (&signature.name, gpu.limits());
        // With offsets, all of a kernel's accesses take the plain form that the checks follow best.
        let mut access = if gpu.capabilities.checks.is_some() {
            Access::OffsetDescriptors
        } else {
            Access::Descriptors
        };
        for (i, (bound, parameter)) in bindings.iter().zip(&signature.buffers).enumerate() {
            let start = descriptor_start(gpu, bound.place.start);
            let (bytes, most) = (bound.place.end - start, limits.max_storage_buffer_range);
            if bytes > most.into() {
                return Err(Error::LimitExceeded(format!(
                    "buffer {i} of kernel {name:?} spans {bytes} bytes; the device binds at most \
                     {most}. Process it in crops."
                )));
            }
            if bound.origin != start {
                let mut uses = signature.interface.iter().flat_map(|interface| &interface.buffers);
                if uses.any(|used| used.binding == parameter.binding && !used.any_origin) {
                    return Err(Error::Unsupported(format!(
                        "buffer {i} of kernel {name:?} must start at a multiple of {} bytes, with no \
                         negative stride",
                        limits.min_storage_buffer_offset_alignment
                    )));
                }
                access = Access::OffsetDescriptors;
            }
        }
        Ok(access)
    }

    pub(crate) fn compile(
        &self,
        (gpu, cache, device): (&Arc<Gpu>, &Arc<DiskCache>, &Description),
        signature: &Signature,
        variant: Variant,
        constants: &[(u32, u32)],
        measured: bool,
    ) -> Result<Compiled<Pipeline>> {
        let (entry, count, checks) =
            (&signature.name, signature.buffers.len(), gpu.capabilities.checks);
        let (mut reports, mut translated, mut checked, mut shared_bytes) = (false, false, None, 0);
        let (mut subgroup_size, mut full_subgroups, mut ptx) = (None, false, None);
        let (mut words, arguments) =
            match (&self.program, variant, &signature.interface, &signature.ptx) {
                (Program::Spirv, Variant::Spirv { access, aligned }, Some(interface), _) => {
                    let own = signature.buffers.iter().map(|buffer| buffer.binding);
                    let bindings = Vec::from_iter(own.chain(checks.map(|_| u32::MAX)));
                    let scalar_bytes = interface.scalar_bytes as usize;
                    let arguments = Arguments { buffers: bindings.len(), access, scalar_bytes };
                    let arguments_in_memory = arguments.spill(gpu);
                    let plan = Plan {
                        bindings: &bindings,
                        constants,
                        access,
                        aligned,
                        arguments_in_memory,
                    };
                    if let Some(size) = signature.subgroup_size {
                        subgroup_size = ask_for_subgroups(
                            gpu,
                            entry,
                            size,
                            interface.shape(constants)?.workgroup,
                        )?;
                    }
                    if interface.features.contains(&"cooperative_matrix") {
                        let row = interface.shape(constants)?.workgroup[0];
                        full_subgroups = fill_subgroups(gpu, entry, subgroup_size, row)?;
                    }
                    (interface.rewrite(&plan)?, arguments)
                }
                (Program::Ptx(text), Variant::Ptx(plan), _, Some(kernel)) => {
                    let features = gpu.capabilities.for_translation();
                    let (made, is_new) = translation::find_or_make(
                        cache,
                        (text, signature, kernel),
                        &features,
                        &plan,
                    )?;
                    signature.check_workgroup(plan.workgroup, made.shared_bytes.into(), device)?;
                    let scalar_bytes = match plan.split {
                        true => signature.scalar_bytes.next_multiple_of(4) + SPLIT_BYTES as usize,
                        false => signature.scalar_bytes,
                    };
                    (reports, translated) = (made.reports, is_new);
                    shared_bytes = made.own_shared_bytes.saturating_sub(plan.shared_bytes);
                    subgroup_size =
                        gpu.capabilities.required_subgroup_size().filter(|_| made.uses_subgroups);
                    let through_words = !features.storage8 || !features.storage16;
                    ptx = Some(Translated { shared_bytes: made.own_shared_bytes, through_words });
                    let buffers = count + usize::from(made.reports) + usize::from(plan.checked);
                    (made.words, Arguments { buffers, access: plan.access, scalar_bytes })
                }
                _ => {
                    return Err(Error::Internal(
                        "a variant is of another format than its kernel".into(),
                    ));
                }
            };
        if let Some(checks) = checks {
            let (buffers, record_binding) = (count as u32, arguments.buffers as u32 - 1);
            let made =
                instrument(&words, &instrument::Plan { checks, buffers, record_binding, ptx })?;
            (words, checked) = (made.words, Some(made.shadow_words));
        }
        arguments.layout(gpu, entry)?;
        let (gpu, cache, entry) = (Arc::clone(gpu), Arc::clone(cache), entry.clone());
        let build = Box::new(move || {
            let source = Source {
                words: &words,
                entry: &entry,
                arguments,
                subgroup_size,
                full_subgroups,
                measured,
            };
            let pipeline = Pipeline::compile(&gpu, &cache, &source)?;
            let needs = if measured { pipeline.needs(&gpu) } else { Needs::default() };
            Ok((pipeline, needs))
        });
        Ok(Compiled { build, is_slow: true, reports, translated, checked, shared_bytes })
    }
}

#[cold]
fn no_addresses(gpu: &Gpu, signature: &Signature) -> Error {
    let cause = match gpu.capabilities.checks {
        Some(_) => "the checks can't follow them. Run it without the setting `check`",
        None => "a wrapped buffer has none. Copy it to one of Maar's",
    };
    Error::Unsupported(format!("kernel {:?} takes addresses, and {cause}.", signature.name))
}

/// What to ask of the driver, for a size that the device offers.
fn ask_for_subgroups(gpu: &Gpu, name: &str, size: u32, workgroup: [u32; 3]) -> Result<Option<u32>> {
    let Some(most) = gpu.capabilities.most_chosen_subgroups() else { return Ok(None) };
    let subgroups = workgroup.iter().product::<u32>().div_ceil(size);
    if subgroups > most {
        return Err(Error::LimitExceeded(format!(
            "kernel {name:?} needs {subgroups} subgroups of {size} threads; the device allows {most}. \
             Use a smaller tile, or larger subgroups."
        )));
    }
    Ok(Some(size))
}

/// Cooperative matrices need full subgroups. Gives whether the driver can be told so.
fn fill_subgroups(gpu: &Gpu, name: &str, required: Option<u32>, row: u32) -> Result<bool> {
    let (usual, can_be_told) = gpu.capabilities.full_subgroups();
    let size = required.unwrap_or(usual);
    if !row.is_multiple_of(size) {
        return Err(Error::Unsupported(format!(
            "kernel {name:?} has cooperative matrices, so its {row} threads along x must be a \
             multiple of the subgroup's {size}."
        )));
    }
    Ok(can_be_told)
}

/// Shared memory is part of the code, so launches whose sizes are close get one pipeline. Near the
/// device's limit the size stays as it is, since the kernel may need a little of its own.
#[inline]
fn size_class(gpu: &Gpu, shared_bytes: u32) -> u32 {
    let rounded = shared_bytes.next_multiple_of((1 << shared_bytes.max(1).ilog2() >> 5).max(128));
    if rounded <= gpu.limits().max_compute_shared_memory_size / 8 * 7 {
        rounded
    } else {
        shared_bytes
    }
}

/// The last offset up to `start` at which a descriptor may begin.
pub(crate) fn descriptor_start(gpu: &Gpu, start: u64) -> u64 {
    start & !(gpu.limits().min_storage_buffer_offset_alignment.max(4) - 1)
}
