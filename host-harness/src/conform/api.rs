//! The vtable as safe calls that add nothing: no check of the host's stands before the plugin.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};

use maar_host::abi::*;

use super::kernels::Source;
use super::outcome::{Outcome, Stop};

/// Calls an entry of a table, with an error after the arguments. It needs an `unsafe` block.
macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),*)) => {
        $crate::conform::api::invoke(
            stringify!($entry),
            $table.$entry.map(|entry| move |error| entry($($argument,)* error)),
        )
    };
}

/// Makes a call, and holds it to the rules for errors.
pub(super) fn invoke(
    name: &'static str,
    entry: Option<impl FnOnce(*mut MaarError) -> MaarStatus>,
) -> Outcome {
    const UNTOUCHED: [u8; MAAR_ERROR_CAPACITY] = [b'?'; MAAR_ERROR_CAPACITY];
    let entry = entry.ok_or_else(|| Stop::Unsupported(format!("there is no {name}")))?;
    let mut error = UNTOUCHED;
    let status = entry(error.as_mut_ptr().cast());
    if status == MAAR_OK {
        check!(error == UNTOUCHED, "{name} succeeded, and wrote to its error");
        return Ok(());
    }
    let message = CStr::from_bytes_until_nul(&error).ok().and_then(|text| text.to_str().ok());
    let message = message.unwrap_or_default();
    check!(!message.is_empty(), "{name} gave status {status} without a terminated UTF-8 message");
    Err(Stop::Status(name, status, message.into()))
}

/// Gives what a call wrote to its output.
pub(super) fn output<T: Default>(call: impl FnOnce(*mut T) -> Outcome) -> Outcome<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

fn handle(call: impl FnOnce(*mut u64) -> Outcome) -> Outcome<u64> {
    let handle = output(call)?;
    check!(handle != 0, "a call succeeded, and gave the handle 0");
    Ok(handle)
}

/// # Safety
/// `text` is null or a string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller passes null, which `text` refuses, or a string.
    unsafe { read::text(text, "") }.unwrap_or_default().to_owned()
}

pub(super) type Properties = BTreeMap<String, String>;
pub(super) type Counters = BTreeMap<String, u64>;
pub(super) type Settings<'a> = &'a [(&'a CStr, &'a CStr)];

unsafe extern "C" fn add_property(all: *mut c_void, key: *const c_char, value: *const c_char) {
    // SAFETY: the context is the map that the call was given, and the ABI promises strings.
    unsafe { (*all.cast::<Properties>()).insert(string(key), string(value)) };
}

unsafe extern "C" fn add_counter(all: *mut c_void, name: *const c_char, value: u64) {
    // SAFETY: as in `add_property`.
    unsafe { (*all.cast::<Counters>()).insert(string(name), value) };
}

pub(super) fn raw_settings(settings: Settings) -> Vec<MaarSetting> {
    settings
        .iter()
        .map(|(key, value)| MaarSetting { key: key.as_ptr(), value: value.as_ptr() })
        .collect()
}

/// The plugin, and which of its devices is under test.
#[derive(Clone, Copy)]
pub(super) struct Module {
    pub table: &'static MaarPlugin,
    pub index: u32,
}

// SAFETY: the table is immutable, and any thread may call its entries.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn take_use(self) -> Outcome {
        // SAFETY: the description may be null.
        unsafe { call!(self.table, use_module(std::ptr::null())) }
    }

    pub(super) fn release_use(self) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.table, release_module()) }
    }

    pub(super) fn uses(self) -> u64 {
        // SAFETY: it takes no pointer.
        self.table.module_uses.map_or(0, |count| unsafe { count() })
    }

    /// # Safety
    /// `T` is the table of the extension of that name.
    pub(super) unsafe fn extension<T: read::Versioned>(self, name: &CStr) -> Outcome<T> {
        // SAFETY: the name is a string.
        let table = self.table.get_extension.map(|get| unsafe { get(name.as_ptr()) });
        let table = table.filter(|table| !table.is_null());
        let table = table.ok_or_else(|| Stop::Unsupported(format!("there is no {name:?}")))?;
        // SAFETY: the caller names the type that this extension's table has.
        unsafe { read::versioned(table.cast(), "the extension") }.map_err(|bad| Stop::Failed(bad.0))
    }

    pub(super) fn device_count(self) -> Outcome<u32> {
        // SAFETY: the output is writable.
        output(|count| unsafe { call!(self.table, device_count(count)) })
    }

    pub(super) fn describe(self, index: u32) -> Outcome<Properties> {
        // SAFETY: the visitor takes that context.
        output(|all: *mut Properties| unsafe {
            call!(self.table, describe_device(index, Some(add_property), all.cast()))
        })
    }

    pub(super) fn device_desc(self, settings: &[MaarSetting]) -> MaarDeviceDesc {
        let (settings, setting_count) = (settings.as_ptr(), settings.len());
        MaarDeviceDesc {
            size: size_of::<MaarDeviceDesc>(),
            settings,
            setting_count,
            index: self.index,
        }
    }

    pub(super) fn open(self, settings: Settings) -> Outcome<Device> {
        let settings = raw_settings(settings);
        let desc = self.device_desc(&settings);
        // SAFETY: the settings outlive the call, and the output is writable.
        let handle = handle(|device| unsafe { call!(self.table, open_device(&desc, device)) })?;
        Ok(Device { module: self, handle })
    }

    /// Runs `work` on a new device, which is then closed with all that it holds.
    pub(super) fn with_device(
        self,
        settings: Settings,
        work: impl FnOnce(Device) -> Outcome,
    ) -> Outcome {
        self.open(settings)?.close_after(work)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Device {
    pub module: Module,
    pub handle: MaarDevice,
}

/// A launch's arguments, which are (buffer, origin) pairs and the rest as in `MaarLaunch`.
#[derive(Clone, Default)]
pub(super) struct Launch {
    pub kernel: MaarKernel,
    pub bindings: Vec<(MaarBuffer, u64)>,
    pub scalars: Vec<u8>,
    pub constants: Vec<u32>,
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub shared_bytes: u32,
}

fn assert_within(span: std::ops::Range<i64>, region: &Region, host: &[u8]) {
    let inside = span.start >= 0 && span.end <= host.len() as i64;
    assert!(region.is_empty() || inside, "a case's region leaves its host memory");
}

impl Device {
    pub(super) fn table(self) -> &'static MaarPlugin {
        self.module.table
    }

    pub(super) fn close(self) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.table(), close_device(self.handle)) }
    }

    pub(super) fn close_after(self, work: impl FnOnce(Device) -> Outcome) -> Outcome {
        match work(self) {
            outcome @ (Ok(()) | Err(Stop::Unsupported(_))) => self.close().and(outcome),
            failure => failure,
        }
    }

    pub(super) fn properties(self) -> Outcome<Properties> {
        // SAFETY: the visitor takes that context.
        output(|all: *mut Properties| unsafe {
            call!(self.table(), properties(self.handle, Some(add_property), all.cast()))
        })
    }

    pub(super) fn counters(self) -> Outcome<Counters> {
        // SAFETY: the visitor takes that context.
        output(|all: *mut Counters| unsafe {
            call!(self.table(), counters(self.handle, Some(add_counter), all.cast()))
        })
    }

    pub(super) fn allocate(self, bytes: u64, flags: u32) -> Outcome<MaarBuffer> {
        // SAFETY: the output is writable.
        handle(|buffer| unsafe { call!(self.table(), allocate(self.handle, bytes, flags, buffer)) })
    }

    pub(super) fn view(self, parent: MaarBuffer, offset: u64, bytes: u64) -> Outcome<MaarBuffer> {
        // SAFETY: the output is writable.
        handle(|view| unsafe {
            call!(self.table(), view(self.handle, parent, offset, bytes, view))
        })
    }

    pub(super) fn free(self, buffer: MaarBuffer) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.table(), free(self.handle, buffer)) }
    }

    pub(super) fn write(self, source: &[u8], target: MaarBuffer, region: &Region) -> Outcome {
        assert_within(region.source_span(), region, source);
        let (source, region) = (source.as_ptr().cast(), region.as_raw());
        // SAFETY: the region lies within the source.
        unsafe { call!(self.table(), write(self.handle, source, target, &region)) }
    }

    pub(super) fn read(self, source: MaarBuffer, target: &mut [u8], region: &Region) -> Outcome {
        assert_within(region.target_span(), region, target);
        let (target, region) = (target.as_mut_ptr().cast(), region.as_raw());
        // SAFETY: the region lies within the target.
        unsafe { call!(self.table(), read(self.handle, source, target, &region)) }
    }

    pub(super) fn copy(self, source: MaarBuffer, target: MaarBuffer, region: &Region) -> Outcome {
        // SAFETY: the region's dimensions outlive the call.
        unsafe { call!(self.table(), copy(self.handle, source, target, &region.as_raw())) }
    }

    pub(super) fn fill(self, buffer: MaarBuffer, offset: u64, bytes: u64, value: u8) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.table(), fill(self.handle, buffer, offset, bytes, value)) }
    }

    pub(super) fn trim(self) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.table(), trim(self.handle)) }
    }

    pub(super) fn create_program(self, format: u32, code: &[u8]) -> Outcome<MaarProgram> {
        let size = size_of::<MaarProgramDesc>();
        let desc = MaarProgramDesc { size, code: code.as_ptr(), code_bytes: code.len(), format };
        // SAFETY: the code outlives the call, and the output is writable.
        handle(|program| unsafe {
            call!(self.table(), create_program(self.handle, &desc, program))
        })
    }

    pub(super) fn destroy_program(self, program: MaarProgram) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.table(), destroy_program(self.handle, program)) }
    }

    pub(super) fn create_kernel(
        self,
        program: MaarProgram,
        name: &CStr,
        parameters: &[MaarParameter],
    ) -> Outcome<MaarKernel> {
        let desc = MaarKernelDesc {
            size: size_of::<MaarKernelDesc>(),
            program,
            name: name.as_ptr(),
            parameters: parameters.as_ptr(),
            parameter_count: parameters.len(),
        };
        // SAFETY: the name and parameters outlive the call, and the output is writable.
        handle(|kernel| unsafe { call!(self.table(), create_kernel(self.handle, &desc, kernel)) })
    }

    /// A new program, and a launch of its kernel as one workgroup, still without arguments.
    pub(super) fn load(self, source: &Source, format: u32) -> Outcome<(MaarProgram, Launch)> {
        let program = self.create_program(format, source.code(format))?;
        let kernel = self.create_kernel(program, source.name, &source.parameters(format))?;
        let workgroup = source.workgroup;
        Ok((program, Launch { kernel, grid: [1; 3], workgroup, ..Launch::default() }))
    }

    /// Afterwards it scribbles over the scalars, which the plugin must have captured.
    pub(super) fn run(self, launch: &Launch) -> Outcome {
        let bindings =
            launch.bindings.iter().map(|&(buffer, origin)| MaarBinding { buffer, origin });
        let bindings: Vec<_> = bindings.collect();
        let mut misaligned = [&[0], &launch.scalars[..]].concat();
        let raw = MaarLaunch {
            size: size_of::<MaarLaunch>(),
            kernel: launch.kernel,
            bindings: bindings.as_ptr(),
            binding_count: bindings.len(),
            scalars: misaligned[1..].as_ptr(),
            scalar_bytes: launch.scalars.len(),
            constants: launch.constants.as_ptr(),
            constant_count: launch.constants.len(),
            grid: launch.grid,
            workgroup: launch.workgroup,
            shared_bytes: launch.shared_bytes,
        };
        // SAFETY: the arrays outlive the call.
        let outcome = unsafe { call!(self.table(), run(self.handle, &raw)) };
        std::hint::black_box(&mut misaligned).fill(0);
        outcome
    }

    pub(super) fn flush(self) -> Outcome<MaarTicket> {
        // SAFETY: the output is writable.
        output(|ticket| unsafe { call!(self.table(), flush(self.handle, ticket)) })
    }

    pub(super) fn wait(self, ticket: MaarTicket, timeout_ns: u64) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.table(), wait(self.handle, ticket, timeout_ns)) }
    }
}
