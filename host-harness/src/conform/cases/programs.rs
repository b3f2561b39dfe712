//! Loading programs and making kernels.

use maar_host::abi::*;

use super::to_bytes;
use crate::conform::api::Device;
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, refused};

cases!(Device:
    a_format_that_the_device_lacks_is_unsupported,
    malformed_code_is_an_invalid_program,
    code_is_captured_from_any_alignment,
    a_kernel_must_fit_its_code,
    kernels_go_with_their_program,
);

fn a_format_that_the_device_lacks_is_unsupported(device: Device) -> Outcome {
    let listed = device.list("formats")?;
    let all = [("spirv", MAAR_FORMAT_SPIRV), ("ptx", MAAR_FORMAT_PTX), ("", 0x7fff_0000)];
    for (_, format) in all.into_iter().filter(|each| !listed.iter().any(|name| name == each.0)) {
        let created = device.create_program(format, AXPY.code(format));
        refused(created, MAAR_UNSUPPORTED, &format!("a program of format {format}"))?;
    }
    Ok(())
}

fn malformed_code_is_an_invalid_program(device: Device) -> Outcome {
    device.each_format(|format| {
        let code = AXPY.code(format);
        let mut malformed = vec![("empty code", &[][..]), ("noise", &[0xff; 64])];
        if format == MAAR_FORMAT_SPIRV {
            let cuts = [12, code.len() / 8 * 4, code.len() - 4, code.len() - 1];
            malformed.extend(cuts.map(|bytes| ("truncated SPIR-V", &code[..bytes])));
        }
        for (what, code) in malformed {
            refused(device.create_program(format, code), MAAR_INVALID_PROGRAM, what)?;
        }
        device.load(&AXPY, format).map(drop)
    })
}

fn code_is_captured_from_any_alignment(device: Device) -> Outcome {
    device.each_format(|format| {
        let terminator: &[u8] = if format == MAAR_FORMAT_PTX { &[0] } else { &[] };
        let mut shifted = [&[0], AXPY.code(format), terminator].concat();
        let program = device.create_program(format, &shifted[1..])?;
        std::hint::black_box(&mut shifted).fill(0);
        let mut launch = device.load(&AXPY, format)?.1;
        launch.kernel = device.create_kernel(program, AXPY.name, &AXPY.parameters(format))?;
        let buffer = device.upload(&to_bytes(&[5]))?;
        device.run(&launch.axpy([(buffer, 0); 3], 1, 2, 1))?;
        device.computed(buffer, &to_bytes(&[15]), "the result")
    })
}

fn a_kernel_must_fit_its_code(device: Device) -> Outcome {
    device.each_format(|format| {
        let program = device.create_program(format, AXPY.code(format))?;
        let all = AXPY.parameters(format);
        let create = |parameters: &[_]| device.create_kernel(program, AXPY.name, parameters);
        let unknown = [&all[..], &[MaarParameter { kind: 99, location: 0, bytes: 0 }]].concat();
        refused(create(&unknown), MAAR_INVALID_ARGUMENT, "a parameter of an unknown kind")?;
        // Only a driver reads PTX.
        if format == MAAR_FORMAT_SPIRV || device.runs_kernels()? {
            let missing = device.create_kernel(program, c"missing", &all);
            refused(missing, MAAR_INVALID_PROGRAM, "a name that the program lacks")?;
        }
        if format == MAAR_FORMAT_SPIRV {
            refused(create(&all[1..]), MAAR_INVALID_PROGRAM, "too few buffers")?;
            refused(create(&all[..4]), MAAR_INVALID_PROGRAM, "too few scalars")?;
        }
        create(&all).map(drop)
    })
}

fn kernels_go_with_their_program(device: Device) -> Outcome {
    device.each_format(|format| {
        let buffer = device.upload(&to_bytes(&[5]))?;
        let (program, launch) = device.load(&AXPY, format)?;
        let launch = launch.axpy([(buffer, 0); 3], 1, 2, 1);
        device.run(&launch)?;
        device.destroy_program(program)?;
        device.computed(buffer, &to_bytes(&[15]), "a launch whose program was then destroyed")?;

        let (live, other) = device.load(&AXPY, format)?;
        refused(device.run(&launch), MAAR_INVALID_HANDLE, "a destroyed program's kernel")?;
        refused(device.free(live), MAAR_INVALID_HANDLE, "freeing a program as a buffer")?;
        for handle in [program, 0, buffer, other.kernel] {
            let what = format!("the program handle {handle:#x}");
            let created = device.create_kernel(handle, AXPY.name, &AXPY.parameters(format));
            refused(created, MAAR_INVALID_HANDLE, &what)?;
            refused(device.destroy_program(handle), MAAR_INVALID_HANDLE, &what)?;
        }
        Ok(())
    })
}
