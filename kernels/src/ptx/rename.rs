//! Gives a register of its own to each value that doesn't leave its block.
//!
//! People and tinygrad reuse registers, and tracing would mix up what they hold.

use rustc_hash::FxHashMap;

use super::ir::Register;
use super::link::Graph;

pub(super) fn rename(Graph { blocks, registers, .. }: &mut Graph) {
    // Whether a block reads the register before it sets it, and the last block that set it.
    let mut crosses = vec![false; registers.count()];
    let mut setter = vec![usize::MAX; registers.count()];
    let mut settings = vec![0u32; registers.count()];
    for (index, block) in blocks.iter().enumerate() {
        for each in &block.code {
            each.registers_read().for_each(|r| crosses[r.index()] |= setter[r.index()] != index);
            for result in &each.results {
                setter[result.index()] = index;
                settings[result.index()] += 1;
            }
        }
        if let Some((condition, _)) = block.branch {
            crosses[condition.predicate.index()] |= setter[condition.predicate.index()] != index;
        }
    }
    for block in blocks {
        let mut left = FxHashMap::<Register, u32>::default();
        block
            .code
            .iter()
            .flat_map(|each| &each.results)
            .for_each(|&r| *left.entry(r).or_default() += 1);
        let mut names = FxHashMap::default();
        for each in &mut block.code {
            each.map_inputs(|register| names.get(&register).copied().unwrap_or(register));
            for result in each.results.iter_mut().filter(|result| settings[result.index()] > 1) {
                let left = left.entry(*result).and_modify(|count| *count -= 1).or_default();
                let leaves = crosses[result.index()] && *left == 0;
                let name = if leaves { *result } else { registers.add(registers.bits(*result)) };
                names.insert(std::mem::replace(result, name), name);
            }
        }
        if let Some((condition, _)) = &mut block.branch {
            condition.predicate =
                names.get(&condition.predicate).copied().unwrap_or(condition.predicate);
        }
    }
}
