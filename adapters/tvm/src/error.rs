//! What can go wrong, as TVM's user reads it.

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Host(#[from] maar_host::Error),
    #[error(transparent)]
    Compile(#[from] maar_kernels::Error),
    #[error("there is no {api} device {index}; this machine has {count}")]
    NoSuchDevice { api: &'static str, index: i32, count: usize },
    #[error("{0} The device starts afresh at the next call; make its tensors again.")]
    Lost(maar_host::Error),
    #[error("{0} A tensor from before the device was lost is gone.")]
    AfterLoss(maar_host::Error),
    #[error("the {api} module is damaged: {cause}")]
    Damaged { api: &'static str, cause: String },
    #[error("kernel {kernel:?} {problem}")]
    Kernel { kernel: String, problem: String },
    #[error("can't copy from DLPack device type {from} to type {to}. Copy through the CPU.")]
    ForeignCopy { from: i32, to: i32 },
    #[error("{0}")]
    Refused(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub(crate) fn of_kernel(kernel: &str, problem: std::fmt::Arguments) -> Self {
        Self::Kernel { kernel: kernel.into(), problem: problem.to_string() }
    }
}
