//! What a trace says of a call. The order of variants and of fields is the stored form: never
//! change either, and add variants only at the end.

use maar_plugin_abi::{MAAR_OK, MaarBinding, MaarDimension, MaarParameter, MaarStatus, Region};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::borrow::Cow;

/// Settings or properties.
pub type Pairs<'a> = Cow<'a, [(String, String)]>;

/// A call's arguments.
///
/// Each call has a *target*: a session for those from `ReleaseModule` to `OpenDevice`, a device for
/// those after, and otherwise 0. Handles are the recorded host's. A session or device is unique
/// among the live ones of the trace, and any other handle among those of its kind and device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Call<'a> {
    /// The calls so far only rebuilt what was live when the recording began.
    Start,
    /// Gives a session.
    UseModule {
        plugin: Cow<'a, str>,
        build_id: Cow<'a, str>,
        settings: Pairs<'a>,
    },
    /// Ends the session.
    ReleaseModule,
    /// Another build serves the session from here on. Handles and contents carry over.
    Swap {
        plugin: Cow<'a, str>,
        build_id: Cow<'a, str>,
    },
    /// Gives the count.
    DeviceCount,
    /// Holds its own result.
    DescribeDevice {
        index: u32,
        properties: Pairs<'a>,
    },
    /// Gives a device. `adopted` stands for `adopt_device`.
    OpenDevice {
        index: u32,
        settings: Pairs<'a>,
        adopted: bool,
    },
    CloseDevice,
    /// Holds its own result. One follows each `OpenDevice`, and each change of the device behind it.
    Properties {
        properties: Pairs<'a>,
    },
    /// Holds its own result.
    Counters {
        counters: Cow<'a, [(String, u64)]>,
    },
    /// Gives a buffer, which reads as zeros whatever the flags.
    Allocate {
        bytes: u64,
        flags: u32,
    },
    /// Gives a buffer.
    View {
        parent: u64,
        offset: u64,
        bytes: u64,
    },
    Free {
        buffer: u64,
    },
    /// Its data is the rows that were written.
    Write {
        buffer: u64,
        #[serde(with = "region")]
        region: Cow<'a, Region>,
    },
    /// Its data is the rows that came back.
    Read {
        buffer: u64,
        #[serde(with = "region")]
        region: Cow<'a, Region>,
    },
    Copy {
        source: u64,
        target: u64,
        #[serde(with = "region")]
        region: Cow<'a, Region>,
    },
    Fill {
        buffer: u64,
        offset: u64,
        bytes: u64,
        value: u8,
    },
    /// No call of the program's: its data is what the buffer was found to hold from `offset` on,
    /// when the recording began or after the application's own GPU code may have written it.
    Contents {
        buffer: u64,
        offset: u64,
        bytes: u64,
    },
    Trim,
    RegisterHostMemory {
        bytes: u64,
    },
    UnregisterHostMemory,
    /// Gives a program. Its data is the code.
    CreateProgram {
        format: u32,
    },
    DestroyProgram {
        program: u64,
    },
    /// Gives a kernel.
    CreateKernel {
        program: u64,
        name: Cow<'a, str>,
        #[serde(with = "list")]
        parameters: Cow<'a, [MaarParameter]>,
    },
    Run(Launch<'a>),
    /// Gives a ticket.
    Flush,
    Wait {
        ticket: u64,
        timeout_ns: u64,
    },
    ExportDevice,
    SetQueue,
    /// Gives a buffer, which reads as zeros until a `Contents` says otherwise.
    WrapBuffer {
        bytes: u64,
    },
    ExportBuffer {
        buffer: u64,
    },
    /// Gives a mark.
    Mark,
    /// Gives the time.
    MarkTime {
        mark: u64,
    },
}

impl Call<'_> {
    /// How many variants there are.
    pub(super) const KINDS: u32 = 33;
}

/// One run of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch<'a> {
    pub kernel: u64,
    #[serde(with = "list")]
    pub bindings: Cow<'a, [MaarBinding]>,
    #[serde(serialize_with = "bytes")]
    pub scalars: Cow<'a, [u8]>,
    pub constants: Cow<'a, [u32]>,
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub shared_bytes: u32,
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome<'a> {
    pub status: MaarStatus,
    /// The handle or number that the call gave, or 0.
    pub value: u64,
    /// The text of a failure.
    pub message: Cow<'a, str>,
}

impl<'a> Outcome<'a> {
    pub fn success(value: u64) -> Self {
        Self { status: MAAR_OK, value, message: Cow::Borrowed("") }
    }

    pub fn failure(status: MaarStatus, message: &'a str) -> Self {
        Self { status, value: 0, message: Cow::Borrowed(message) }
    }
}

/// The same stored form as a list of `u8`, in one copy.
fn bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// One of the ABI's frozen structs, which is stored as the tuple of its fields.
trait Frozen: Copy {
    type Fields: Serialize + serde::de::DeserializeOwned;
    fn fields(self) -> Self::Fields;
    fn new(fields: Self::Fields) -> Self;
}

macro_rules! frozen {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        impl Frozen for $name {
            type Fields = ($($type),*);
            fn fields(self) -> Self::Fields {
                ($(self.$field),*)
            }
            fn new(($($field),*): Self::Fields) -> Self {
                Self { $($field),* }
            }
        }
    };
}

frozen!(MaarBinding { buffer: u64, origin: u64 });
frozen!(MaarParameter { kind: u32, location: u32, bytes: u32 });
frozen!(MaarDimension { extent: u64, source_stride: i64, target_stride: i64 });

mod list {
    use super::*;

    pub(super) fn serialize<T: Frozen, S: Serializer>(
        list: &[T],
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(list.iter().map(|item| item.fields()))
    }

    pub(super) fn deserialize<'de, T: Frozen, D: Deserializer<'de>, L: FromIterator<T>>(
        from: D,
    ) -> Result<L, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(T::new).collect())
    }
}

mod region {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Stored<'a>(i64, i64, u64, #[serde(with = "list")] Cow<'a, [MaarDimension]>);

    pub(super) fn serialize<S: Serializer>(region: &Region, to: S) -> Result<S::Ok, S::Error> {
        let dimensions = Cow::Borrowed(&region.dimensions[..]);
        Stored(region.source_offset, region.target_offset, region.row_bytes, dimensions)
            .serialize(to)
    }

    pub(super) fn deserialize<'de, 'a, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Cow<'a, Region>, D::Error> {
        let Stored(source_offset, target_offset, row_bytes, list) = Stored::deserialize(from)?;
        Ok(Cow::Owned(Region {
            source_offset,
            target_offset,
            row_bytes,
            dimensions: list[..].into(),
        }))
    }
}
