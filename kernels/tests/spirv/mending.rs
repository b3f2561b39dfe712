//! Halide's invalid code comes out valid.

use maar_kernels::spirv::Module;

use crate::tools::{ACCESSES, assemble, plan, rewritten};

/// Rewrites a kernel that has the given body, in which `%wide` is a vector of 8 floats at `%slot`.
fn mended(body: &str) -> String {
    let code = assemble(&format!(
        r#"OpCapability Shader
        %glsl = OpExtInstImport "GLSL.std.450"
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main"
        OpExecutionMode %main LocalSize 1 1 1
        OpDecorate %Array ArrayStride 32
        OpDecorate %Buffer BufferBlock
        OpMemberDecorate %Buffer 0 Offset 0
        OpDecorate %buffer DescriptorSet 0
        OpDecorate %buffer Binding 0
        %void = OpTypeVoid
        %Function = OpTypeFunction %void
        %bool = OpTypeBool
        %float = OpTypeFloat 32
        %double = OpTypeFloat 64
        %bool8 = OpTypeVector %bool 8
        %float2 = OpTypeVector %float 2
        %float8 = OpTypeVector %float 8
        %uint = OpTypeInt 32 0
        %Array = OpTypeRuntimeArray %float8
        %Buffer = OpTypeStruct %Array
        %Buffer_ = OpTypePointer Uniform %Buffer
        %float8_ = OpTypePointer Uniform %float8
        %zero = OpConstant %uint 0
        %one = OpConstant %float 1
        %yes = OpConstantTrue %bool
        %no = OpConstantFalse %bool
        %buffer = OpVariable %Buffer_ Uniform
        %main = OpFunction %void None %Function
        %start = OpLabel
        %slot = OpAccessChain %float8_ %buffer %zero %zero
        %wide = OpLoad %float8 %slot
        {body}
        OpReturn
        OpFunctionEnd"#
    ));
    let module = Module::parse(&code).unwrap();
    let [_, text, _] = ACCESSES.map(|access| rewritten(&module, &plan(&[0], access)));
    text
}

#[test]
fn integer_instructions_on_bools_become_logical() {
    let text = mended(
        "%a = OpBitwiseXor %bool %yes %no
         %b = OpULessThan %bool %no %yes
         %c = OpExtInst %bool %glsl UMax %no %yes
         %d = OpNot %bool %a",
    );
    for expected in ["NotEqual %bool %true %false", "Not %bool %false", "Or %bool %false %true"] {
        assert!(text.contains(&format!("OpLogical{expected}")), "no {expected} in\n{text}");
    }
}

#[test]
fn missing_conversions_are_put_in() {
    let text = mended("%a = OpFAdd %double %one %one\n%b = OpSelect %float8 %yes %one %wide");
    assert_eq!(text.matches("OpFConvert %double").count(), 2);
    assert_eq!(text.matches("OpSelect %float ").count(), 8);
}

#[test]
fn wide_vectors_are_split_into_lanes() {
    let text = mended(
        "%root = OpExtInst %float8 %glsl Sqrt %wide
         %less = OpFOrdLessThan %bool8 %root %wide
         %any = OpAny %bool %less
         %pair = OpVectorShuffle %float2 %wide %root 1 15
         %all = OpCompositeConstruct %float8 %pair %pair %pair %one %one
         %least = OpSelect %float8 %less %root %all
         OpStore %slot %least",
    );
    assert_eq!((text.matches("Sqrt").count(), text.matches("OpLogicalOr").count()), (8, 7));
}
