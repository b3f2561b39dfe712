//! Compiled pipelines and translated kernels, kept between runs, one file each.
//!
//! A file's name is a hash of the driver and the code, and it begins with a hash of its name and
//! its data. Files appear by renaming, so processes need no lock. Any failure is only a miss.

#![forbid(unsafe_code)]

use maar_plugin_core::rlimit;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

const MOST_BYTES: u64 = 64 << 20;
/// A file takes at least this much of a disk.
const DISK_BLOCK: u64 = 4096;
/// Begins the name of a file that is being written, or whose writer crashed.
const DRAFT: &str = ".maar-draft-";

pub(crate) struct DiskCache {
    folder: Option<PathBuf>,
    driver: blake3::Hasher,
    most_bytes: u64,
    /// What may still be stored before the folder is measured again.
    allowance: AtomicU64,
}

/// The folder named by the setting `cache_dir`, or else Maar's in the user's cache folder.
pub(crate) fn folder(setting: Option<PathBuf>) -> Option<PathBuf> {
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let user = || absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    Some(setting.or_else(|| Some(user()?.join("maar")))?.join("pipelines"))
}

impl DiskCache {
    /// `driver` tells drivers and devices apart. With no folder, nothing is kept.
    pub(crate) fn new(folder: Option<PathBuf>, driver: &[u8]) -> Self {
        let driver = blake3::Hasher::new().update(driver).clone();
        Self { folder, driver, most_bytes: MOST_BYTES, allowance: AtomicU64::new(0) }
    }

    pub(crate) fn file_for(&self, code: &[u8]) -> Option<PathBuf> {
        let folder = self.folder.as_ref()?;
        Some(folder.join(&self.driver.clone().update(code).finalize().to_hex()[..32]))
    }

    pub(crate) fn load(&self, file: &Path) -> Option<Vec<u8>> {
        fs::metadata(file).ok().filter(|m| m.is_file() && m.len() <= self.most_bytes)?;
        let contents = fs::read(file).ok()?;
        let (sum, data) = contents.split_first_chunk()?;
        // The time of change orders eviction.
        _ = fs::File::open(file).and_then(|file| file.set_modified(SystemTime::now()));
        (checksum(file, data) == *sum).then(|| data.to_vec())
    }

    pub(crate) fn store(&self, file: &Path, data: &[u8]) {
        if let Err(error) = rlimit::without_size_signal(|| self.try_store(file, data)) {
            tracing::debug!("can't keep {}: {error}", file.display());
        }
    }

    fn try_store(&self, file: &Path, data: &[u8]) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        maar_os::files::create_private_folder(folder)?;
        let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT, folder)?;
        draft.write_all(&[&checksum(file, data), data].concat())?;
        draft.persist(file)?;
        let bytes = (data.len() as u64).next_multiple_of(DISK_BLOCK);
        if self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_err() {
            self.allowance.store(self.most_bytes / 8, Relaxed);
            evict(folder, self.most_bytes - self.most_bytes / 8)?;
        }
        Ok(())
    }
}

pub(crate) fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn checksum(file: &Path, data: &[u8]) -> [u8; 32] {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    blake3::Hasher::new().update(name).update(data).finalize().into()
}

/// Keeps the files used last, up to `keep` bytes.
fn evict(folder: &Path, keep: u64) -> io::Result<()> {
    let facts = |entry: fs::DirEntry| {
        // The user may have named a folder that holds other files.
        let name = entry.file_name().into_string().ok()?;
        let ours = name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let metadata = entry.metadata().ok().filter(|_| ours || name.starts_with(DRAFT))?;
        Some((metadata.modified().ok()?, metadata.len().next_multiple_of(DISK_BLOCK), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(facts).collect();
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > keep {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_data_of_the_same_driver_and_code_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        let [cache, other] = [b"a", b"b"].map(|id| DiskCache::new(Some(folder.path().into()), id));
        let (file, foreign) = (cache.file_for(&[1]).unwrap(), other.file_for(&[1]).unwrap());
        cache.store(&file, b"compiled");
        assert_eq!(cache.load(&file).unwrap(), b"compiled");
        assert_eq!(cache.load(&cache.file_for(&[2]).unwrap()), None);
        fs::copy(&file, &foreign).unwrap();
        assert_eq!(other.load(&foreign), None);

        let whole = fs::read(&file).unwrap();
        for damaged in [&[][..], &whole[..39], &[&whole[..39], b"?"].concat()] {
            fs::write(&file, damaged).unwrap();
            assert_eq!(cache.load(&file), None);
        }
    }

    #[test]
    fn the_folder_stays_bounded_and_keeps_the_users_files() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("mine.py"), [7; 1 << 20]).unwrap();
        let cache = DiskCache {
            most_bytes: 16 * DISK_BLOCK,
            ..DiskCache::new(Some(folder.path().into()), b"a")
        };
        for code in 0..100 {
            cache.store(&cache.file_for(&[code]).unwrap(), &[7; 100]);
            assert!((2..=17).contains(&fs::read_dir(folder.path()).unwrap().count()));
        }
        assert!(folder.path().join("mine.py").exists());
    }

    #[test]
    fn an_unwritable_folder_is_only_a_miss() {
        let cache = DiskCache::new(Some("/dev/null/maar".into()), b"a");
        let file = cache.file_for(&[1]).unwrap();
        cache.store(&file, b"compiled");
        assert_eq!(cache.load(&file), None);
    }
}
