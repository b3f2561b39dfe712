//! The core's traits, each method served by the module that does the work.

use crate::context::Context;
use crate::describe::{self, PAGEABLE_MEMORY_ACCESS};
use crate::driver::{Cuda, Handle};
use crate::memory::Memory;
use crate::program::{Kernel, Module};
use crate::progress::CudaProgress;
use crate::queue::{CudaQueue, uncapturable};
use maar_plugin_core::abi::{MaarLentDevice, MaarLentMemory, MaarLentObject};
use maar_plugin_core::abi::{MaarNativeBuffer, MaarNativeDevice};
use maar_plugin_core::*;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// With no more than this, a workgroup of the largest size fits on every device.
const DEFAULT_REGISTERS: u64 = 64;
const MOST_REGISTERS: u64 = 255;
/// A context has no options, so this only names the form of [`Memory::lend`].
const TERMS: &CStr = c"plugin cuda 1";
const TERMS_WITH_COPY_KERNEL: &CStr = c"plugin cuda 1\ncopy kernel";

pub(crate) struct CudaDriver(&'static Cuda);

impl Driver for CudaDriver {
    type Backend = CudaDevice;

    fn start(_: &Settings) -> Result<Self> {
        Cuda::load().map(Self)
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Description>> {
        let graphs = allows_graphs(settings)? && self.0.graphs.is_some();
        let devices = describe::devices(self.0)?.into_iter();
        devices.map(|device| describe::describe(self.0, device, graphs)).collect()
    }

    fn open(&self, index: usize, settings: &Settings, faults: Arc<Faults>) -> Result<CudaDevice> {
        let device = describe::devices(self.0)?.get(index).copied();
        let device = device.ok_or_else(|| Error::NoDevice(format!("device {index} is gone")))?;
        // The default stream is where other code in the process looks for our work.
        CudaDevice::new(Context::primary(self.0, device, faults)?, 0, settings)
    }

    unsafe fn adopt(
        native: &MaarNativeDevice,
        settings: &Settings,
        faults: Arc<Faults>,
    ) -> Result<CudaDevice> {
        if native.device == 0 {
            return Err(Error::InvalidArgument("the CUDA context to adopt is null".into()));
        }
        // SAFETY: the caller's promise.
        let context = unsafe { Context::adopt(Cuda::load()?, native.device, faults) }?;
        CudaDevice::new(context, native.queue, settings)
    }

    unsafe fn join(loan: &Loan, settings: &Settings, faults: Arc<Faults>) -> Result<CudaDevice> {
        loan.terms.require(&Terms::from_iter([TERMS.to_string_lossy()]))?;
        let device = if loan.is_adopted() {
            // SAFETY: the application's promise to the giver.
            unsafe { Self::adopt(&loan.native, settings, faults) }?
        } else {
            // The driver counts the holders of a primary context itself.
            let ordinal = loan.native.physical_device as _;
            CudaDevice::new(Context::primary(Cuda::load()?, ordinal, faults)?, 0, settings)?
        };
        device.context.needs_copy_kernel.store(loan.terms.has("copy kernel"), Relaxed);
        Ok(device)
    }
}

fn allows_graphs(settings: &Settings) -> Result<bool> {
    Ok(settings.allows("graphs")? && settings.allows("reuse")?)
}

pub(crate) struct CudaDevice {
    context: Arc<Context>,
    description: Description,
    /// With none, the driver chooses.
    max_registers: Option<u32>,
    /// Whether kernels reach the host's ordinary memory.
    reaches_pageable: bool,
    graphs: bool,
    copy_kernel: bool,
    /// That of the main queue.
    progress: Arc<CudaProgress>,
}

impl CudaDevice {
    fn new(context: Context, stream: Handle, settings: &Settings) -> Result<Self> {
        let (cuda, device, context) = (context.cuda, context.device, Arc::new(context));
        let max_registers = settings.number("cuda_max_registers")?.unwrap_or(DEFAULT_REGISTERS);
        let graphs = allows_graphs(settings)? && cuda.graphs.is_some();
        Ok(Self {
            description: Description {
                has_transfer_queue: settings.allows("transfer_queue")?,
                ..describe::describe(cuda, device, graphs)?
            },
            max_registers: (max_registers < u32::MAX.into())
                .then_some(max_registers.min(MOST_REGISTERS) as u32),
            reaches_pageable: describe::attribute(cuda, device, PAGEABLE_MEMORY_ACCESS)? != 0,
            graphs,
            copy_kernel: settings.allows("copy_kernel")?,
            progress: Arc::new(CudaProgress::new(&context, stream)),
            context,
        })
    }
}

impl Backend for CudaDevice {
    const NATIVE: bool = true;
    const TAKEOVER: bool = true;

    type Queue = CudaQueue;
    type Progress = CudaProgress;
    type Memory = Memory;
    type Program = Arc<Module>;
    type Kernel = Arc<Kernel>;
    /// Whether vectors go by lanes.
    type Variant = bool;
    type Pipeline = Arc<Kernel>;
    type Export = ();

    fn description(&self) -> &Description {
        &self.description
    }

    fn free_memory(&self) -> Option<u64> {
        let (current, mut free) = (self.context.enter().ok()?, 0);
        // SAFETY: both results are writable.
        let status = unsafe { (current.functions().cuMemGetInfo)(&mut free, &mut 0) };
        current.check("cuMemGetInfo", status).ok().map(|()| free)
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<Memory> {
        match kind {
            MemoryKind::Device => Memory::on_device(&self.context, bytes),
            _ => Memory::staging(&self.context, bytes),
        }
    }

    fn mapping(&self, memory: &Memory) -> Option<Mapping> {
        memory.mapping()
    }

    unsafe fn import(&self, start: NonNull<u8>, bytes: u64) -> Result<Memory> {
        // SAFETY: the caller's promise.
        unsafe { Memory::register(&self.context, start, bytes) }
    }

    fn load(&self, code: &Code) -> Result<Arc<Module>> {
        match code {
            Code::Ptx(code) => {
                Module::load(&self.context, Arc::clone(code), self.max_registers).map(Arc::new)
            }
            Code::Spirv(_) => Err(Error::Unsupported("CUDA doesn't run SPIR-V".into())),
        }
    }

    fn kernel(&self, program: &Arc<Module>, signature: &Signature) -> Result<Arc<Kernel>> {
        Kernel::matching(program, signature).map(Arc::new)
    }

    #[inline]
    fn variant(
        &self,
        kernel: &Arc<Kernel>,
        _: &Signature,
        bindings: &[Bound],
        _: &Geometry,
    ) -> Result<bool> {
        Ok(kernel.would_fault(bindings))
    }

    #[inline]
    fn admit(
        &self,
        kernel: &Arc<Kernel>,
        signature: &Signature,
        workgroup: [u32; 3],
        shared_bytes: u32,
    ) -> Result<()> {
        kernel.admit(&signature.name, workgroup, shared_bytes, &self.description)
    }

    fn compile(
        &self,
        kernel: &Arc<Kernel>,
        signature: &Signature,
        by_lanes: bool,
        _: &[(u32, u32)],
        _: bool,
    ) -> Result<Compiled<Arc<Kernel>>> {
        let pipeline = if by_lanes { kernel.by_lanes(signature)? } else { Arc::clone(kernel) };
        let needs = pipeline.needs;
        Ok(Compiled::ready(pipeline, needs))
    }

    fn admit_host_copy(&self) -> Result<()> {
        if self.progress.is_captured()? { Err(uncapturable()) } else { Ok(()) }
    }

    fn open_queue(&self, kind: QueueKind) -> Result<(CudaQueue, Arc<CudaProgress>)> {
        let progress = match kind {
            QueueKind::Main => Arc::clone(&self.progress),
            QueueKind::Transfer => Arc::new(CudaProgress::on_new_stream(&self.context)?),
        };
        Ok((CudaQueue::new(&progress, self.graphs, self.copy_kernel), progress))
    }

    fn native_device(&self) -> Result<MaarNativeDevice> {
        Ok(MaarNativeDevice {
            size: size_of::<MaarNativeDevice>(),
            physical_device: self.context.device as u64,
            device: self.context.handle,
            queue: self.progress.stream(),
            ..MaarNativeDevice::default()
        })
    }

    unsafe fn set_queue(&self, queue: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.progress.set_stream(queue) }
    }

    unsafe fn wrap(&self, native: &MaarNativeBuffer) -> Result<Memory> {
        let &MaarNativeBuffer { handle, offset, bytes, .. } = native;
        if bytes == 0 {
            return Ok(Memory::Wrapped(handle));
        }
        Memory::wrap(&self.context, handle, [offset, offset + bytes - 1], self.reaches_pageable)
    }

    fn address(&self, memory: &Memory) -> Option<u64> {
        Some(memory.address())
    }

    #[inline]
    fn export(&self, memory: &Memory, place: Place) -> Result<(u64, ())> {
        Ok((memory.address() + place.start, ()))
    }

    fn lend_device(&self) -> Result<MaarLentDevice> {
        let needs_copy_kernel = self.context.needs_copy_kernel.load(Relaxed);
        let terms = if needs_copy_kernel { TERMS_WITH_COPY_KERNEL } else { TERMS };
        Ok(MaarLentDevice { terms: terms.as_ptr(), ..Default::default() })
    }

    fn lend_queue(&self) -> Result<u64> {
        self.context.was_lent.store(true, Relaxed);
        self.progress.settle()
    }

    unsafe fn take_queue(&self, queue: u64) {
        // SAFETY: the application's promise to the giver.
        unsafe { self.progress.resume(queue) }
    }

    fn lend_memory(&self, memory: &Memory) -> MaarLentMemory {
        memory.lend()
    }

    unsafe fn take_memory(&self, kind: MemoryKind, lent: &MaarLentMemory) -> Result<Memory> {
        // SAFETY: the giver is on this context, and is lending it.
        unsafe { Memory::take(&self.context, kind, lent) }
    }

    unsafe fn take_export(&self, _: MaarLentObject) -> Result<()> {
        Ok(())
    }
}
