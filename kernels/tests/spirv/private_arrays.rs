//! A thread's share of an array becomes variables, and only where that is safe.

use maar_kernels::spirv::{Access, Module};

use crate::tools::{assemble, plan, rewritten};

/// Rewrites a kernel in whose second block `%array`, `%thread` and `%changing` are at hand.
fn with_body(body: &str) -> String {
    let code = assemble(&format!(
        r#"OpCapability Shader
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main" %position
        OpExecutionMode %main LocalSize 8 1 1
        OpDecorate %position BuiltIn LocalInvocationIndex
        %void = OpTypeVoid
        %Function = OpTypeFunction %void
        %uint = OpTypeInt 32 0
        %one = OpConstant %uint 1
        %two = OpConstant %uint 2
        %four = OpConstant %uint 4
        %length = OpConstant %uint 64
        %Array = OpTypeArray %uint %length
        %Array_ = OpTypePointer Function %Array
        %uint_ = OpTypePointer Function %uint
        %Input_ = OpTypePointer Input %uint
        %position = OpVariable %Input_ Input
        %main = OpFunction %void None %Function
        %start = OpLabel
        %array = OpVariable %Array_ Function
        %thread = OpLoad %uint %position
        %base = OpIMul %uint %thread %four
        %first = OpAccessChain %uint_ %array %base
        OpStore %first %one
        OpBranch %next
        %next = OpLabel
        %changing = OpLoad %uint %first
        {body}
        OpReturn
        OpFunctionEnd"#
    ));
    rewritten(&Module::parse(&code).unwrap(), &plan(&[], Access::Descriptors))
}

fn storing_at(index: &str) -> String {
    with_body(&format!("{index}\n%at = OpAccessChain %uint_ %array %index\nOpStore %at %two"))
}

#[test]
fn each_element_gets_one_variable_however_its_index_is_written() {
    let variables = |text: String| {
        assert!(!text.contains("OpTypeArray"), "{text}");
        text.matches("OpVariable %_ptr_Function_uint").count()
    };
    assert_eq!(variables(storing_at("%index = OpShiftLeftLogical %uint %thread %two")), 1);
    assert_eq!(variables(storing_at("%index = OpIAdd %uint %one %base")), 2);
    let same = "%a = OpIAdd %uint %thread %one
                %b = OpIMul %uint %four %a
                %index = OpISub %uint %b %four";
    assert_eq!(variables(storing_at(same)), 1);
}

#[test]
fn an_array_stays_if_two_indices_might_meet_or_it_is_used_whole() {
    let indices = [
        "%index = OpIMul %uint %thread %two",
        "%index = OpIAdd %uint %base %changing",
        "%index = OpIMul %uint %thread %thread",
        "%index = OpCopyObject %uint %four",
    ];
    for text in
        indices.map(storing_at).into_iter().chain([with_body("%all = OpLoad %Array %array")])
    {
        assert!(text.contains("OpTypeArray"), "{text}");
    }
}
