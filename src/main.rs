use std::{thread, time::Duration};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    give_memory_back();
    a2a_router::cli::main()
}

/// Left alone, mimalloc holds free pages for a second, and returns them only while it is busy. A node that fell idle
/// after a rush of connections would keep a third more memory than it uses.
fn give_memory_back() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
    thread::spawn(|| {
        loop {
            thread::sleep(Duration::from_secs(2));
            mimalloc::collect(true);
        }
    });
}
