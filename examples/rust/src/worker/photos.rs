//! Makes a thumbnail of every photo of an album. The photos are computed, so none need be at hand.

use duely_worker::{Context, Failure};
use serde::{Deserialize, Serialize};

const SIDE: u32 = 32;
/// One photo in this many is damaged.
const DAMAGED: u32 = 2500;

#[derive(Deserialize)]
pub struct Album {
    photos: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Photo {
    id: u32,
}

#[derive(Default, Serialize)]
pub struct Summary {
    thumbnails: u32,
    bytes: usize,
    damaged: Vec<u32>,
}

/// The split. Items stream out, so an album need not fit in memory.
pub async fn list(context: Context, album: Album) -> Result<(), Failure> {
    for id in 0..album.photos {
        context.emit(Photo { id }).await?;
    }
    context.log(format_args!("listed {} photos", album.photos));
    Ok(())
}

/// The map, which computes and so has a thread. It gives the thumbnail's size.
pub fn shrink(_: Context, photo: Photo) -> Result<usize, Failure> {
    let pixels = decode(&photo);
    let mean = |four: &[u8]| (four.iter().map(|pixel| u32::from(*pixel)).sum::<u32>() / 4) as u8;
    let thumbnail: Vec<u8> = pixels.chunks(4).map(mean).collect();
    Ok(thumbnail.len())
}

/// Like many a real decoder, it panics on a damaged file. That fails only the one attempt.
fn decode(Photo { id }: &Photo) -> Vec<u8> {
    assert!(id % DAMAGED != 7, "photo {id} is truncated");
    (0..SIDE * SIDE).map(|pixel| (pixel ^ id) as u8).collect()
}

/// The reduce. What it returns is the run's result.
pub async fn sum_up(context: Context) -> Result<Summary, Failure> {
    let (mut outcomes, mut summary) = (context.outcomes(), Summary::default());
    while let Some(outcome) = outcomes.next::<Photo, usize>().await? {
        match outcome.result {
            Some(bytes) => {
                summary.thumbnails += 1;
                summary.bytes += bytes;
            }
            None => summary.damaged.push(outcome.item.id),
        }
    }
    Ok(summary)
}
