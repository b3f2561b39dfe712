//! TVM's `cuda` device. A tensor's data pointer is a real address, to which TVM adds offsets, and
//! which other code may use on the default stream.

use crate::arguments::{Arguments, INLINE_ARGUMENTS, Signature};
use crate::devices::{self, Api, Open, Which};
use crate::error::{Error, Result};
use crate::ffi::{self, Any};
use crate::format::{DataType, Function};
use crate::kernel::{Code, PerDevice};
use maar_host::abi::{
    MAAR_PARAMETER_BUFFER, MAAR_PARAMETER_SCALAR, MaarNativeBuffer, MaarParameter,
};
use maar_host::{Binding, Buffer, Launch, cuda_users};
use maar_kernels::tvm::SLOT_BYTES;
use parking_lot::RwLock;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy)]
struct Allocation {
    open: &'static Open,
    buffer: Buffer,
    bytes: u64,
}

/// By their addresses.
static ALLOCATIONS: RwLock<BTreeMap<u64, Allocation>> = RwLock::new(BTreeMap::new());

pub(crate) fn allocate(which: Which, bytes: u64) -> Result<u64> {
    which.enter(|open| {
        // An empty tensor too needs an address of its own.
        let (device, bytes) = (&open.device, bytes.max(1));
        let buffer = device.allocate(bytes)?;
        let native =
            if is_shared() { device.export_buffer(buffer) } else { device.pin_buffer(buffer) };
        let native = native.inspect_err(|_| _ = device.free(buffer))?;
        ALLOCATIONS
            .write()
            .insert(native.handle + native.offset, Allocation { open, buffer, bytes });
        Ok(native.handle + native.offset)
    })
}

pub(crate) fn free(address: u64) -> Result<()> {
    let Some(Allocation { open, buffer, .. }) = ALLOCATIONS.write().remove(&address) else {
        return Err(Error::Refused(format!("{address:#x} is not the start of a CUDA tensor")));
    };
    Ok(open.device.free(buffer)?)
}

/// Whether other code uses CUDA. Recordings then capture what it writes to TVM's tensors.
#[inline]
pub(crate) fn is_shared() -> bool {
    static EXPORTED: std::sync::Once = std::sync::Once::new();
    let is_shared = cuda_users::look();
    if is_shared {
        EXPORTED.call_once(|| {
            // One that another thread has just freed needs nothing.
            ALLOCATIONS
                .read()
                .values()
                .for_each(|each| _ = each.open.device.export_buffer(each.buffer));
        });
    }
    is_shared
}

/// Runs `body` with a binding for each address. Another library's memory is wrapped meanwhile.
#[inline]
pub(crate) fn with_bindings(
    which: Which,
    addresses: &[u64],
    body: impl FnOnce(&'static Open, &[Binding]) -> Result<()>,
) -> Result<()> {
    if !ffi::uses_default_stream(which) {
        let text = "TVM's current CUDA stream is not the default one, and Maar serves only that. \
            Leave MAAR_TVM_CUDA unset for this program.";
        return Err(Error::Refused(text.into()));
    }
    which.enter(|open| {
        let (mut bindings, mut wrapped) =
            (SmallVec::<[Binding; INLINE_ARGUMENTS]>::new(), Vec::new());
        let outcome = addresses.iter().try_for_each(|&address| {
            let below =
                ALLOCATIONS.read().range(..=address).next_back().map(|(&at, &each)| (at, each));
            bindings.push(match below.filter(|(start, each)| address - start < each.bytes) {
                Some((start, each)) => Binding { buffer: each.buffer, origin: address - start },
                None => wrap(open, address).inspect(|binding| wrapped.push(binding.buffer))?,
            });
            Ok(())
        });
        let may_hold_back = cuda_users::may_hold_back(is_shared());
        let outcome = outcome.and_then(|()| body(open, &bindings));
        let freed =
            wrapped.into_iter().map(|buffer| open.device.free(buffer)).fold(Ok(()), Result::and);
        outcome.and(Ok(freed?))?;
        if !may_hold_back? {
            open.device.flush()?;
        }
        Ok(())
    })
}

#[cold]
fn wrap(open: &Open, address: u64) -> Result<Binding> {
    cuda_users::note("it passed a pointer of its own");
    let Some((start, bytes)) = cuda_users::allocation_at(address) else {
        return Err(Error::Refused(format!("{address:#x} is in no CUDA allocation")));
    };
    let native =
        MaarNativeBuffer { size: size_of::<MaarNativeBuffer>(), handle: start, offset: 0, bytes };
    // SAFETY: as under TVM's own runtime, the program keeps its memory until the work on it is done.
    Ok(Binding { buffer: unsafe { open.device.wrap_buffer(&native) }?, origin: address - start })
}

pub(crate) struct Kernel {
    signature: Signature,
    /// All kernels of a module share its PTX.
    code: Arc<Code>,
    loaded: PerDevice<maar_host::Kernel>,
}

impl Kernel {
    pub(crate) fn new(function: Function, code: &Arc<Code>) -> Result<Self> {
        Ok(Self {
            signature: Signature::new(function)?,
            code: code.clone(),
            loaded: PerDevice::default(),
        })
    }

    #[inline]
    pub(crate) fn launch(&self, given: &[Any]) -> Result<()> {
        let mut arguments = Arguments::default();
        if !self.signature.pack(given, &mut arguments)? {
            return Ok(());
        }
        let Arguments { ref pointers, ref slots, grid, workgroup, shared_bytes } = arguments;
        devices::set_sync_needless(false);
        with_bindings(Api::Cuda.active(), pointers, |open, bindings| {
            let kernel = self.loaded.get(open, || self.load(open))?;
            // They end with the last one, and not with its slot.
            let unused = self
                .signature
                .scalars()
                .last()
                .map_or(0, |ty| SLOT_BYTES - usize::from(ty.bits.div_ceil(8)));
            let scalars = &slots.as_flattened()[..slots.len() * SLOT_BYTES - unused];
            let plain = Launch::new(kernel, grid);
            Ok(open.device.run(&Launch { bindings, scalars, workgroup, shared_bytes, ..plain })?)
        })
    }

    #[cold]
    fn load(&self, open: &'static Open) -> Result<maar_host::Kernel> {
        let (mut buffers, mut slots) = (0.., (0..).step_by(SLOT_BYTES));
        let parameter = |ty: &DataType| match ty.code {
            DataType::HANDLE => (MAAR_PARAMETER_BUFFER, buffers.next(), 0),
            _ => (MAAR_PARAMETER_SCALAR, slots.next(), ty.bits.div_ceil(8).into()),
        };
        let parameters = self.signature.arguments.iter().map(parameter);
        let parameters = parameters.map(|(kind, at, bytes)| MaarParameter {
            kind,
            location: at.unwrap_or(0),
            bytes,
        });
        self.code.kernel(open, &self.signature.name, &parameters.collect::<Vec<_>>())
    }
}
