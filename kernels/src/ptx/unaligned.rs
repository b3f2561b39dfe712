//! Rewrites PTX for buffers that don't start at a whole vector.
//!
//! Compilers take every buffer for aligned, and load vectors at once. On a crop that isn't, the
//! kernel faults, which ends the context for the whole process.

/// A buffer whose address is a multiple of this needs no rewriting.
pub const VECTOR_BYTES: u64 = 16;

/// Whether `split_vectors` would change anything.
pub fn has_vectors(text: &str) -> bool {
    text.lines().any(|line| Access::parse(line).is_some() || AsyncCopy::parse(line).is_some())
}

/// Has each vector load or store that fills a line go by lanes of at most 4 bytes, and each
/// asynchronous copy by bytes.
pub fn split_vectors(text: &str) -> String {
    let split = |line| {
        Access::parse(line)
            .map(|a| a.by_lanes())
            .or_else(|| Some(AsyncCopy::parse(line)?.by_bytes()))
    };
    text.lines().map(|line| split(line).unwrap_or_else(|| line.into()) + "\n").collect()
}

/// The guard, the name and the operands of an instruction that has its line to itself.
fn instruction(line: &str) -> Option<[&str; 3]> {
    let line = line.trim_start();
    let (guard, rest) = match line.starts_with('@') {
        true => line.split_once(char::is_whitespace)?,
        false => ("", line),
    };
    let (name, operands) = rest.trim_start().split_once(char::is_whitespace)?;
    let (operands, after) = operands.split_once(';')?;
    (after.trim().is_empty() || after.trim_start().starts_with("//"))
        .then_some([guard, name, operands])
}

/// The base and the offset of the first address in brackets.
fn address(operands: &str) -> Option<(&str, i64)> {
    let address = operands.split_once('[')?.1.split_once(']')?.0;
    let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
    Some((base, offset.trim().parse::<i32>().ok()?.into()))
}

/// Such as `cp.async.ca.shared.global [%to], [%from+16], 16;`.
struct AsyncCopy<'a> {
    guard: &'a str,
    target: (&'a str, i64),
    source: (&'a str, i64),
    bytes: u8,
}

impl<'a> AsyncCopy<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [guard, name, operands] = instruction(line)?;
        ["cp.async.ca.", "cp.async.cg."].iter().find(|start| name.starts_with(**start))?;
        let (target, rest) = operands.split_once(',')?;
        let (source, bytes) = rest.split_once(',')?;
        let (target, source) = (address(target)?, address(source)?);
        Some(Self { guard, target, source, bytes: bytes.trim().parse().ok()? })
    }

    /// It has no type that would tell how a crop is aligned. To be done early is no fault in it.
    fn by_bytes(&self) -> String {
        let Self { guard, target: (target, to), source: (source, from), bytes } = *self;
        let step = |at| {
            let (from, to) = (from + at, to + at);
            format!(
                "{guard} ld.global.u8 maar_byte, [{source}+{from}]; \
                 {guard} st.shared.u8 [{target}+{to}], maar_byte; "
            )
        };
        format!("{{ .reg .b16 maar_byte; {}}}", String::from_iter((0..i64::from(bytes)).map(step)))
    }
}

/// Such as `@%p ld.global.nc.v2.b64 {%a, %b}, [%base+16];`.
struct Access<'a> {
    guard: &'a str,
    /// Up to the count of lanes.
    operation: &'a str,
    lane_type: &'a str,
    lane_bytes: i64,
    lanes: &'a str,
    base: &'a str,
    offset: i64,
}

impl<'a> Access<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [guard, name, operands] = instruction(line)?;
        let (name, lane_type) = name.rsplit_once('.')?;
        let operation = name.strip_suffix(".v2").or(name.strip_suffix(".v4"))?;
        let space = operation.strip_prefix("ld").or(operation.strip_prefix("st"))?;
        if !["", ".global", ".global.nc"].contains(&space) {
            return None;
        }
        let (base, offset) = address(operands)?;
        Some(Self {
            guard,
            operation,
            lane_type,
            lane_bytes: i64::from(lane_type.get(1..)?.parse::<u8>().ok()? / 8),
            lanes: operands.split_once('{')?.1.split_once('}')?.0,
            base,
            offset,
        })
    }

    fn by_lanes(&self) -> String {
        let Self { guard, operation, lane_type, base, .. } = *self;
        let loads = operation.starts_with("ld");
        let access = |ty: &str, value: &str, offset: i64| match loads {
            true => format!("{operation}.{ty} {value}, [maar_base+{offset}]"),
            false => format!("{operation}.{ty} [maar_base+{offset}], {value}"),
        };
        // A lane may be the register that holds the address.
        let mut steps = vec![format!("mov.u64 maar_base, {base}")];
        for (index, lane) in (0..).zip(self.lanes.split(',').map(str::trim)) {
            let offset = self.offset + index * self.lane_bytes;
            let halves =
                || [access("b32", "maar_low", offset), access("b32", "maar_high", offset + 4)];
            match (self.lane_bytes, loads) {
                _ if lane == "_" => {}
                (8, true) => {
                    steps.extend(halves());
                    steps.push(format!("mov.b64 {lane}, {{maar_low, maar_high}}"));
                }
                (8, false) => {
                    steps.push(format!("mov.{lane_type} maar_lane, {lane}"));
                    steps.push("mov.b64 {maar_low, maar_high}, maar_lane".into());
                    steps.extend(halves());
                }
                _ => steps.push(access(lane_type, lane, offset)),
            }
        }
        let steps: String = steps.iter().map(|step| format!("{guard} {step}; ")).collect();
        format!("{{ .reg .b64 maar_base, maar_lane; .reg .b32 maar_low, maar_high; {steps}}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(line: &str) -> Vec<String> {
        let text = split_vectors(line);
        let steps = text.split(';').skip(2).map(|step| step.trim().replace("maar_", ""));
        steps.filter(|step| step != "}").collect()
    }

    #[test]
    fn a_vector_goes_by_lanes() {
        let expected = [
            "mov.u64 base, %rd6",
            "ld.global.nc.f32 %a, [base+-16]",
            "ld.global.nc.f32 %b, [base+-12]",
            "ld.global.nc.f32 %d, [base+-4]",
        ];
        assert_eq!(steps("\tld.global.nc.v4.f32 \t{%a, %b, _, %d}, [%rd6+-16];"), expected);
    }

    #[test]
    fn wide_lanes_go_by_halves_under_the_same_guard() {
        let steps = steps("@!%p1 st.global.v2.u64 [%rd7], {%a, 0}; // why");
        assert_eq!(steps.len(), 9);
        assert_eq!(steps[5], "@!%p1 mov.u64 lane, 0");
        assert_eq!(steps[8], "@!%p1 st.global.b32 [base+12], high");
    }

    #[test]
    fn an_asynchronous_copy_goes_by_bytes() {
        let line = "\t@%p cp.async.ca.shared.global [%rd1+8], [%rd2], 4;";
        let text = split_vectors(line);
        assert!(has_vectors(line) && text.matches("@%p ld.global.u8").count() == 4);
        assert!(text.ends_with("[%rd2+3]; @%p st.shared.u8 [%rd1+11], maar_byte; }\n"), "{text}");
    }

    #[test]
    fn all_else_is_left_alone() {
        let text = "ld.shared.v4.f32 {%a, %b, %c, %d}, [%r];\nld.global.b64 %a, [%r];\n\
                    // ld.global.v2.b32 {%a, %b}, [%r];\nld.param.v2.b32 {%a, %b}, [p];\n";
        assert!(!has_vectors(text));
        assert_eq!(split_vectors(text), text);
    }
}
