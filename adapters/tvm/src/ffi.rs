//! What the adapter needs of the stable C ABIs of TVM-FFI and DLPack.

use crate::devices::Which;
use crate::error::{Error, Result};
use crate::format::DataType;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::OnceLock;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Bool(bool),
    Number(u64),
    Text(String),
}

/// `TVMFFIAny`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Any {
    pub kind: i32,
    padding: u32,
    pub bits: u64,
}

impl Any {
    pub(crate) const NONE: i32 = 0;
    pub(crate) const INT: i32 = 1;
    pub(crate) const BOOL: i32 = 2;
    pub(crate) const FLOAT: i32 = 3;
    pub(crate) const POINTER: i32 = 4;

    pub(crate) const fn new(kind: i32, bits: u64) -> Self {
        Self { kind, padding: 0, bits }
    }

    pub(crate) fn from_value(value: Option<Value>) -> Self {
        match value {
            None => Self::new(Self::NONE, 0),
            Some(Value::Bool(flag)) => Self::new(Self::BOOL, flag.into()),
            Some(Value::Number(number)) => Self::new(Self::INT, number),
            Some(Value::Text(text)) => Self::owning(text.as_bytes(), |tvm| tvm.new_string),
        }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self::owning(bytes, |tvm| tvm.new_bytes)
    }

    fn owning(bytes: &[u8], constructor: fn(&Tvm) -> Constructor) -> Self {
        let mut any = Self::new(Self::NONE, 0);
        if let Some(tvm) = TVM.get() {
            let array = ByteArray { data: bytes.as_ptr(), size: bytes.len() };
            // SAFETY: TVM copies the bytes. Out of memory, it leaves the value as None.
            unsafe { constructor(tvm)(&array, &mut any) };
        }
        any
    }
}

/// `TVMFFIByteArray`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ByteArray {
    pub data: *const u8,
    pub size: usize,
}

/// `DLTensor`.
#[repr(C)]
pub(crate) struct Tensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    dtype: DataType,
    shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

pub(crate) type Raise = unsafe extern "C" fn(kind: *const c_char, message: *const c_char);
pub(crate) type Constructor = unsafe extern "C" fn(*const ByteArray, *mut Any) -> c_int;

/// TVM's functions, which arrive through the shim because `libmaar.so` must load without TVM.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Tvm {
    pub raise: Raise,
    pub new_string: Constructor,
    pub new_bytes: Constructor,
    pub current_stream: extern "C" fn(device_type: i32, index: i32) -> usize,
}

pub(crate) static TVM: OnceLock<Tvm> = OnceLock::new();

/// 1 is CUDA's other name for that stream.
#[inline]
pub(crate) fn uses_default_stream(which: Which) -> bool {
    TVM.get().is_none_or(|tvm| (tvm.current_stream)(which.api as i32, which.index) <= 1)
}

/// Runs an entry's body under TVM's convention: 0, or -1 with an error raised on this thread.
#[inline]
pub(crate) fn guarded(body: impl FnOnce() -> Result<()>) -> c_int {
    match maar_host::catch(|| Ok(body())) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => raise(&error),
        Err(panic) => raise(&panic.into()),
    }
}

#[cold]
fn raise(error: &Error) -> c_int {
    let message = CString::new(format!("maar: {error}").replace('\0', "")).unwrap_or_default();
    if let Some(tvm) = TVM.get() {
        // SAFETY: both strings are terminated, and TVM copies them.
        unsafe { (tvm.raise)(c"RuntimeError".as_ptr(), message.as_ptr()) };
    }
    -1
}
