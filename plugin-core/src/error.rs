//! Why a call failed.

use maar_kernels::ErrorKind;
use maar_plugin_abi::{self as abi, MaarStatus, read::BadArgument};

/// A failure. Each text says what was asked, what stands in the way, and what to do.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{kind} {handle:#x} doesn't exist: it was freed, or belongs elsewhere")]
    InvalidHandle { kind: &'static str, handle: u64 },
    #[error("{0}")]
    InvalidState(&'static str),
    /// The driver refuses for now, because of what the application is doing with it.
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    InvalidProgram(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    LimitExceeded(String),
    #[error("{0}")]
    OutOfMemory(String),
    #[error("{0}")]
    NoDevice(String),
    #[error("{0}")]
    DeviceLost(String),
    #[error("{0}")]
    Driver(String),
    #[error("{0}")]
    KernelFault(String),
    #[error("the work did not complete in time")]
    Timeout,
    #[error("internal error in Maar's plugin: {0}")]
    Internal(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Self::Internal(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").into())
    }

    pub(crate) fn status(&self) -> MaarStatus {
        match self {
            Self::InvalidArgument(_) => abi::MAAR_INVALID_ARGUMENT,
            Self::InvalidHandle { .. } => abi::MAAR_INVALID_HANDLE,
            Self::InvalidState(_) | Self::Busy(_) => abi::MAAR_INVALID_STATE,
            Self::InvalidProgram(_) => abi::MAAR_INVALID_PROGRAM,
            Self::Unsupported(_) => abi::MAAR_UNSUPPORTED,
            Self::LimitExceeded(_) => abi::MAAR_LIMIT_EXCEEDED,
            Self::OutOfMemory(_) => abi::MAAR_OUT_OF_MEMORY,
            Self::NoDevice(_) => abi::MAAR_NO_DEVICE,
            Self::DeviceLost(_) => abi::MAAR_DEVICE_LOST,
            Self::Driver(_) => abi::MAAR_DRIVER_ERROR,
            Self::KernelFault(_) => abi::MAAR_KERNEL_FAULT,
            Self::Timeout => abi::MAAR_TIMEOUT,
            Self::Internal(_) => abi::MAAR_INTERNAL,
        }
    }
}

impl From<BadArgument> for Error {
    fn from(bad: BadArgument) -> Self {
        Self::InvalidArgument(bad.0)
    }
}

impl From<maar_kernels::Error> for Error {
    fn from(error: maar_kernels::Error) -> Self {
        match error.kind {
            ErrorKind::Invalid => Self::InvalidProgram(error.to_string()),
            ErrorKind::Unsupported => Self::Unsupported(error.to_string()),
            ErrorKind::Limit => Self::LimitExceeded(error.to_string()),
        }
    }
}
