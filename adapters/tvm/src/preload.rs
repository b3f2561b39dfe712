//! Under `maar run`, loads the shim into a program that links TVM's runtime. Python loads that
//! later, and `maar._tvm` serves it.

use maar_host::abi::settings;
use maar_os::library::{self, Address, Library};
use std::ffi::CStr;
use std::io::Write;

/// `tvm::runtime::DeviceAPI::Get`.
const OF_TVM: &CStr = c"_ZN3tvm7runtime9DeviceAPI3GetE8DLDeviceb";

maar_os::at_load!(at_load);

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

fn symbol(name: &CStr) -> Option<Address> {
    Library::GLOBAL.symbol(name)
}

fn load_shim() -> Result<(), String> {
    const ADVICE: &str = "docs/tvm.md says how to compile the shim and link it";
    let mut version = [0u32; 3];
    if let Some(address) = symbol(c"TVMFFIGetVersion") {
        // SAFETY: the type is that of tvm/ffi/c_api.h.
        let get: extern "C" fn(&mut [u32; 3]) = unsafe { library::function(address) };
        get(&mut version);
    }
    // As `shipped_build_fits` in `maar._tvm_shim`.
    let [0, 1, 13..=16] = version else {
        return Err(format!("the shipped shim doesn't fit TVM-FFI {version:?}; {ADVICE}"));
    };
    let path = library::own_path().unwrap_or_default().with_file_name("libmaar_tvm.so");
    // SAFETY: the library's constructor registers it with TVM, which has started.
    unsafe { Library::load(&path) }.map(drop).map_err(|cause| format!("{cause}; {ADVICE}"))
}
