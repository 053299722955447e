//! A sorted set of ranks, for a line that may hold a million.
//!
//! Tasks mostly come in order, which leaves each node of a B-tree half empty. Here it fills each chunk.

use std::collections::VecDeque;

use crate::placement::Rank;

const CHUNK: usize = 128;

/// No chunk is empty.
#[derive(Default)]
pub(crate) struct Ranks {
    chunks: VecDeque<VecDeque<Rank>>,
    len: usize,
}

impl Ranks {
    pub fn count(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rank> {
        self.chunks.iter().flatten()
    }

    pub fn add(&mut self, rank: Rank) {
        let number = self.chunk_of(&rank).min(self.chunks.len().saturating_sub(1));
        let place = self.chunks.get(number).map(|chunk| (chunk.binary_search(&rank), chunk.len()));
        match place {
            Some((Ok(_), _)) => return,
            None | Some((Err(CHUNK), _)) => self.chunks.push_back([rank].into()),
            Some((Err(_), CHUNK)) => {
                let later = self.chunks[number].split_off(CHUNK / 2);
                self.chunks.insert(number + 1, later);
                return self.add(rank);
            }
            Some((Err(position), _)) => self.chunks[number].insert(position, rank),
        }
        self.len += 1;
    }

    /// False if it was not there.
    pub fn take(&mut self, rank: &Rank) -> bool {
        let number = self.chunk_of(rank);
        let Some(chunk) = self.chunks.get_mut(number) else { return false };
        let Ok(position) = chunk.binary_search(rank) else { return false };
        chunk.remove(position);
        self.len -= 1;
        if chunk.is_empty() {
            self.chunks.remove(number);
        }
        true
    }

    /// The first chunk that does not end before it.
    fn chunk_of(&self, rank: &Rank) -> usize {
        self.chunks.partition_point(|chunk| chunk.back().is_some_and(|last| last < rank))
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::state::TaskRef;
    use crate::time::Time;

    #[test]
    fn it_acts_as_a_sorted_set_and_ranks_that_come_in_order_fill_its_chunks() {
        let rank = |at| Rank { priority: Reverse(0), since: Time(at), at: TaskRef::new(1, 0) };
        let (mut ranks, mut model) = (Ranks::default(), BTreeSet::new());
        for at in 0..4 * CHUNK as i64 {
            ranks.add(rank(4 * at));
            model.insert(rank(4 * at));
        }
        assert_eq!(ranks.chunks.len(), 4);
        let mut rng = rand_chacha::ChaCha12Rng::seed_from_u64(1);
        for step in 0..40_000 {
            let rank = rank(rng.random_range(-50..2_500));
            if step < 10_000 && rng.random_bool(0.6) {
                ranks.add(rank);
                model.insert(rank);
            } else {
                assert_eq!(ranks.take(&rank), model.remove(&rank));
            }
            assert_eq!(ranks.count(), model.len());
            assert!(step % 100 != 0 || ranks.iter().eq(&model));
        }
    }
}
