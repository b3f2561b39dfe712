//! The functions that read a program's code.

use super::device::{find, no_visitor};
use super::{c_string, entry};
use crate::Program;
use crate::abi::*;
use std::ffi::{CString, c_char, c_void};

/// A kernel as its code declares it. Fields may be added at its end.
#[repr(C)]
pub struct MaarKernelInfo {
    /// `sizeof` this struct.
    pub size: usize,
    /// What `maar_create_kernel` takes. For PTX they are in the entry's order; otherwise buffers come
    /// first, by location, then scalars, then constants.
    pub parameters: *const MaarParameter,
    pub parameter_count: usize,
    /// Each parameter's name.
    pub names: *const *const c_char,
    /// The type of each parameter's numbers, such as "float32", or "" unless they have one. In a
    /// scalar they then lie side by side.
    pub elements: *const *const c_char,
    /// Zeros, unless the code and its constants' defaults decide it.
    pub workgroup: [u32; 3],
}

/// Receives a description, which is valid until it returns.
pub type MaarKernelVisitor =
    Option<unsafe extern "C" fn(context: *mut c_void, info: *const MaarKernelInfo)>;

/// Receives a name, which is valid until it returns.
pub type MaarNameVisitor = Option<unsafe extern "C" fn(context: *mut c_void, name: *const c_char)>;

/// Lists the names of a program's entry points.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_list_kernels(
    device: MaarDevice,
    program: MaarProgram,
    visit: MaarNameVisitor,
    context: *mut c_void,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let visit = visit.ok_or_else(no_visitor)?;
            for name in find(device)?.kernel_names(Program(program))? {
                visit(context, c_string(name).as_ptr());
            }
            Ok(())
        })
    }
}

/// Reads an entry point's parameters from its code.
///
/// `buffers` names, with commas, the uniform blocks and 64-bit integers that are to take buffers. If
/// it is null, those are the ones that PTX uses as addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_describe_kernel(
    device: MaarDevice,
    program: MaarProgram,
    name: *const c_char,
    buffers: *const c_char,
    visit: MaarKernelVisitor,
    context: *mut c_void,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let (visit, name) =
                (visit.ok_or_else(no_visitor)?, read::text(name, "the kernel's name")?);
            let buffers = (!buffers.is_null())
                .then(|| read::text(buffers, "the buffers' names"))
                .transpose()?;
            let buffers = buffers.map(|list| Vec::from_iter(list.split_terminator(',')));
            let info = find(device)?.describe_kernel(Program(program), name, buffers.as_deref())?;

            let all = || info.parameters.iter();
            let parameters = Vec::from_iter(all().map(|each| each.parameter));
            let names = Vec::from_iter(all().map(|each| c_string(&*each.name)));
            let elements =
                Vec::from_iter(all().map(|each| c_string(each.element.as_deref().unwrap_or(""))));
            let pointers =
                |texts: &[CString]| Vec::from_iter(texts.iter().map(|text| text.as_ptr()));
            let pointers = (pointers(&names), pointers(&elements));
            let info = MaarKernelInfo {
                size: size_of::<MaarKernelInfo>(),
                parameters: parameters.as_ptr(),
                parameter_count: parameters.len(),
                names: pointers.0.as_ptr(),
                elements: pointers.1.as_ptr(),
                workgroup: info.workgroup.unwrap_or_default(),
            };
            visit(context, &info);
            Ok(())
        })
    }
}

/// Makes a kernel with the parameters that its code declares. Its constants keep their defaults, so
/// a launch gives none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_find_kernel(
    device: MaarDevice,
    program: MaarProgram,
    name: *const c_char,
    kernel: *mut MaarKernel,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let kernel = read::output(kernel, "the place for the kernel")?;
            let name = read::text(name, "the kernel's name")?;
            kernel.write(find(device)?.find_kernel(Program(program), name)?.0);
            Ok(())
        })
    }
}
