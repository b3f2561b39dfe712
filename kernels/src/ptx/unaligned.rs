//! Rewrites PTX for buffers that don't start at a whole vector.
//!
//! Compilers take every buffer for aligned, and load vectors at once. On a crop that isn't, the
//! kernel faults, which ends the context for the whole process.

/// A buffer whose address is a multiple of this needs no rewriting.
pub const VECTOR_BYTES: u64 = 16;

/// Whether `split_vectors` would change anything.
pub fn has_vectors(text: &str) -> bool {
    text.lines().any(|line| Access::parse(line).is_some())
}

/// Has each vector load or store that fills a line go by lanes of at most 4 bytes.
pub fn split_vectors(text: &str) -> String {
    let split = |line: &str| Access::parse(line).map_or_else(|| line.into(), |a| a.by_lanes());
    text.lines().map(|line| split(line) + "\n").collect()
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
        let line = line.trim_start();
        let (guard, rest) = match line.starts_with('@') {
            true => line.split_once(char::is_whitespace)?,
            false => ("", line),
        };
        let (name, operands) = rest.trim_start().split_once(char::is_whitespace)?;
        let (name, lane_type) = name.rsplit_once('.')?;
        let operation = name.strip_suffix(".v2").or(name.strip_suffix(".v4"))?;
        let space = operation.strip_prefix("ld").or(operation.strip_prefix("st"))?;
        let (operands, after) = operands.split_once(';')?;
        let alone = after.trim().is_empty() || after.trim_start().starts_with("//");
        if !alone || !["", ".global", ".global.nc"].contains(&space) {
            return None;
        }
        let between = |open, close| Some(operands.split_once(open)?.1.split_once(close)?.0);
        let address = between('[', ']')?;
        let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
        Some(Self {
            guard,
            operation,
            lane_type,
            lane_bytes: i64::from(lane_type.get(1..)?.parse::<u8>().ok()? / 8),
            lanes: between('{', '}')?,
            base,
            offset: offset.trim().parse::<i32>().ok()?.into(),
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
    fn all_else_is_left_alone() {
        let text = "ld.shared.v4.f32 {%a, %b, %c, %d}, [%r];\nld.global.b64 %a, [%r];\n\
                    // ld.global.v2.b32 {%a, %b}, [%r];\nld.param.v2.b32 {%a, %b}, [p];\n";
        assert!(!has_vectors(text));
        assert_eq!(split_vectors(text), text);
    }
}
