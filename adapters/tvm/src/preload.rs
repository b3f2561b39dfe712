//! Under `maar run`, loads the shim into a program that links TVM's runtime. Python loads that
//! later, and `maar._tvm` serves it.

use maar_host::abi::settings;
use std::ffi::{CStr, CString, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// `tvm::runtime::DeviceAPI::Get`.
const OF_TVM: &CStr = c"_ZN3tvm7runtime9DeviceAPI3GetE8DLDeviceb";

/// A preloaded library starts after those that the program links.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    _ = maar_host::catch(|| {
        if symbol(OF_TVM).is_none() || symbol(c"maar_tvm_register").is_some() {
            return Ok(());
        }
        let asked = settings::read("tvm", settings::flag).map_err(|bad| bad.to_string());
        if let Err(cause) = asked.and_then(|on| if on == Some(true) { load_shim() } else { Ok(()) })
        {
            _ = writeln!(std::io::stderr(), "maar: this program's TVM is not served: {cause}");
        }
        Ok(())
    });
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is terminated.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|at| !at.is_null())
}

fn load_shim() -> Result<(), String> {
    const ADVICE: &str = "docs/tvm.md says how to compile the shim and link it";
    let mut version = [0u32; 3];
    if let Some(address) = symbol(c"TVMFFIGetVersion") {
        // SAFETY: the type is that of tvm/ffi/c_api.h.
        let get: extern "C" fn(&mut [u32; 3]) = unsafe { std::mem::transmute(address) };
        get(&mut version);
    }
    // As `shipped_build_fits` in `maar._tvm_shim`.
    let [0, 1, 13..=16] = version else {
        return Err(format!("the shipped shim doesn't fit TVM-FFI {version:?}; {ADVICE}"));
    };
    // SAFETY: zeros are a valid `Dl_info`, and for this function the loader fills in a path.
    let own = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(at_load as *const c_void, &mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))
    };
    let own = Path::new(std::ffi::OsStr::from_bytes(own.unwrap_or_default().to_bytes()));
    let path = CString::new(own.with_file_name("libmaar_tvm.so").as_os_str().as_bytes());
    // SAFETY: the library's constructor registers it with TVM, which has started. The loader's
    // message is valid until its next call on this thread.
    unsafe {
        if libc::dlopen(path.unwrap_or_default().as_ptr(), libc::RTLD_NOW).is_null() {
            return Err(format!("{}; {ADVICE}", CStr::from_ptr(libc::dlerror()).to_string_lossy()));
        }
    }
    Ok(())
}
