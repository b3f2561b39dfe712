//! Kernels that several tests use.

/// Scalars of every width, a vector and an array, beside narrow buffers.
pub(crate) const SCALARS: &str = "
    layout(local_size_x = 32) in;
    layout(binding = 0, scalar) uniform Scalars {
        double d; int64_t l; float f; int i; float16_t h; int16_t s; uint8_t b; int8_t c;
        vec3 v; uint16_t table[3];
    };
    layout(binding = 1) buffer A { uint8_t a[]; };
    layout(binding = 2) buffer B { float16_t o[]; };
    layout(binding = 3) buffer Unused { float unused[]; };
    void main() {
        int x = int(gl_GlobalInvocationID.x);
        vec3 w = v * f;
        o[x] = h + float16_t(d * double(l) + w.y + a[x + i] + a[x + -1] + s + b + c + table[x % 3]);
    }";

/// Structs, matrices, vectors, atomics, calls, loops and specialized shared memory.
pub(crate) const COMPOSITES: &str = "
    layout(local_size_x_id = 1, local_size_y = 2) in;
    layout(constant_id = 7) const int N = 8;
    layout(constant_id = 8) const bool TWICE = false;
    struct Item { vec4 position; double weight; mat2 turn; uint tags[2]; };
    layout(push_constant) uniform Scalars { uint count; float gains[2]; };
    layout(binding = 0) buffer Items { uint version; layout(row_major) mat2x3 m; Item items[]; };
    layout(binding = 1) coherent buffer Total { uint total; };
    layout(binding = 2) buffer Vectors { vec4 vectors[]; };
    shared vec3 tile[N * 2 + 1];
    shared uint flag;
    vec4 fetch(uint at) { return vectors[at + 1u]; }
    void main() {
        uint x = gl_LocalInvocationID.x;
        tile[x] = m[x & 1u] + fetch(x).xyz;
        flag = 1u;
        barrier();
        for (uint k = 0u; k < count; k++) {
            Item item = items[k];
            if (TWICE || k > flag) item.position *= gains[k & 1u];
            item.position.xyz += tile[gl_WorkGroupSize.x - x] + m * item.turn[0];
            items[k + count] = item;
            switch (k) { case 1: atomicAdd(total, item.tags[1]); break; default: continue; }
        }
    }";

/// In Halide's manner: old-style buffers, `LocalSizeId`, signed indices, a variable in mid-function,
/// a narrow constant without its sign, and two entry points.
pub(crate) const ASSEMBLY: &str = r#"
    OpCapability Shader
    OpCapability Int8
    OpCapability Float64
    OpCapability UniformAndStorageBuffer8BitAccess
    OpExtension "SPV_KHR_8bit_storage"
    OpMemoryModel Logical GLSL450
    OpEntryPoint GLCompute %main "main" %thread
    OpEntryPoint GLCompute %other "other"
    OpExecutionModeId %main LocalSizeId %width %one %one
    OpExecutionMode %other LocalSize 1 1 1
    OpDecorate %thread BuiltIn LocalInvocationId
    OpDecorate %width SpecId 2
    OpDecorate %length SpecId 1
    OpDecorate %Scalars Block
    OpMemberDecorate %Scalars 0 Offset 0
    OpMemberDecorate %Scalars 1 Offset 1
    OpDecorate %scalars DescriptorSet 0
    OpDecorate %scalars Binding 0
    OpDecorate %Bytes ArrayStride 1
    OpDecorate %Buffer BufferBlock
    OpMemberDecorate %Buffer 0 Offset 0
    OpDecorate %buffer DescriptorSet 0
    OpDecorate %buffer Binding 1
    %void = OpTypeVoid
    %Function = OpTypeFunction %void
    %bool = OpTypeBool
    %uint = OpTypeInt 32 0
    %int = OpTypeInt 32 1
    %char = OpTypeInt 8 1
    %double = OpTypeFloat 64
    %uint3 = OpTypeVector %uint 3
    %zero = OpConstant %uint 0
    %one = OpConstant %uint 1
    %minus_one = OpConstant %char !255
    %width = OpSpecConstant %uint 1
    %length = OpSpecConstant %uint 1
    %Scalars = OpTypeStruct %char %int
    %Bytes = OpTypeRuntimeArray %char
    %Buffer = OpTypeStruct %Bytes
    %Tile = OpTypeArray %char %length
    %Thread_ = OpTypePointer Input %uint3
    %Scalars_ = OpTypePointer Uniform %Scalars
    %Buffer_ = OpTypePointer Uniform %Buffer
    %Tile_ = OpTypePointer Workgroup %Tile
    %char_ = OpTypePointer Uniform %char
    %int_ = OpTypePointer Uniform %int
    %shared_ = OpTypePointer Workgroup %char
    %local_ = OpTypePointer Function %char
    %thread = OpVariable %Thread_ Input
    %scalars = OpVariable %Scalars_ Uniform
    %buffer = OpVariable %Buffer_ Uniform
    %tile = OpVariable %Tile_ Workgroup
    %main = OpFunction %void None %Function
    %start = OpLabel
    %id = OpLoad %uint3 %thread
    %x = OpCompositeExtract %uint %id 0
    %stride_ = OpInBoundsAccessChain %int_ %scalars %one
    %stride = OpLoad %int %stride_
    %first = OpIEqual %bool %x %zero
    OpSelectionMerge %end None
    OpBranchConditional %first %then %end
    %then = OpLabel
    %local = OpVariable %local_ Function
    %index = OpIMul %int %x %stride
    %slot = OpInBoundsAccessChain %shared_ %tile %x
    OpStore %slot %minus_one
    %element = OpInBoundsAccessChain %char_ %buffer %zero %index
    OpStore %element %minus_one
    OpBranch %end
    %end = OpLabel
    OpReturn
    OpFunctionEnd
    %other = OpFunction %void None %Function
    %only = OpLabel
    %wide = OpConvertUToF %double %one
    OpReturn
    OpFunctionEnd
"#;
