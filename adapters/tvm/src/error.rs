//! What can go wrong, as TVM's user reads it.

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Host(#[from] maar_host::Error),
    #[error("there is no Vulkan device {index}; this machine has {count}")]
    NoSuchDevice { index: i32, count: usize },
    #[error("the Vulkan module is damaged: {0}")]
    Damaged(String),
    #[error("kernel {kernel:?} {problem}")]
    Kernel { kernel: String, problem: String },
    #[error("can't copy from DLPack device type {from} to type {to}. Copy through the CPU.")]
    ForeignCopy { from: i32, to: i32 },
    #[error("the WGSL of kernel {kernel:?} can't be translated:\n{cause}")]
    Translation { kernel: String, cause: String },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
