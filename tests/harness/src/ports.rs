//! Loopback ports that stay free.

use std::fs::File;
use std::net::TcpListener;
use std::sync::Mutex;

use crate::lock;

/// Above the ports of `scripts/lib.sh`, and below those that the kernel gives to connections.
const FIRST: u32 = 20_000;
const COUNT: u32 = 12_000;

/// A port that no other test, in this process or another, gets while this process lives. So a
/// program can take its time to bind it, and can be restarted on it.
pub fn free_port() -> u16 {
    /// Ports are reserved in blocks, each by a lock on a file, to spare descriptors.
    const BLOCK: u32 = 50;
    static RESERVED: Mutex<(Vec<File>, Vec<u16>)> = Mutex::new((Vec::new(), Vec::new()));

    let dir = std::env::temp_dir().join(format!("duely-ports-{}", nix::unistd::getuid()));
    std::fs::create_dir_all(&dir).expect("a directory for port locks");
    let (locks, unused) = &mut *lock(&RESERVED);
    let mut blocks = (0..COUNT / BLOCK).map(|step| (std::process::id() + step) % (COUNT / BLOCK));
    loop {
        while let Some(port) = unused.pop() {
            if TcpListener::bind(("127.0.0.1", port)).is_ok() {
                return port;
            }
        }
        let first = FIRST + BLOCK * blocks.next().expect("a free block of ports");
        let file = File::create(dir.join(first.to_string())).expect("a port's lock file");
        if file.try_lock().is_ok() {
            locks.push(file);
            unused.extend((first..first + BLOCK).map(|port| port as u16));
        }
    }
}
