//! Parsing and rewriting SPIR-V. The conformance suite runs rewritten kernels.

mod kernels;
mod malformed;
mod mending;
mod ordinary;
mod private_arrays;
mod tools;

use kernels::{ASSEMBLY, COMPOSITES, SCALARS};
use maar_kernels::spirv::{Access, Module, Plan, Shape};
use tools::{ACCESSES, assemble, glsl, glsl_for, plan, rewritten};

fn parse(code: Vec<u8>) -> Module {
    Module::parse(&code).unwrap()
}

/// Each buffer's binding, whether it is written, and its two alignments.
fn buffers(module: &Module) -> Vec<(u32, bool, u32, u32)> {
    let buffers = module.interface("main").unwrap().buffers;
    buffers.iter().map(|b| (b.binding, b.writes, b.alignment, b.vector_alignment)).collect()
}

#[test]
fn every_plan_gives_valid_code() {
    let codes = [
        glsl(SCALARS),
        glsl_for("vulkan1.0", COMPOSITES),
        glsl_for("vulkan1.3", COMPOSITES),
        assemble(ASSEMBLY),
    ];
    for module in codes.map(parse) {
        for access in ACCESSES {
            for arguments_in_memory in [false, true] {
                let plan = Plan { arguments_in_memory, ..plan(&[2, 9, 1, 0], access) };
                let text = rewritten(&module, &plan);
                assert_eq!(text.contains("DescriptorSet"), access != Access::Addresses);
                for gone in [" Uniform", "SpecId", "LocalSizeId", "BuiltIn WorkgroupSize", "other"]
                {
                    assert!(!text.contains(gone), "{gone} is left in\n{text}");
                }
            }
        }
    }
}

#[test]
fn interface_lists_what_the_kernel_really_uses() {
    let module = parse(glsl(SCALARS));
    assert_eq!(buffers(&module), [(1, false, 1, 1), (2, true, 2, 2)]);
    let interface = module.interface("main").unwrap();
    assert_eq!((interface.scalar_bytes, interface.takes_addresses), (50, true));
    let features = ["int8", "int16", "int64", "float16", "float64", "storage8", "storage16"];
    assert_eq!(interface.features, features);

    let module = parse(glsl(COMPOSITES));
    assert_eq!(buffers(&module), [(0, true, 8, 16), (1, true, 4, 4), (2, false, 4, 16)]);
}

#[test]
fn features_are_those_of_one_entry_point() {
    let module = parse(assemble(ASSEMBLY));
    assert_eq!(module.interface("main").unwrap().features, ["int8", "storage8"]);
    assert_eq!(module.interface("other").unwrap().features, ["float64"]);
    let error = module.interface("missing").unwrap_err().to_string();
    assert!(error.contains(r#"["main", "other"]"#), "{error}");
}

#[test]
fn constants_decide_the_shape() {
    let module = parse(glsl(COMPOSITES));
    let interface = module.interface("main").unwrap();
    assert_eq!(interface.shape(&[]), Ok(Shape { workgroup: [1, 2, 1], shared_bytes: 17 * 16 + 4 }));
    let constants = [(1, 48), (7, 100), (8, 1)];
    let shape = Shape { workgroup: [48, 2, 1], shared_bytes: 201 * 16 + 4 };
    assert_eq!(interface.shape(&constants), Ok(shape));
    let plan = Plan { constants: &constants, ..plan(&[0, 1, 2], Access::Descriptors) };
    let text = rewritten(&module, &plan);
    for baked in ["LocalSize 48 2 1", "%N = OpConstant %int 100", "%TWICE = OpConstantTrue"] {
        assert!(text.contains(baked), "no {baked} in\n{text}");
    }
    assert!(interface.shape(&[(1, 0)]).unwrap_err().to_string().contains("empty workgroup"));
    let negative = interface.shape(&[(7, -3i32 as u32)]).unwrap_err();
    assert!(negative.to_string().contains("array of -5 elements"));
}

#[test]
fn vectors_claim_only_the_alignment_that_is_promised() {
    let module = parse(glsl(
        "layout(binding = 0) buffer A { vec4 a[]; }; layout(binding = 1) buffer B { vec4 b[]; };
         void main() { b[gl_WorkGroupID.x] = a[gl_WorkGroupID.x]; }",
    ));
    for (aligned, claim) in [(false, "Aligned 4"), (true, "Aligned 16")] {
        let text = rewritten(&module, &Plan { aligned, ..plan(&[0, 1], Access::Addresses) });
        assert_eq!((text.matches("Aligned").count(), text.matches(claim).count()), (2, 2));
        assert_eq!(text.matches("NonWritable").count(), 1);
    }
}

#[test]
fn array_length_needs_descriptors() {
    let module = parse(glsl(
        "layout(binding = 0) buffer A { uint n; vec2 a[]; }; void main() { n = a.length(); }",
    ));
    let error = module.rewrite("main", &plan(&[0], Access::Addresses)).unwrap_err();
    assert!(error.to_string().contains("OpArrayLength"), "{error}");
    assert!(!module.interface("main").unwrap().takes_addresses);
    assert!(rewritten(&module, &plan(&[0], Access::OffsetDescriptors)).contains("OpUDiv"));
}

#[test]
fn a_pointer_that_escapes_counts_as_a_write_and_pins_the_origin() {
    let copy = ASSEMBLY.replace("OpStore %element %minus_one", "OpCopyMemory %element %slot");
    let module = parse(assemble(&copy));
    let buffer = module.interface("main").unwrap().buffers[0];
    assert!(buffer.writes && !buffer.any_origin);
    assert!(module.rewrite("main", &plan(&[1], Access::Addresses)).is_err());
    assert!(rewritten(&module, &plan(&[1], Access::OffsetDescriptors)).contains("OpCopyMemory"));
}

#[test]
fn subgroups_and_the_vulkan_memory_model_survive() {
    let module = parse(glsl(
        "#extension GL_KHR_shader_subgroup_arithmetic : enable
         #extension GL_KHR_memory_scope_semantics : enable
         #pragma use_vulkan_memory_model
         layout(binding = 0) coherent buffer A { float a[]; };
         void main() { a[gl_SubgroupInvocationID] = subgroupAdd(a[0]); }",
    ));
    let features = module.interface("main").unwrap().features;
    assert_eq!(features, ["vulkan_memory_model", "subgroup_basic", "subgroup_arithmetic"]);
    for access in ACCESSES {
        assert!(rewritten(&module, &plan(&[0], access)).contains("MakePointerAvailable"));
    }
}

#[test]
fn what_a_kernel_cannot_take_is_named() {
    let cases = [
        (
            "layout(binding = 0, r32f) uniform image2D i;",
            "imageStore(i, ivec2(0), vec4(0))",
            "image",
        ),
        ("layout(binding = 0) buffer A { int a; } all[2];", "all[1].a = 1", "array of descriptors"),
        ("#extension GL_ARB_shader_clock : enable", "clock2x32ARB()", "not supported"),
        ("layout(binding = 4) buffer A { int a; };", "a = 1", "binding 4"),
        ("", "float big[1 << 20]; big[0] = 1.0", "local variable"),
    ];
    for (declarations, statement, cause) in cases {
        let module = parse(glsl(&format!("{declarations}\nvoid main() {{ {statement}; }}")));
        let error = module.rewrite("main", &plan(&[0], Access::Descriptors)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
