//! How a case ends, and the checks that end it.

use std::fmt;

use maar_host::abi::{MAAR_UNSUPPORTED, MaarStatus};

/// Why a case did not pass.
#[derive(Debug)]
pub(super) enum Stop {
    /// It needs something optional.
    Unsupported(String),
    /// An entry returned this status and message.
    Status(&'static str, MaarStatus, String),
    Failed(String),
}

pub(super) type Outcome<T = ()> = Result<T, Stop>;

/// Registers functions as the cases of the topic that this module is named after.
macro_rules! cases {
    ($kind:ident: $($name:ident),+ $(,)?) => {$(
        inventory::submit!($crate::conform::Case {
            module: module_path!(),
            name: stringify!($name),
            body: $crate::conform::Body::$kind($name),
        });
    )+};
}

macro_rules! check {
    ($condition:expr, $($text:tt)+) => {
        if !$condition {
            return Err($crate::conform::outcome::Stop::Failed(format!($($text)+)));
        }
    };
}

macro_rules! check_eq {
    ($actual:expr, $expected:expr, $what:literal) => {
        let (actual, expected) = (&$actual, &$expected);
        check!(actual == expected, "{}: {actual:?}, not {expected:?}", format_args!($what));
    };
}

/// Checks that a call, which `what` describes, failed with that status.
pub(super) fn refused<T>(call: Outcome<T>, expected: MaarStatus, what: &str) -> Outcome {
    let found = match call {
        Err(Stop::Status(_, status, _)) if status == expected => return Ok(()),
        Err(stop @ Stop::Status(..)) => stop.to_string(),
        Err(stop) => return Err(stop),
        Ok(_) => "it succeeded".into(),
    };
    Err(Stop::Failed(format!("{what} must give {}, but {found}", status_name(expected))))
}

/// For a call that may answer `MAAR_UNSUPPORTED`.
pub(super) fn optional<T>(call: Outcome<T>) -> Outcome<T> {
    call.map_err(|stop| match stop {
        Stop::Status(_, MAAR_UNSUPPORTED, message) => Stop::Unsupported(message),
        other => other,
    })
}

/// Checks that two runs of bytes or words are equal, and names the first difference.
pub(super) fn same<T: PartialEq + fmt::LowerHex>(
    found: &[T],
    expected: &[T],
    what: &str,
) -> Outcome {
    if found == expected {
        return Ok(());
    }
    check_eq!(found.len(), expected.len(), "the length of {what}");
    let at = found.iter().zip(expected).position(|(a, b)| a != b).unwrap_or(0);
    Err(Stop::Failed(format!("{what}: element {at} is {:#x}, not {:#x}", found[at], expected[at])))
}

fn status_name(status: MaarStatus) -> String {
    const NAMES: [&str; 14] = [
        "OK",
        "INVALID_ARGUMENT",
        "INVALID_HANDLE",
        "INVALID_STATE",
        "INVALID_PROGRAM",
        "UNSUPPORTED",
        "LIMIT_EXCEEDED",
        "OUT_OF_MEMORY",
        "NO_DEVICE",
        "DEVICE_LOST",
        "DRIVER_ERROR",
        "TIMEOUT",
        "IO_ERROR",
        "INTERNAL",
    ];
    NAMES.get(status as usize).map_or(format!("status {status}"), |name| format!("MAAR_{name}"))
}

impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Stop::Unsupported(text) | Stop::Failed(text) => formatter.write_str(text),
            Stop::Status(entry, status, message) => {
                write!(formatter, "{entry} gave {}: {message:?}", status_name(*status))
            }
        }
    }
}
