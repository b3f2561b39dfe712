//! The steady paths make no heap allocation, in the host or in the plugin.

use crate::support::*;
use std::cell::Cell;
use std::ffi::c_void;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// A plugin has its own Rust allocator, so allocations are counted where all of them meet: this
/// binary's definitions take the place of glibc's for the whole process.
macro_rules! counted {
    ($($name:ident => $real:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> *mut c_void {
            unsafe extern "C" {
                fn $real($($argument: $type),*) -> *mut c_void;
            }
            ALLOCATIONS.set(ALLOCATIONS.get() + 1);
            // SAFETY: the same function under glibc's other name for it.
            unsafe { $real($($argument),*) }
        }
    )*};
}

counted! {
    malloc => __libc_malloc(bytes: usize);
    calloc => __libc_calloc(count: usize, bytes: usize);
    realloc => __libc_realloc(old: *mut c_void, bytes: usize);
}

fn allocations(work: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn steady_launches_copies_and_allocations_leave_the_heap_alone() {
    let device = open_exact("null", &[]);
    let (add, input) = (Add::new(&device).unwrap(), device.allocate(256).unwrap());
    let round = || {
        let output = device.allocate_zeroed(1 << 20).unwrap();
        device.write(&[1; 256], input, &whole(256)).unwrap();
        (0..600).for_each(|i| add.run(&device, input, output, 64, i).unwrap());
        device.read(output, &mut [0; 256], &whole(256)).unwrap();
        device.free(output).unwrap();
    };
    assert!(allocations(round) > 20, "the plugin's allocations are not being counted");
    (0..20).for_each(|_| round());
    assert_eq!(allocations(|| (0..5).for_each(|_| round())), 0);
}
