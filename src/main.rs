use std::{thread, time::Duration};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    thread::spawn(give_memory_back);
    a2a_router::cli::main()
}

/// mimalloc returns free pages to the system only while it is busy, so a node that fell idle after a rush of
/// connections would keep them for good.
#[expect(unsafe_code, reason = "the library has no safe wrapper for this call")]
fn give_memory_back() {
    loop {
        thread::sleep(Duration::from_secs(2));
        // SAFETY: it takes no pointers, and may be called from any thread.
        unsafe { libmimalloc_sys::mi_collect(true) };
    }
}
