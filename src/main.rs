use std::{thread, time::Duration};

use libmimalloc_sys::{mi_collect, mi_option_set, mi_option_t, mi_thread_init};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    give_memory_back();
    a2a_router::cli::main()
}

/// Left alone, mimalloc holds free pages for a second, and returns them only while it is busy. A node that fell idle
/// after a rush of connections would keep a third more memory than it uses.
#[expect(unsafe_code, reason = "the library has no safe wrapper for these calls")]
fn give_memory_back() {
    const PURGE_DELAY_MS: mi_option_t = 15;
    // SAFETY: no call here takes a pointer, and the option is set before there is another thread.
    unsafe {
        mi_option_set(PURGE_DELAY_MS, 100);
        thread::spawn(|| {
            mi_thread_init();
            loop {
                thread::sleep(Duration::from_secs(2));
                mi_collect(true);
            }
        });
    }
}
