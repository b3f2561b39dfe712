//! Copies on the CPU, spread over threads when one core can't keep up with the bus.

use maar_os::memory;
use maar_plugin_abi::Region;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Small enough that threads which wake late still share the work evenly.
const PIECE_BYTES: u64 = 64 << 10;
/// Below this, waking a thread takes longer than the copy.
const PARALLEL_BYTES: u64 = 1 << 20;
const HUGE_PAGE_BYTES: u64 = memory::HUGE_PAGE_BYTES as u64;

/// How long a helper looks out for a transfer's next chunk. Waking it would take as long.
const LOOKOUT: Duration = Duration::from_micros(100);

pub(crate) struct HostCopier {
    jobs: Arc<Jobs>,
    /// How many threads copy, the caller among them.
    threads: usize,
    /// Started at the first large copy. `None` inside if no thread could be made.
    helpers: OnceLock<Option<(rayon_core::ThreadPool, Vec<JoinHandle<()>>)>>,
}

/// Where helpers that are awake find the next job.
#[derive(Default)]
struct Jobs {
    latest: Mutex<Option<Arc<Job>>>,
    posts: AtomicUsize,
    /// Helpers that were asked for and have not left. It is only a hint, as a caller can do its
    /// whole job alone.
    awake: AtomicUsize,
}

impl Jobs {
    fn help(&self) {
        let (mut seen, mut idle_since) = (0, Instant::now());
        while seen == 0 || idle_since.elapsed() < LOOKOUT {
            let posts = self.posts.load(Ordering::Acquire);
            if std::mem::replace(&mut seen, posts) == posts {
                std::thread::yield_now();
            } else {
                let job = self.latest.lock().clone();
                job.inspect(|job| job.work());
                idle_since = Instant::now();
            }
        }
        self.awake.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Job {
    source: *const u8,
    target: *mut u8,
    pieces: Vec<Region>,
    /// What is done to each piece.
    action: unsafe fn(&Region, *const u8, *mut u8),
    next: AtomicUsize,
    done: AtomicUsize,
}

// SAFETY: the pointers are used only for a claimed piece, and `share` outlasts every claim.
unsafe impl Send for Job {}
// SAFETY: as above; each piece is claimed once.
unsafe impl Sync for Job {}

impl Job {
    fn work(&self) {
        while let Some(piece) = self.pieces.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            // SAFETY: the job's maker keeps its memory valid, and is still waiting for this piece.
            unsafe { (self.action)(piece, self.source, self.target) };
            // On x86 this locked instruction also drains the write-combining buffers.
            self.done.fetch_add(1, Ordering::SeqCst);
        }
    }
}

impl HostCopier {
    pub(crate) fn new(threads: Option<u64>) -> Self {
        let default = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
        Self {
            threads: threads.map_or_else(default, |n| n.min(64) as usize),
            helpers: OnceLock::new(),
            jobs: Arc::default(),
        }
    }

    /// # Safety
    /// As for [`Region::copy`].
    pub(crate) unsafe fn copy(&self, region: &Region, source: *const u8, target: *mut u8) {
        if self.threads == 1 || region.bytes() < PARALLEL_BYTES || !has_rows_apart(region) {
            // SAFETY: the rows are readable on one side, and writable on the other.
            return unsafe { region.copy(source, target) };
        }
        let pieces = region.pieces(PIECE_BYTES.max(region.bytes() / 256)).collect();
        self.share(Job {
            source,
            target,
            pieces,
            action: Region::copy,
            next: 0.into(),
            done: 0.into(),
        });
    }

    /// Readies memory that was never touched, and is about to be written whole. Its page faults
    /// cost more than the copy, unless the pages are huge and each is left to one thread.
    ///
    /// # Safety
    /// The bytes are writable, and no other thread uses them.
    pub(crate) unsafe fn prepare(&self, target: *mut u8, bytes: u64) {
        unsafe fn touch(piece: &Region, _: *const u8, target: *mut u8) {
            // SAFETY: the piece lies in the target.
            let byte = unsafe { AtomicU8::from_ptr(target.offset(piece.target_offset as isize)) };
            // This is a write, and changes nothing.
            _ = byte.compare_exchange(0, 0, Ordering::Relaxed, Ordering::Relaxed);
        }
        let skip = target.align_offset(HUGE_PAGE_BYTES as usize) as u64;
        let pages = bytes.saturating_sub(skip) / HUGE_PAGE_BYTES;
        if pages >= 2
            && memory::prefer_huge_pages(
                target.addr() + skip as usize,
                (pages * HUGE_PAGE_BYTES) as usize,
            )
        {
            let pieces = (0..pages)
                .map(|page| Region::contiguous(0, skip + page * HUGE_PAGE_BYTES, 1))
                .collect();
            self.share(Job {
                source: target,
                target,
                pieces,
                action: touch,
                next: 0.into(),
                done: 0.into(),
            });
        }
    }

    fn share(&self, job: Job) {
        let helpers =
            (self.threads > 1).then(|| self.helpers.get_or_init(|| self.start()).as_ref());
        let Some((pool, _)) = helpers.flatten() else { return job.work() };
        let job = Arc::new(job);
        *self.jobs.latest.lock() = Some(Arc::clone(&job));
        self.jobs.posts.fetch_add(1, Ordering::Release);
        for _ in self.jobs.awake.fetch_max(self.threads - 1, Ordering::Relaxed)..self.threads - 1 {
            let jobs = Arc::clone(&self.jobs);
            pool.spawn(move || jobs.help());
        }
        job.work();
        // At most one piece for each helper is left, which ends sooner than a sleep would.
        while job.done.load(Ordering::Acquire) < job.pieces.len() {
            std::thread::yield_now();
        }
    }

    fn start(&self) -> Option<(rayon_core::ThreadPool, Vec<JoinHandle<()>>)> {
        let mut handles = Vec::new();
        let builder = rayon_core::ThreadPoolBuilder::new().num_threads(self.threads - 1);
        let pool = builder
            .spawn_handler(|thread| {
                handles.push(
                    std::thread::Builder::new().name("maar-copy".into()).spawn(|| thread.run())?,
                );
                Ok(())
            })
            .build();
        let pool = pool.inspect_err(|error| tracing::warn!("copying on one thread: {error}"));
        Some((pool.ok()?, handles))
    }
}

/// Whether no two rows write the same byte, so that their order doesn't matter.
pub(crate) fn has_rows_apart(region: &Region) -> bool {
    let mut dimensions = region.dimensions.clone();
    dimensions.sort_unstable_by_key(|d| d.target_stride.unsigned_abs());
    let grow = |span: u64, d: &maar_plugin_abi::MaarDimension| {
        let stride = d.target_stride.unsigned_abs();
        (d.extent <= 1 || stride >= span).then(|| span + stride * d.extent.saturating_sub(1))
    };
    dimensions.iter().try_fold(region.row_bytes, grow).is_some()
}

impl Drop for HostCopier {
    fn drop(&mut self) {
        if let Some(Some((pool, handles))) = self.helpers.take() {
            drop(pool);
            handles.into_iter().for_each(|handle| drop(handle.join()));
        }
    }
}
