//! Which damaged records the fence takes for a hole, and which for junk.

use duely_proto::fence::{Fence, Hole, Pen, Read};
use duely_proto::frame;

fn read(records: &[Vec<u8>]) -> Fence {
    let mut fence = Fence::default();
    records.iter().zip(0..).for_each(|(record, offset)| drop(fence.read(offset, record)));
    fence
}

/// A barrier and this many batches.
fn epoch(batches: u8) -> (Pen, Vec<Vec<u8>>) {
    let (mut pen, barrier) =
        Pen::after(0, &Fence::default(), 0x0123_4567_89ab_cdef, <_>::default());
    let mut records = vec![barrier];
    records.extend((1..=batches).flat_map(|batch| pen.write(&[batch])));
    (pen, records)
}

fn next_barrier(records: &[Vec<u8>]) -> Vec<u8> {
    Pen::after(0, &read(records), 11, <_>::default()).1
}

fn damaged(offset: i64, is_certain: bool) -> Option<Hole> {
    Some(Hole { offset, is_damaged: true, is_certain })
}

#[test]
fn any_flipped_bit_or_cut_in_the_last_record_is_a_hole() {
    let (_, sound) = epoch(2);
    for bit in 0..sound[2].len() * 8 {
        let mut records = sound.clone();
        records[2][bit / 8] ^= 1 << (bit % 8);
        assert_eq!(read(&records).hole(), damaged(2, false), "bit {bit}");
        records[2] = sound[2][..(bit / 8).max(4)].to_vec();
        assert_eq!(read(&records).hole(), damaged(2, false), "cut at {}", bit / 8);
    }
}

#[test]
fn junk_a_damaged_copy_and_a_lost_write_are_no_hole() {
    let (_, sound) = epoch(8);
    let mut copy = sound[8].clone();
    *copy.last_mut().unwrap() ^= 1;
    let junk = [b"junk".to_vec(), Vec::new(), copy];
    for at in [4, 9] {
        let fence = read(&[&sound[..at], &junk, &sound[at..]].concat());
        assert_eq!((fence.hole(), fence.position().sequence), (None, 9));
    }
    let mut lost = [&sound[..2], &sound[3..]].concat();
    assert_eq!(read(&lost).hole(), None);
    lost.push(next_barrier(&lost));
    assert_eq!((read(&lost).hole(), read(&lost).position().epoch), (None, 2));
}

#[test]
fn a_hole_is_certain_once_more_follows_it_than_a_leader_has_in_flight() {
    let (_, mut records) = epoch(7);
    records[2] = b"nothing is left of it".to_vec();
    assert_eq!(read(&records[..7]).hole(), damaged(2, false));
    assert_eq!(read(&records).hole(), damaged(2, true));
}

#[test]
fn the_next_barrier_shows_whether_the_last_record_of_an_epoch_was_committed() {
    let (_, sound) = epoch(2);
    let (before, after) = (next_barrier(&sound[..2]), next_barrier(&sound));
    let silent = Pen::open(0, 2, 11, <_>::default()).1;
    let hole = |tail: &[Vec<u8>]| read(&[&sound[..2], tail].concat()).hole();
    let cut = sound[2][..20].to_vec();
    let by_its_writer = next_barrier(&[&sound[..2], std::slice::from_ref(&cut)].concat());
    assert_eq!(hole(&[cut.clone(), by_its_writer]), None);
    // The record landed, and counted, after this barrier's writer had read to the end.
    assert_eq!(hole(&[cut.clone(), before]), damaged(2, true));
    assert_eq!(hole(&[cut, silent]), damaged(2, true));
    assert_eq!(hole(&[b"junk".to_vec(), after.clone()]), damaged(2, true));
    assert_eq!(hole(&[after]), Some(Hole { offset: 2, is_damaged: false, is_certain: true }));
}

#[test]
fn a_rivals_barrier_does_not_stand_in_for_a_damaged_one() {
    let (_, mut records) = epoch(1);
    records.insert(1, Pen::after(0, &Fence::default(), 11, <_>::default()).1);
    records[0].pop();
    assert_eq!(read(&records).hole(), damaged(0, true));
}

#[test]
fn skipping_a_damaged_piece_leaves_out_its_whole_batch_and_no_other() {
    let (mut pen, mut sound) = epoch(0);
    sound.extend(pen.write(&vec![7; 2 * frame::PIECE + 1]));
    sound.extend(pen.write(b"next"));
    for piece in 1..=3 {
        let mut records = sound.clone();
        records[piece][100 % sound[piece].len()] ^= 1;
        let mut fence = read(&records);
        assert_eq!(fence.hole(), damaged(piece as i64, false));
        let batches = fence.skip_hole().into_iter().filter_map(|read| match read {
            Read::Batch { batch, .. } => Some(batch.0),
            _ => None,
        });
        assert_eq!(Vec::from_iter(batches), [b"next"]);
        assert!(fence.is_between_batches());
    }
}
