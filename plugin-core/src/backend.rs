//! What a plugin implements: commands to driver calls, and no policy.
//!
//! All input is validated before it gets here. Every resource frees itself when dropped, and is
//! dropped only when the device has finished with it.

use crate::abi::{MaarKernel, MaarNativeBuffer, MaarNativeDevice, MaarSharedMemory};
use crate::abi::{MaarLentDevice, MaarLentMemory, MaarLentObject};
use crate::{Batch, Bound, Code, Description, Error, Faults, MemoryId, MemoryKind, PipelineId};
use crate::{Loan, Place, Result, Settings, Signature, Ticket};
use slab::Slab;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// A loaded driver. It is started when a device is first listed or opened.
pub trait Driver: Sized + Send + Sync + 'static {
    type Backend: Backend;

    fn start(settings: &Settings) -> Result<Self>;

    /// The devices, the most capable first, as they would be under `settings`.
    fn devices(&self, settings: &Settings) -> Result<Vec<Description>>;

    /// Opens the device at `index` of [`Driver::devices`].
    fn open(&self, index: usize, settings: &Settings, faults: Arc<Faults>)
    -> Result<Self::Backend>;

    /// Opens a device on the application's own objects.
    ///
    /// # Safety
    /// They are valid, and outlive the back end.
    unsafe fn adopt(_: &MaarNativeDevice, _: &Settings, _: Arc<Faults>) -> Result<Self::Backend> {
        Err(no_native_handles())
    }

    /// Opens a device on another build's objects, or gives [`Error::Unsupported`]. It submits nothing.
    ///
    /// # Safety
    /// The lent device stays open until this returns.
    unsafe fn join(_: &Loan, _: &Settings, _: Arc<Faults>) -> Result<Self::Backend> {
        Err(no_native_handles())
    }
}

/// Where the host reaches a piece of memory.
#[derive(Clone, Copy, Debug)]
pub struct Mapping(NonNull<u8>);

// SAFETY: it is only an address. Those who write through it own their range.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// # Safety
    /// The whole memory is readable and writable there for as long as it lives.
    pub unsafe fn new(start: NonNull<u8>) -> Self {
        Self(start)
    }

    pub fn as_ptr(self) -> *mut u8 {
        self.0.as_ptr()
    }
}

/// Runs the driver's compiler, on any thread. The needs lack the shared bytes.
pub type Build<P> = Box<dyn FnOnce() -> Result<(P, Needs)> + Send>;

/// A kernel that is known to fit the device.
pub struct Compiled<P> {
    pub build: Build<P>,
    /// Whether the build takes long enough to be worth a thread.
    pub is_slow: bool,
    /// Each dispatch needs one more binding, into whose first word it stores a fault.
    pub reports: bool,
    /// Its PTX had to be translated, since no translation was kept.
    pub translated: bool,
    /// It is instrumented, and this is its [`maar_kernels::instrument::Instrumented::shadow_words`].
    pub checked: Option<u32>,
    /// Without a launch's own, and 0 for SPIR-V, where the core knows it.
    pub shared_bytes: u32,
}

/// What a pipeline takes of the device, as the fields of [`crate::abi::MaarSpan`] say.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub shared_bytes: u32,
    pub registers: u32,
    pub spill_bytes: u32,
}

impl<P: Send + 'static> Compiled<P> {
    /// For a pipeline that needs no build.
    pub fn ready(pipeline: P, needs: Needs) -> Self {
        Self {
            build: Box::new(move || Ok((pipeline, needs))),
            is_slow: false,
            reports: false,
            translated: false,
            checked: None,
            shared_bytes: needs.shared_bytes,
        }
    }
}

/// What a launch of PTX gives that SPIR-V has in its code. It is within the device's limits.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub workgroup: [u32; 3],
    pub shared_bytes: u32,
    /// It is a part of a larger launch, and its scalars end as [`maar_kernels::ptx::SPLIT_BYTES`] says.
    pub split: bool,
}

/// A batch on its way to the driver.
pub struct Submission<'a, B: Backend> {
    pub ticket: Ticket,
    pub batch: &'a Batch,
    pub resources: &'a Resources<B>,
    /// What the back end kept for batches up to this one may be reused.
    pub retired: Ticket,
    /// Whether a poll must tell of its end, and of that of the batches before it, while later
    /// ones run.
    pub watched: bool,
    /// When present, it receives a line for each driver call that records a command.
    pub log: Option<&'a mut Vec<String>>,
}

/// What a submit took.
#[derive(Default)]
pub struct Submitted {
    /// Whether an earlier recording of the same commands served again.
    pub reused: bool,
    /// How many contiguous regions or kernels its copies became.
    pub copy_regions: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueKind {
    Main,
    /// Takes copies to and from the host, beside the other's work. The host orders the two.
    Transfer,
}

/// Turns batches into driver calls.
pub trait Queue<B: Backend>: Send {
    /// Starts a batch. After [`Error::OutOfMemory`], [`Error::Busy`] or [`Error::Unsupported`] the
    /// same commands come again. Any other failure loses the device.
    fn submit(&mut self, submission: Submission<B>) -> Result<Submitted>;

    /// When each command of a completed, timed batch ran, by [`crate::monotonic_ns`]. A mark's
    /// time is its range's end, and a barrier's range is ignored.
    fn timings(&mut self, ticket: Ticket, batch: &Batch) -> Result<Vec<Range<u64>>>;

    /// Makes now what the first batches would have to wait for. It submits nothing.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Frees what it keeps for speed alone. Batches up to `retired` are complete.
    fn trim(&mut self, _retired: Ticket) {}
}

/// Tells any thread how far a queue has come.
pub trait Progress: Send + Sync {
    /// The last ticket that is complete. It must be cheap, as waits spin on it.
    fn poll(&self) -> Result<Ticket>;

    /// Blocks until a submitted ticket is complete, and says whether it was in time.
    fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<bool>;
}

/// An open device, which any thread may call at any time.
pub trait Backend: Sized + Send + Sync + 'static {
    /// Whether it has the methods for native handles.
    const NATIVE: bool = false;
    /// Whether it has those for handing memory over.
    const HANDOVER: bool = false;
    /// Whether it has those that lend and take, and its driver can join.
    const TAKEOVER: bool = false;

    type Queue: Queue<Self>;
    type Progress: Progress;
    type Memory: Send + Sync;
    type Program: Send + Sync;
    type Kernel: Send + Sync;
    /// A way of binding buffers, for which a kernel is compiled apart.
    type Variant: Copy + Eq + Send;
    type Pipeline: Send + Sync + 'static;
    /// What keeps an exported handle valid.
    type Export: Send;

    fn description(&self) -> &Description;

    /// How much more the driver would allocate, if it can tell.
    fn free_memory(&self) -> Option<u64>;

    /// Allocates a slab or staging. Staging must have a mapping.
    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<Self::Memory>;

    /// Where the host reaches the memory. Its writes need no flush.
    fn mapping(&self, memory: &Self::Memory) -> Option<Mapping>;

    /// Makes what the device wrote to readback memory visible to the host.
    fn invalidate(&self, _: &Self::Memory) -> Result<()> {
        Ok(())
    }

    /// Lets the device reach the caller's memory.
    ///
    /// # Safety
    /// The pages stay mapped while the result lives.
    unsafe fn import(&self, start: NonNull<u8>, bytes: u64) -> Result<Self::Memory>;

    fn load(&self, code: &Code) -> Result<Self::Program>;

    fn kernel(&self, program: &Self::Program, signature: &Signature) -> Result<Self::Kernel>;

    /// Chooses how a launch's buffers are bound, or refuses them. It runs at every launch.
    fn variant(
        &self,
        kernel: &Self::Kernel,
        signature: &Signature,
        bindings: &[Bound],
        geometry: &Geometry,
    ) -> Result<Self::Variant>;

    /// Refuses a PTX launch that fits the device, but not this kernel. It runs at every launch.
    fn admit(
        &self,
        _: &Self::Kernel,
        _: &Signature,
        _workgroup: [u32; 3],
        _shared_bytes: u32,
    ) -> Result<()> {
        Ok(())
    }

    /// Compiles a kernel, whose workgroup is known to fit, for a variant and (id, value) constants.
    /// If it is `timed`, its needs are worth finding out.
    fn compile(
        &self,
        kernel: &Self::Kernel,
        signature: &Signature,
        variant: Self::Variant,
        constants: &[(u32, u32)],
        timed: bool,
    ) -> Result<Compiled<Self::Pipeline>>;

    /// Refuses a copy to or from the host that `submit` would refuse, before it joins a batch.
    fn admit_host_copy(&self) -> Result<()> {
        Ok(())
    }

    /// Opens each kind at most once, and the second only if the description has one.
    fn open_queue(&self, kind: QueueKind) -> Result<(Self::Queue, Arc<Self::Progress>)>;

    fn native_device(&self) -> Result<MaarNativeDevice> {
        Err(no_native_handles())
    }

    /// Sends later batches to `queue`, after all earlier ones.
    ///
    /// # Safety
    /// The queue is one of this device's, and stays valid while it is used.
    unsafe fn set_queue(&self, _queue: u64) -> Result<()> {
        Err(no_native_handles())
    }

    /// Memory whose offset 0 is that of the application's handle.
    ///
    /// # Safety
    /// The handle is valid for this device while the result lives.
    unsafe fn wrap(&self, _: &MaarNativeBuffer) -> Result<Self::Memory> {
        Err(no_native_handles())
    }

    /// Where the memory starts, if all memories share one space in which no byte has two addresses.
    fn address(&self, _: &Self::Memory) -> Option<u64> {
        None
    }

    /// A handle whose offset 0 is the start of `place`, in a slab.
    fn export(&self, _: &Self::Memory, _place: Place) -> Result<(u64, Self::Export)> {
        Err(no_native_handles())
    }

    /// Exports a slab for another device.
    fn export_memory(&self, _: &Self::Memory) -> Result<MaarSharedMemory> {
        Err(no_native_handles())
    }

    /// Makes a slab of what another device exported.
    ///
    /// # Safety
    /// The descriptor is open, and is the one that came with the description.
    unsafe fn import_memory(&self, _: &MaarSharedMemory) -> Result<Self::Memory> {
        Err(no_native_handles())
    }

    /// Gives up slabs to another device or takes them from one, and waits until that is done.
    /// Nothing is submitted meanwhile.
    fn pass_ownership(&self, _: &[&Self::Memory], _away: bool) -> Result<()> {
        Err(no_native_handles())
    }

    /// All but the flags. Its terms live as long as the device.
    fn lend_device(&self) -> Result<MaarLentDevice> {
        Err(no_native_handles())
    }

    /// Where batches go now, once nothing is left that a later one would have to follow.
    fn lend_queue(&self) -> Result<u64> {
        Ok(self.native_device()?.queue)
    }

    /// # Safety
    /// As for [`Backend::set_queue`], which the giver was called with.
    unsafe fn take_queue(&self, _queue: u64) {}

    /// All but the kind and the bytes.
    fn lend_memory(&self, _: &Self::Memory) -> MaarLentMemory {
        MaarLentMemory::default()
    }

    /// # Safety
    /// The device that this one joined is lending the memory.
    unsafe fn take_memory(&self, _: MemoryKind, _: &MaarLentMemory) -> Result<Self::Memory> {
        Err(no_native_handles())
    }

    /// The count of an export's holders, or null if it has no object of its own.
    fn lend_export(&self, _: &Self::Export) -> *mut u64 {
        std::ptr::null_mut()
    }

    /// # Safety
    /// The device that this one joined is lending the export.
    unsafe fn take_export(&self, _: MaarLentObject) -> Result<Self::Export> {
        Err(no_native_handles())
    }
}

fn no_native_handles() -> Error {
    Error::Unsupported("this plugin has no native handles".into())
}

/// Holds a pipeline once its build has ended.
pub(crate) type Built<P> = Arc<OnceLock<Result<(P, Needs)>>>;

pub(crate) struct PipelineSlot<P> {
    pub(crate) built: Built<P>,
    pub(crate) signature: Arc<Signature>,
    pub(crate) kernel: MaarKernel,
    pub(crate) shape: Arc<crate::kernels::Shape>,
    pub(crate) shared_bytes: u32,
}

/// The back end's objects, by the ids that commands use.
pub struct Resources<B: Backend> {
    pub(crate) memories: Slab<(B::Memory, u64)>,
    pub(crate) pipelines: Slab<PipelineSlot<B::Pipeline>>,
    pub(crate) epoch: u64,
}

impl<B: Backend> Resources<B> {
    pub(crate) fn new() -> Self {
        Self { memories: Slab::new(), pipelines: Slab::new(), epoch: 0 }
    }

    pub fn memory(&self, id: MemoryId) -> &B::Memory {
        &self.memories[id.index as usize].0
    }

    #[inline]
    fn built(&self, id: PipelineId) -> &(B::Pipeline, Needs) {
        let built = self.pipelines[id.0 as usize].built.get();
        built
            .and_then(|built| built.as_ref().ok())
            .expect("batches name only pipelines that are built")
    }

    #[inline]
    pub fn pipeline(&self, id: PipelineId) -> &B::Pipeline {
        &self.built(id).0
    }

    pub fn signature(&self, id: PipelineId) -> &Signature {
        &self.pipelines[id.0 as usize].signature
    }

    pub(crate) fn origin(&self, id: PipelineId) -> (MaarKernel, Needs) {
        let PipelineSlot { kernel, shared_bytes, .. } = self.pipelines[id.0 as usize];
        (kernel, Needs { shared_bytes, ..self.built(id).1 })
    }

    /// Grows when an object is destroyed. Within one epoch, equal batches mean the same.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }
}
