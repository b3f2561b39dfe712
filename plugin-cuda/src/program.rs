//! PTX modules and their kernels.

use crate::context::{Context, call};
use crate::driver::Handle;
use crate::launches::Layout;
use maar_kernels::ptx::{self, Program};
use maar_plugin_core::{Bound, Description, Error, Needs, Result, Signature, ptx_arguments};
use std::ffi::{CStr, CString, c_int};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

// Values of `CUjit_option`.
const MAX_REGISTERS: c_int = 0;
const ERROR_LOG_BUFFER: c_int = 5;
const ERROR_LOG_BUFFER_SIZE_BYTES: c_int = 6;

// Values of `CUfunction_attribute`.
const MAX_THREADS_PER_BLOCK: c_int = 0;
const SHARED_SIZE_BYTES: c_int = 1;
const LOCAL_SIZE_BYTES: c_int = 3;
const NUM_REGS: c_int = 4;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;

/// The driver's log must fit an error's message.
const LOG_BYTES: usize = 1536;

pub(crate) struct Module {
    context: Arc<Context>,
    handle: Handle,
    code: Arc<Program>,
    max_registers: Option<u32>,
    has_vectors: bool,
    by_lanes: OnceLock<Arc<Module>>,
}

impl Module {
    pub(crate) fn load(
        context: &Arc<Context>,
        code: Arc<Program>,
        max_registers: Option<u32>,
    ) -> Result<Self> {
        const FUNCTION: &str = "cuModuleLoadDataEx";
        let text = CString::new(code.text()).unwrap_or_default();
        // The driver would take other leading bytes for a binary, and read past their end.
        if !text.to_bytes().first().is_some_and(|&b| b.is_ascii_whitespace() || b"./#".contains(&b))
        {
            let text = "malformed PTX: it doesn't begin with a comment or with .version";
            return Err(Error::InvalidProgram(text.into()));
        }
        let (current, mut handle, mut log) = (context.enter()?, 0, [0; LOG_BYTES + 1]);
        let options = [ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE_BYTES, MAX_REGISTERS];
        let mut values =
            [log.as_mut_ptr() as usize, LOG_BYTES, max_registers.unwrap_or(0) as usize];
        let count = options.len() as u32 - u32::from(max_registers.is_none());
        context.faults.call(FUNCTION)?;
        // SAFETY: each option has its value, and the log is as long as they say.
        let status = unsafe {
            let load = current.functions().cuModuleLoadDataEx;
            load(&mut handle, text.as_ptr(), count, options.as_ptr(), values.as_mut_ptr())
        };
        match current.check(FUNCTION, status) {
            Err(Error::Driver(failure)) => {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                let text = format!("the driver refused the PTX: {failure}\n{log}");
                Err(Error::InvalidProgram(text.trim_end().into()))
            }
            outcome => outcome.map(|()| Self {
                context: Arc::clone(context),
                handle,
                max_registers,
                has_vectors: ptx::has_vectors(code.text()),
                code,
                by_lanes: OnceLock::new(),
            }),
        }
    }

    /// The same code, for buffers at any address.
    fn by_lanes(&self) -> Result<&Arc<Self>> {
        if let Some(module) = self.by_lanes.get() {
            return Ok(module);
        }
        let code = Program::new(&ptx::split_vectors(self.code.text()));
        let module = Self::load(&self.context, Arc::new(code), self.max_registers)?;
        Ok(self.by_lanes.get_or_init(|| Arc::new(module)))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // The application's graphs go on launching its kernels after a swap.
        if self.context.was_captured.load(Relaxed) && self.context.was_lent.load(Relaxed) {
            return;
        }
        // SAFETY: its kernels hold it, and are dropped when the device has finished with them.
        self.context.destroy("cuModuleUnload", |f| unsafe { (f.cuModuleUnload)(self.handle) });
    }
}

pub(crate) struct Kernel {
    module: Arc<Module>,
    pub(crate) function: Handle,
    /// Unlike the function's handle, it is never used again.
    pub(crate) serial: u64,
    pub(crate) layout: Layout,
    most_threads: u32,
    pub(crate) needs: Needs,
    /// How much dynamic shared memory the driver allows it now.
    dynamic_shared_bytes: AtomicU32,
    by_lanes: OnceLock<Arc<Kernel>>,
}

impl Kernel {
    /// The entry of a signature, whose parameters must be the entry's.
    pub(crate) fn matching(module: &Arc<Module>, signature: &Signature) -> Result<Self> {
        let name = &signature.name;
        let invalid = |problem: &str| Error::InvalidProgram(format!("kernel {name:?} {problem}"));
        let entry = module.code.entry(name, &ptx_arguments(&signature.parameters))?;
        let layout = Layout::new(&signature.parameters, &entry.parameters);
        let layout =
            layout.ok_or_else(|| invalid("takes more arguments than any driver allows"))?;
        Ok(Self { layout, ..Self::new(module, name)? })
    }

    pub(crate) fn new(module: &Arc<Module>, name: &str) -> Result<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (current, mut function) = (module.context.enter()?, 0);
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the result is writable, and the module is alive.
        unsafe {
            call!(current, cuModuleGetFunction(&mut function, module.handle, name.as_ptr()))
        }?;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { call!(current, cuFuncGetAttribute(&mut value, attribute, function)) }?;
            Result::Ok(value as u32)
        };
        Ok(Self {
            module: Arc::clone(module),
            function,
            serial: SERIALS.fetch_add(1, Relaxed),
            layout: Layout::default(),
            most_threads: get(MAX_THREADS_PER_BLOCK)?,
            needs: Needs {
                shared_bytes: get(SHARED_SIZE_BYTES)?,
                registers: get(NUM_REGS)?,
                spill_bytes: get(LOCAL_SIZE_BYTES)?,
            },
            dynamic_shared_bytes: AtomicU32::new(get(MAX_DYNAMIC_SHARED_SIZE_BYTES)?),
            by_lanes: OnceLock::new(),
        })
    }

    /// Whether these buffers need [`Self::by_lanes`]. Every memory starts at a whole vector.
    #[inline]
    pub(crate) fn would_fault(&self, bindings: &[Bound]) -> bool {
        self.module.has_vectors
            && bindings.iter().any(|bound| bound.origin % ptx::VECTOR_BYTES != 0)
    }

    /// The same kernel, for buffers at any address.
    pub(crate) fn by_lanes(&self, signature: &Signature) -> Result<Arc<Self>> {
        let kernel = Self::matching(self.module.by_lanes()?, signature)?;
        Ok(Arc::clone(self.by_lanes.get_or_init(|| Arc::new(kernel))))
    }

    /// Checks a launch that fits the device against what this kernel allows.
    #[inline]
    pub(crate) fn admit(
        &self,
        name: &str,
        workgroup: [u32; 3],
        shared_bytes: u32,
        device: &Description,
    ) -> Result<()> {
        let threads: u32 = workgroup.iter().product();
        if threads > self.most_threads {
            return Err(Error::LimitExceeded(format!(
                "kernel {name:?} needs a workgroup of {threads} threads; with its {} registers a \
                 thread, {:?} allows {}. Use a smaller tile, or allow fewer registers.",
                self.needs.registers, device.name, self.most_threads
            )));
        }
        if shared_bytes > self.dynamic_shared_bytes.load(Relaxed) {
            self.allow_shared(name, shared_bytes, device)?;
        }
        self.by_lanes.get().map_or(Ok(()), |twin| twin.admit(name, workgroup, shared_bytes, device))
    }

    /// A kernel gets more than 48 KiB of shared memory only by asking.
    #[cold]
    fn allow_shared(&self, name: &str, bytes: u32, device: &Description) -> Result<()> {
        let limit = device.limits.shared_bytes as u32;
        let most = limit.saturating_sub(self.needs.shared_bytes);
        if bytes > most {
            return Err(Error::LimitExceeded(format!(
                "kernel {name:?} needs {} bytes of shared memory; {:?} allows {limit}. Use a \
                 smaller tile.",
                bytes + self.needs.shared_bytes,
                device.name
            )));
        }
        let (current, attribute) = (self.module.context.enter()?, MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the function is alive.
        unsafe { call!(current, cuFuncSetAttribute(self.function, attribute, most as c_int)) }?;
        self.dynamic_shared_bytes.store(most, Relaxed);
        Ok(())
    }
}
