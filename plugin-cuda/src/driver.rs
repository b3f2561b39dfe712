//! The functions of libcuda that the plugin calls, and their errors.
//!
//! Generated bindings fix one CUDA version when they are built, and panic on a symbol that the
//! driver lacks. These entries never change, and a missing one is an error that names it.

use maar_os::library::{Library, function};
use maar_plugin_core::{Error, Result};
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

const LIBRARY: &str = "libcuda.so.1";

/// A `CUresult`.
pub(crate) type Status = c_int;
/// A context, stream, event, module, function or graph, on a 64-bit machine.
pub(crate) type Handle = u64;
/// A `CUdeviceptr`.
pub(crate) type Address = u64;

pub(crate) const SUCCESS: Status = 0;
pub(crate) const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
pub(crate) const NOT_READY: Status = 600;
pub(crate) const ALREADY_REGISTERED: Status = 712;
const ILLEGAL_INSTRUCTION: Status = 715;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub(crate) struct KernelNode {
    pub(crate) function: Handle,
    pub(crate) grid: [c_uint; 3],
    pub(crate) workgroup: [c_uint; 3],
    pub(crate) shared_bytes: c_uint,
    pub(crate) parameters: *const *const c_void,
    pub(crate) extra: *const *const c_void,
}

/// One side of a `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct Rows {
    corner: [usize; 2],
    memory_type: c_uint,
    host: usize,
    address: Address,
    array: Handle,
    pitch: u64,
}

impl Rows {
    pub(crate) fn new(address: Address, pitch: u64) -> Self {
        const UNIFIED: c_uint = 4;
        Self { corner: [0; 2], memory_type: UNIFIED, host: 0, address, array: 0, pitch }
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct RowCopy {
    pub(crate) source: Rows,
    pub(crate) target: Rows,
    pub(crate) row_bytes: u64,
    pub(crate) rows: u64,
}

macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident $($version:ident)? ($($kind:ty),*);)* }) => {
        $(#[$doc])*
        #[expect(non_snake_case, reason = "the driver's names")]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($kind),*) -> Status,)*
        }

        impl $table {
            /// Fails with the name of a function that the library lacks.
            fn find(library: Library) -> std::result::Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let name = concat!(stringify!($name) $(, stringify!($version))?);
                    let address = CString::new(name).ok().and_then(|name| library.symbol(&name));
                    // SAFETY: the types are those of cuda.h, and the library is never unloaded.
                    unsafe { function(address.ok_or(name)?) }
                },)*})
            }
        }
    };
}

functions! {
    /// What every driver since CUDA 11.0 has.
    Functions {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorName(Status, *mut *const c_char);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGet(*mut c_int, c_int);
        cuDeviceGetName(*mut u8, c_int, c_int);
        cuDeviceGetUuid(*mut [u8; 16], c_int);
        cuDeviceGetAttribute(*mut c_int, c_int, c_int);
        cuDeviceTotalMem _v2(*mut u64, c_int);
        cuDevicePrimaryCtxRetain(*mut Handle, c_int);
        cuDevicePrimaryCtxRelease _v2(c_int);
        cuCtxGetCurrent(*mut Handle);
        cuCtxPushCurrent _v2(Handle);
        cuCtxPopCurrent _v2(*mut Handle);
        cuCtxGetDevice(*mut c_int);
        cuMemGetInfo _v2(*mut u64, *mut u64);
        cuMemAlloc _v2(*mut Address, u64);
        cuMemFree _v2(Address);
        cuMemHostAlloc(*mut *mut u8, u64, c_uint);
        cuMemFreeHost(*mut u8);
        cuMemHostRegister _v2(*mut u8, u64, c_uint);
        cuMemHostUnregister(*mut u8);
        cuMemHostGetDevicePointer _v2(*mut Address, *mut u8, c_uint);
        cuPointerGetAttribute(*mut u64, c_int, Address);
        cuMemcpyAsync(Address, Address, u64, Handle);
        cuMemcpy2DAsync _v2(*const RowCopy, Handle);
        cuMemsetD32Async(Address, c_uint, u64, Handle);
        cuModuleLoadDataEx(*mut Handle, *const c_char, c_uint, *const c_int, *mut usize);
        cuModuleUnload(Handle);
        cuModuleGetFunction(*mut Handle, Handle, *const c_char);
        cuFuncGetAttribute(*mut c_int, c_int, Handle);
        cuFuncSetAttribute(Handle, c_int, c_int);
        cuLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
            *const *const c_void, *const *const c_void
        );
        cuStreamCreate(*mut Handle, c_uint);
        cuStreamDestroy _v2(Handle);
        cuStreamQuery(Handle);
        cuStreamSynchronize(Handle);
        cuStreamWaitEvent(Handle, Handle, c_uint);
        cuStreamIsCapturing(Handle, *mut c_int);
        cuThreadExchangeStreamCaptureMode(*mut c_int);
        cuEventCreate(*mut Handle, c_uint);
        cuEventDestroy _v2(Handle);
        cuEventRecord(Handle, Handle);
        cuEventQuery(Handle);
        cuEventElapsedTime(*mut f32, Handle, Handle);
    }
}

functions! {
    /// What graphs need, which came with CUDA 11.4.
    GraphFunctions {
        cuGraphCreate(*mut Handle, c_uint);
        cuGraphDestroy(Handle);
        cuGraphAddKernelNode(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
        cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
        cuGraphExecDestroy(Handle);
        cuGraphLaunch(Handle, Handle);
    }
}

/// The driver, initialized. It has threads of its own, so it is never unloaded.
pub(crate) struct Cuda {
    pub(crate) functions: Functions,
    pub(crate) graphs: Option<GraphFunctions>,
}

impl Cuda {
    pub(crate) fn load() -> Result<&'static Self> {
        static LOADED: OnceLock<Cuda> = OnceLock::new();
        if let Some(cuda) = LOADED.get() {
            return Ok(cuda);
        }
        let missing = |cause: String| {
            let advice = maar_plugin_core::rlimit::advice(
                "Install NVIDIA's driver, for CUDA 11 or newer, and check it with `nvidia-smi`.",
            );
            Error::NoDevice(format!("no CUDA driver can be used: {cause}. {advice}"))
        };
        // SAFETY: the driver's initializers ask nothing of us.
        let library = unsafe { Library::load(LIBRARY.as_ref()) }.map_err(missing)?;
        let functions =
            Functions::find(library).map_err(|name| missing(format!("{LIBRARY} lacks {name}")))?;
        let cuda = Self { functions, graphs: GraphFunctions::find(library).ok() };
        // SAFETY: it takes no pointer.
        match unsafe { (cuda.functions.cuInit)(0) } {
            SUCCESS => Ok(LOADED.get_or_init(|| cuda)),
            status => Err(missing(format!("cuInit failed with {}", cuda.name(status)))),
        }
    }

    /// The driver's name for a status.
    pub(crate) fn name(&self, status: Status) -> String {
        let mut name = std::ptr::null();
        // SAFETY: the result is writable, and is left null or set to a static string.
        unsafe {
            (self.functions.cuGetErrorName)(status, &mut name);
            match name.is_null() {
                true => format!("CUDA error {status}"),
                false => CStr::from_ptr(name).to_string_lossy().into_owned(),
            }
        }
    }

    #[inline]
    pub(crate) fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.error(function, status)) }
    }

    #[cold]
    fn error(&self, function: &str, status: Status) -> Error {
        let text = format!("{function} failed with {}", self.name(status));
        match status {
            OUT_OF_MEMORY => Error::OutOfMemory(text),
            ILLEGAL_INSTRUCTION => {
                Error::DeviceLost(format!("{text}, as when an assertion fails in a kernel"))
            }
            // CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
            906 => Error::Busy(format!(
                "{text}: the default stream can't be used while a blocking stream is being captured. \
                 The work is kept, and runs with the first call after the capture."
            )),
            // The driver or the context is gone, or a fault has made the context unusable.
            4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 => Error::DeviceLost(text),
            _ => Error::Driver(text),
        }
    }
}
