//! How a worker's slots are divided between the lanes.

/// The free slots: ordinary ones, and those kept for the fast lane. `used` counts all that are in
/// use, and those of the fast lane among them.
pub(crate) fn free_slots(slots: u32, fast_slots: u32, used: (usize, usize)) -> (usize, usize) {
    let (used, used_fast) = used;
    let ordinary = slots.saturating_sub(fast_slots) as usize;
    let fast = fast_slots.min(slots) as usize;
    (ordinary.saturating_sub(used - used_fast), fast.saturating_sub(used_fast))
}
