//! A map by run id that shares structure with its clones.
//!
//! A run is looked up some forty times in its life, and searching a tree for it was the largest
//! cost of scheduling. Ids are dense, so here their low twelve bits are two direct steps.

use std::ops::Index;
use std::sync::Arc;

use duely_proto::RunId;
use imbl::OrdMap;

const BITS: u32 = 6;

/// The number of the page that holds this id, among up to 63 others.
pub(super) fn page_of(RunId(id): RunId) -> u64 {
    id >> BITS
}

/// Up to 64 values, which take room only where `present` has a bit.
#[derive(Clone, Debug, PartialEq)]
struct Page<T> {
    present: u64,
    values: Vec<T>,
}

impl<T> Page<T> {
    fn empty() -> Arc<Page<T>> {
        Arc::new(Page { present: 0, values: Vec::new() })
    }

    /// Where the value for the low bits of `key` is, or else would go.
    fn find(&self, key: u64) -> Result<usize, usize> {
        let bit = 1 << (key % 64);
        let position = (self.present & (bit - 1)).count_ones() as usize;
        if self.present & bit == 0 { Err(position) } else { Ok(position) }
    }

    fn get(&self, key: u64) -> Option<&T> {
        self.values.get(self.find(key).ok()?)
    }

    fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let position = self.find(key).ok()?;
        self.values.get_mut(position)
    }

    fn get_or_add(&mut self, key: u64, new: impl FnOnce() -> T) -> &mut T {
        let position = self.find(key).unwrap_or_else(|position| {
            self.present |= 1 << (key % 64);
            self.values.insert(position, new());
            position
        });
        &mut self.values[position]
    }

    fn remove(&mut self, key: u64) -> Option<T> {
        let value = self.values.remove(self.find(key).ok()?);
        self.present &= !(1 << (key % 64));
        // One run can outlast its neighbours by months.
        if self.values.len() * 8 <= self.values.capacity() {
            self.values.shrink_to_fit();
        }
        Some(value)
    }

    /// Each value with its key, whose high bits are `high`.
    fn iter(&self, high: u64) -> impl DoubleEndedIterator<Item = (u64, &T)> {
        (0..64).filter_map(move |low| Some((high << BITS | low, self.get(low)?)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table<T: Clone> {
    /// No page is empty.
    blocks: OrdMap<u64, Arc<Page<Arc<Page<T>>>>>,
    len: usize,
}

impl<T: Clone> Default for Table<T> {
    fn default() -> Table<T> {
        Table { blocks: OrdMap::new(), len: 0 }
    }
}

impl<T: Clone> Table<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, &RunId(id): &RunId) -> Option<&T> {
        self.blocks.get(&(id >> (2 * BITS)))?.get(id >> BITS)?.get(id)
    }

    pub fn contains_key(&self, id: &RunId) -> bool {
        self.get(id).is_some()
    }

    pub fn get_mut(&mut self, &RunId(id): &RunId) -> Option<&mut T> {
        let block = Arc::make_mut(self.blocks.get_mut(&(id >> (2 * BITS)))?);
        Arc::make_mut(block.get_mut(id >> BITS)?).get_mut(id)
    }

    /// A value that is there already stays.
    pub fn add(&mut self, RunId(id): RunId, value: T) {
        let block = Arc::make_mut(self.blocks.entry(id >> (2 * BITS)).or_insert_with(Page::empty));
        Arc::make_mut(block.get_or_add(id >> BITS, Page::empty)).get_or_add(id, || {
            self.len += 1;
            value
        });
    }

    pub fn remove(&mut self, &RunId(id): &RunId) -> Option<T> {
        let block = Arc::make_mut(self.blocks.get_mut(&(id >> (2 * BITS)))?);
        let page = Arc::make_mut(block.get_mut(id >> BITS)?);
        let value = page.remove(id)?;
        self.len -= 1;
        if page.present == 0 {
            block.remove(id >> BITS);
        }
        if block.present == 0 {
            self.blocks.remove(&(id >> (2 * BITS)));
        }
        Some(value)
    }

    pub fn page(&self, number: u64) -> impl Iterator<Item = (RunId, &T)> {
        let values = self.find_page(number).into_iter().flat_map(move |page| page.iter(number));
        values.map(|(id, value)| (RunId(id), value))
    }

    pub(super) fn values_of_page(&self, number: u64) -> &[T] {
        self.find_page(number).map_or(&[], |page| &page.values)
    }

    fn find_page(&self, number: u64) -> Option<&Page<T>> {
        Some(self.blocks.get(&(number >> BITS))?.get(number)?)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (RunId, &T)> {
        self.between(RunId::MIN, RunId::MAX)
    }

    /// From `first` to `last`, both included.
    pub fn between(
        &self,
        first: RunId,
        last: RunId,
    ) -> impl DoubleEndedIterator<Item = (RunId, &T)> {
        let blocks = self.blocks.range(first.0 >> (2 * BITS)..=last.0 >> (2 * BITS));
        let pages = blocks.flat_map(|(high, block)| block.iter(*high));
        let values = pages.flat_map(|(high, page)| page.iter(high));
        values
            .map(|(id, value)| (RunId(id), value))
            .filter(move |(id, _)| (first..=last).contains(id))
    }
}

impl<T: Clone> Index<&RunId> for Table<T> {
    type Output = T;

    fn index(&self, id: &RunId) -> &T {
        self.get(id).expect("the run is unfinished")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_acts_as_a_sorted_map_and_its_clones_keep_what_they_had() {
        let mut rng = rand_chacha::ChaCha12Rng::seed_from_u64(1);
        let (mut table, mut model, mut clones) = (Table::default(), BTreeMap::new(), Vec::new());
        for step in 0..5_000 {
            let base = [0, 4_000, 1 << 48, u64::MAX - 199][rng.random_range(0..4)];
            let id = RunId(base + rng.random_range(0..200));
            match rng.random_range(0..3) {
                0 => assert_eq!(table.remove(&id), model.remove(&id)),
                1 => table.add(id, *model.entry(id).or_insert(step)),
                _ => {
                    let both = [table.get_mut(&id), model.get_mut(&id)];
                    both.into_iter().flatten().for_each(|value| *value += 1);
                }
            }
            assert_eq!((table.get(&id), table.len()), (model.get(&id), model.len()));
            if step % 100 == 0 {
                let below = model.range(..=id).rev().map(|(id, value)| (*id, value));
                assert!(table.between(RunId::MIN, id).rev().eq(below));
                clones.push((table.clone(), model.clone()));
            }
        }
        for (table, model) in clones {
            assert!(table.iter().eq(model.iter().map(|(id, value)| (*id, value))));
        }
        model.keys().for_each(|id| assert!(table.remove(id).is_some()));
        assert_eq!(table, Table::default());
    }
}
