//! Telling Linux which threads are in a hurry. Elsewhere, and where it refuses, only speed is lost.

/// Gives the calling thread, and those that it starts, a third of a usual share of a busy core. It
/// is for work that can wait while runs start.
pub fn give_way() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}

/// Lets the calling thread run as soon as it wakes, instead of waiting out another's turn of some
/// milliseconds. It asks for shorter turns, not for more of the core, and so needs no privilege.
/// Linux heeds this from 6.12 on. Threads and processes that it starts are not affected.
pub fn be_prompt() {
    #[cfg(target_os = "linux")]
    shorten_turns();
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "neither nix nor rustix wraps sched_getattr and sched_setattr")]
fn shorten_turns() {
    use nix::libc;

    /// The shortest that Linux allows.
    const TURN_NS: u64 = 100_000;

    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: the struct holds only integers, and each call is given its address and true size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        // An operator's own policy or raised priority stays, and must still be inherited.
        if is_read
            && attributes.sched_policy == libc::SCHED_OTHER as u32
            && attributes.sched_nice >= 0
        {
            attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            (attributes.size, attributes.sched_runtime) = (size, TURN_NS);
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
