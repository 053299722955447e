//! The stock worker: `shell`, `exec`, `http` and `noop`.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    duely_worker::main(|worker| worker)
}
