//! Edits the WGSL of TVM's WebGPU generator so that it takes its arguments as a Vulkan kernel does.

use std::collections::HashSet;

/// WebGPU spreads a large grid's x over z. Vulkan kernels get each axis as it is.
const SPREAD_X: &str = "(blockIdx.z * gridDim.x + blockIdx.x)";
/// The generator refuses a real z axis, so `maar._tvm_build` shows it this name.
const HIDDEN_Z: &str = "blockIdx.w";

pub(super) fn for_vulkan(source: &str, scalars: usize, uniform: bool) -> String {
    let mut out = String::from("enable wgpu_int16;\n");
    let mut in_struct = false;
    for line in source.lines() {
        let of_scalars = in_struct || line.starts_with("struct ");
        let is_member = in_struct && line != "}";
        in_struct = of_scalars && line != "}";
        let variable = line.split_once("var<uniform>");
        if only_spreads_grid(line) || (scalars == 0 && (of_scalars || variable.is_some())) {
            continue;
        }
        match variable {
            Some((_binding, rest)) if !uniform => out += &format!("var<immediate>{rest}"),
            _ if is_member => out += &format!("  @size(8){line}"),
            _ => out += &line.replace(SPREAD_X, "(blockIdx.x)").replace(HIDDEN_Z, "blockIdx.z"),
        }
        out.push('\n');
    }
    with_safe_names(&out)
}

fn only_spreads_grid(line: &str) -> bool {
    line.ends_with(" packGridDimX: u32")
        || line.ends_with(".packGridDimX) { return; }")
        || line.contains("@builtin(num_workgroups)")
}

/// Prefixes the name of each variable. TVM takes them from the user's program, and WGSL reserves
/// everyday words such as `filter` and `target`, and lets a variable hide the function `max`.
fn with_safe_names(source: &str) -> String {
    let tokens = tokens(source);
    let next = |i: usize| tokens[i + 1..].iter().copied().find(|token| !token.trim().is_empty());
    let declared: HashSet<&str> =
        (0..tokens.len()).filter(|&i| next(i) == Some(":")).map(|i| tokens[i]).collect();
    let mut out = String::new();
    for (i, &token) in tokens.iter().enumerate() {
        // The same word may also be a component, an attribute, a type or a function.
        let is_other = match (&tokens[..i], tokens.get(i + 1).copied()) {
            ([.., owner, "."], _) => *owner != "podArgs",
            ([.., "@"] | [.., ":", " "], _) | (_, Some("(")) => true,
            ([.., generic, "<"], _) => is_word(generic),
            (_, Some("<")) => tokens.get(i + 2) != Some(&"<"),
            _ => false,
        };
        if is_word(token) && declared.contains(token) && !is_other {
            out += "v_";
        }
        out += token;
    }
    out
}

fn is_word(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

/// Words, and each other character alone.
fn tokens(mut source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let word = source.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(source.len());
        let (token, rest) = source.split_at(word.max(first.len_utf8()));
        tokens.push(token);
        source = rest;
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_renamed_but_not_functions_or_components() {
        assert_eq!(
            with_safe_names("let max : i32 = 1i; let x : i32 = max(max, id.x) + podArgs.x;"),
            "let v_max : i32 = 1i; let v_x : i32 = max(v_max, id.x) + podArgs.v_x;"
        );
    }

    #[test]
    fn variables_are_renamed_but_not_attributes_or_types() {
        let source = "@compute var #compute : array<i32, 1>; let #array : i32 = 1i; \
                      let #i32 : i32 = i32(#array<<#i32) + (#array < #i32);";
        assert_eq!(with_safe_names(&source.replace('#', "")), source.replace('#', "v_"));
    }
}
