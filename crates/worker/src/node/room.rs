//! Limits past which the kernel or Kubernetes would end the whole worker.

/// The use of memory or of a volume, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Room {
    pub limit: u64,
    pub used: u64,
}

impl Room {
    /// What is kept free, since attempts go on growing between two looks.
    pub fn reserve(self) -> u64 {
        (self.limit / 10).clamp(32 << 20, 512 << 20).min(self.limit / 4)
    }

    /// What attempts may still take.
    pub fn left(self) -> u64 {
        (self.limit - self.reserve()).saturating_sub(self.used)
    }
}
