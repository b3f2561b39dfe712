//! What ordinary compilers emit: several blocks and sets, addresses, and WGSL.

use maar_kernels::reflection::Reflection;
use maar_kernels::spirv::{Access, Module, Passing, Plan, SET_STRIDE, address_binding};
use maar_kernels::{ErrorKind, wgsl};

use crate::parse;
use crate::tools::{ACCESSES, glsl, glsl_for, plan, rewritten, validated};

const BLOCKS: &str = "
    layout(set = 1, binding = 0) uniform Camera { mat2 turn; float steps[2]; } camera;
    layout(push_constant) uniform Pushed { int count; vec2 shift; };
    layout(binding = 3) uniform Unused { uint spare; };
    layout(binding = 1) buffer Out { vec2 points[]; };
    layout(binding = 0) buffer Mixed { int whole; float part; } idle;
    layout(constant_id = 4) const float SCALE = 1.0;
    layout(local_size_x = 8, local_size_y_id = 5) in;
    void main() { points[count] = camera.turn * shift * camera.steps[count] * SCALE; }";

const REFERENCES: &str = "#extension GL_EXT_buffer_reference2 : require\n";

fn listed(reflection: Reflection) -> Vec<String> {
    let line = |each: &maar_kernels::reflection::Parameter| {
        let number = each.number.map_or("-".into(), |number| number.to_string());
        format!("{:?} {} {} {} {number}", each.kind, each.name, each.location, each.bytes)
    };
    reflection.parameters.iter().map(line).collect()
}

#[test]
fn a_lone_kernel_takes_all_that_is_declared() {
    let module = parse(glsl(BLOCKS));
    let reflection = module.reflect("main", &[]).unwrap();
    assert_eq!(reflection.workgroup, Some([8, 1, 1]));
    let expected = [
        "Buffer idle 0 0 -",
        "Buffer points 1 0 float32",
        "Scalar count 0 4 int32",
        "Scalar shift 8 8 float32",
        "Scalar spare 80 4 uint32",
        "Scalar turn 16 24 -",
        "Scalar steps 48 20 -",
        "Constant SCALE 4 0 float32",
        "Constant constant5 5 0 uint32",
    ];
    assert_eq!(listed(reflection), expected);
    assert_eq!(
        listed(module.reflect("main", &["camera"]).unwrap())[2],
        "Uniform camera 65536 0 float32"
    );
    let error = module.reflect("main", &["count"]).unwrap_err().to_string();
    assert!(error.contains("no uniform block or 64-bit integer named \"count\""), "{error}");
}

#[test]
fn a_uniform_is_valid_as_scalars_and_as_a_buffer() {
    let module = parse(glsl(BLOCKS));
    for uniforms in [vec![], vec![SET_STRIDE]] {
        let bytes = if uniforms.is_empty() { 68 } else { 16 };
        let interface =
            module.interface_with("main", &Passing { uniforms, addresses: vec![] }).unwrap();
        assert_eq!(interface.scalar_bytes, bytes);
        for access in ACCESSES {
            let text = validated(&interface, &plan(&[SET_STRIDE, 1], access));
            assert!(!text.contains("DescriptorSet 1") && !text.contains(" Uniform"), "{text}");
        }
    }
}

#[test]
fn addresses_are_pointers_or_integers() {
    let module = parse(glsl(&format!(
        "{REFERENCES} layout(buffer_reference, scalar) buffer Bytes {{ uint8_t bytes[]; }};
         layout(buffer_reference) buffer Row {{ vec4 row; }};
         layout(push_constant) uniform Pushed {{ Row rows; uint64_t raw; }};
         void clear(Row at) {{ at.row = vec4(Bytes(raw).bytes[3]); }}
         void main() {{ Row next = rows + 1; clear(next); }}"
    )));
    let expected = ["Address rows 0 0 float32", "Address raw 8 0 -"];
    assert_eq!(listed(module.reflect("main", &["raw"]).unwrap()), expected);
    let taking = |addresses: &[u32]| {
        module.interface_with("main", &Passing { uniforms: vec![], addresses: addresses.into() })
    };
    let (interface, bindings) = (taking(&[0, 8]).unwrap(), [0, 8].map(address_binding));
    assert_eq!(interface.features, ["int8", "int64", "storage8", "buffer_addresses"]);
    assert!(interface.buffers.iter().all(|buffer| buffer.writes && buffer.alignment == 16));
    for arguments_in_memory in [false, true] {
        validated(&interface, &Plan { arguments_in_memory, ..plan(&bindings, Access::Addresses) });
    }
    let error = taking(&[8]).unwrap().rewrite(&plan(&bindings, Access::Addresses)).unwrap_err();
    assert!(error.to_string().contains("address at offset 0"), "{error}");
    assert!(taking(&[]).is_err() && taking(&[4]).is_err());
}

#[test]
fn float_atomics_and_shared_blocks_name_their_features() {
    let module = parse(glsl_for(
        "vulkan1.2",
        "#extension GL_EXT_shader_atomic_float : require
         #extension GL_EXT_shared_memory_block : require
         layout(binding = 0) buffer A { double a[]; };
         shared Floats { float floats[100]; };
         shared Words { layout(offset = 1000) uint word; };
         void main() { atomicAdd(a[word], atomicAdd(floats[1], 2.0)); }",
    ));
    let interface = module.interface("main").unwrap();
    let features = ["float64", "shared_layout", "float32_shared_atomics", "float64_atomics"];
    assert_eq!(interface.features, features);
    assert_eq!(interface.shape(&[]).unwrap().shared_bytes, 1004);
    for access in ACCESSES {
        assert_eq!(rewritten(&module, &plan(&[0], access)).matches("OpAtomicFAddEXT").count(), 2);
    }
}

#[test]
fn valid_code_that_cannot_run_is_unsupported_and_not_malformed() {
    let words = "layout(buffer_reference) buffer Words { uint words[]; };";
    let cases = [
        ("layout(binding = 0, r32f) uniform image2D i;", "imageStore(i, ivec2(0), vec4(0))"),
        ("layout(binding = 0) buffer A { int a; } all[2];", "all[1].a = 1"),
        ("#extension GL_ARB_shader_clock : enable", "clock2x32ARB()"),
        ("#extension GL_AMD_shader_trinary_minmax : enable\nshared int a;", "a = max3(a, 1, 2)"),
        (
            &format!("{REFERENCES}{words} layout(binding = 0) buffer A {{ Words a; }};"),
            "a.words[0] = 1",
        ),
        (
            &format!(
                "{REFERENCES} layout(buffer_reference) buffer Node;
                 layout(buffer_reference) buffer Node {{ Node next; int value; }};
                 layout(push_constant) uniform A {{ Node a; }};"
            ),
            "a.next.value = 1",
        ),
    ];
    for (declarations, statement) in cases {
        let code = glsl(&format!("{declarations}\nvoid main() {{ {statement}; }}"));
        let error = Module::parse(&code).and_then(|module| module.interface("main")).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unsupported, "{error}");
        assert!(!error.to_string().contains("malformed"), "{error}");
    }
}

#[test]
fn wgsl_kernels_take_what_each_uses() {
    let module = wgsl::parse(
        b"enable f16;
          struct Inner { low: f32, high: vec3f }
          struct Options { count: u32, range: Inner }
          override width = 32u;
          @group(0) @binding(0) var<storage, read_write> halves: array<f16>;
          @group(0) @binding(1) var<storage, read_write> total: atomic<i32>;
          @group(1) @binding(0) var<uniform> options: Options;
          @compute @workgroup_size(width) fn main() {
              halves[options.count] = f16(subgroupAdd(options.range.high.y));
          }
          @compute @workgroup_size(1) fn count() { atomicAdd(&total, 1); }
          @fragment fn paint() {}\0",
    )
    .unwrap();
    assert_eq!(Vec::from_iter(module.entry_names()), ["main", "count"]);
    assert_eq!(listed(module.reflect("count", &[]).unwrap()), ["Buffer total 1 0 int32"]);
    let reflection = module.reflect("main", &[]).unwrap();
    assert_eq!(reflection.workgroup, Some([32, 1, 1]));
    let expected = [
        "Buffer halves 0 0 float16",
        "Scalar count 0 4 uint32",
        "Scalar range.low 16 4 float32",
        "Scalar range.high 32 12 float32",
    ];
    assert_eq!(listed(reflection), expected);
    rewritten(&module, &plan(&[0], Access::OffsetDescriptors));
}

#[test]
fn faults_in_wgsl_are_located_and_long_chains_do_not_overflow_the_stack() {
    let kernel = |body: &str| {
        let start = "var<workgroup> a: f32;\n@compute @workgroup_size(1) fn main()";
        wgsl::parse(format!("{start} {{ {body} }}").as_bytes())
    };
    let error = kernel("a = b;").unwrap_err();
    assert_eq!(error.kind, ErrorKind::Invalid);
    assert!(error.to_string().contains("wgsl:2:45"), "{error}");
    assert!(kernel(&format!("a = a{};", " + a".repeat(1500))).is_ok());
    assert!(kernel(&format!("a = {}a{};", "(".repeat(1500), ")".repeat(1500))).is_err());
    drop(kernel(&format!("if a < 0 {{}}{}", " else if a < 1 { a = 1; }".repeat(1500))));
}
