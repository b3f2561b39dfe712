//! The handles that callers hold. They survive a swap.

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u64);

        impl $name {
            /// The number that stands for it in C.
            pub const fn to_raw(self) -> u64 {
                self.0
            }

            /// Any number is safe: a device reports one that it didn't give out.
            pub const fn from_raw(raw: u64) -> Self {
                Self(raw)
            }
        }
    )*};
}

handles! {
    /// A buffer, or a view of one. Never 0, and unique in the process.
    Buffer;
    /// Code that holds kernels. Never 0, and unique in the process.
    Program;
    /// One entry point of a program. Never 0, and unique in the process.
    Kernel;
    /// A point in a device's work. Later tickets are larger, and 0 is always complete.
    Ticket;
    /// A point in a device's work whose time the device notes.
    Mark;
}
