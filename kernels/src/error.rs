//! Why code can't be used.

/// Returns an [`Error`] with the formatted text. Its kind may come first, and is else `Invalid`.
macro_rules! bail {
    ($kind:ident: $($text:tt)*) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($text)*)))
    };
    ($($text:tt)*) => { bail!(Invalid: $($text)*) };
}

/// As `bail`, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($text:tt)*) => { if !$condition { bail!($($text)*) } };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The code breaks its language's rules, or doesn't fit its parameters.
    Invalid,
    /// It may be right, but Maar or the device lacks something that it uses.
    Unsupported,
    /// It is beyond a stated limit.
    Limit,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    pub(crate) fn after(self, start: impl std::fmt::Display) -> Self {
        Self { message: format!("{start} {}", self.message), ..self }
    }

    pub(crate) fn in_kernel(self, name: &str) -> Self {
        self.after(format_args!("kernel {name:?}"))
    }
}
