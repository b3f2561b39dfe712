//! Translations of PTX kernels, kept on disk between runs.

#![forbid(unsafe_code)]

use crate::disk_cache::{DiskCache, bytes_of};
use maar_kernels::Features;
use maar_kernels::ptx::{Kernel, Plan, Translation};
use maar_plugin_core::{Result, Signature, build_id};

/// Gives the translation, and whether it had to be made. `text` is the hash of the kernel's program.
pub(crate) fn find_or_make(
    cache: &DiskCache,
    (text, signature, kernel): (&blake3::Hash, &Signature, &Kernel),
    features: &Features,
    plan: &Plan,
) -> Result<(Translation, bool)> {
    // Another build may translate differently, so one with no id keeps nothing.
    let Signature { name, parameters, .. } = signature;
    let key =
        build_id().map(|id| format!("{id} {text} {name} {parameters:?} {features:?} {plan:?}"));
    let file = key.and_then(|key| cache.file_for(key.as_bytes()));
    if let Some(kept) = file.as_ref().and_then(|file| decode(&cache.load(file)?)) {
        return Ok((kept, false));
    }
    let made = kernel.translate(features, plan)?;
    file.inspect(|file| cache.store(file, &encode(&made)));
    Ok((made, true))
}

fn encode(translation: &Translation) -> Vec<u8> {
    let Translation { ref words, shared_bytes, own_shared_bytes, reports, uses_subgroups } =
        *translation;
    bytes_of(
        &[&[shared_bytes, own_shared_bytes, reports.into(), uses_subgroups.into()], &words[..]]
            .concat(),
    )
}

fn decode(bytes: &[u8]) -> Option<Translation> {
    let all = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
    let (&[shared_bytes, own_shared_bytes, reports, uses_subgroups], words) =
        all.split_first_chunk()?;
    Some(Translation {
        words: words.to_vec(),
        shared_bytes,
        own_shared_bytes,
        reports: reports != 0,
        uses_subgroups: uses_subgroups != 0,
    })
}
