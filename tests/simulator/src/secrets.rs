//! An admin rotates tokens, and people sign in and out.

use duely_core::{AccessChange, Command};
use duely_proto::time::{SECOND, duration};
use duely_proto::v1;

use crate::clients::{request, request_later};
use crate::world::World;

/// One token's life. The caller has given the leader the live masters.
pub fn live(world: &mut World, name: String) {
    let span = |world: &mut World| {
        world.rng.of(&[None, Some(1), Some(20)]).map(|it| duration(it * SECOND))
    };
    let (role, lifetime) = (v1::Role::Viewer.into(), span(world));
    let token = v1::Token { name: name.clone(), role, lifetime, ..<_>::default() };
    let mut hashes = vec![world.rng.bytes()];
    request(world, 0, Command::CreateToken { token, hash: hashes[0] });
    for _ in 0..world.rng.between(1, 6) {
        let (name, known, hash) = (name.clone(), world.rng.of(&hashes), world.rng.bytes());
        hashes.push(hash);
        let change = match world.rng.below(6) {
            0 => AccessChange::Used { hash: known },
            1 => AccessChange::SignIn { groups: vec![name], lifetime_us: 2 * SECOND, hash },
            2 => AccessChange::SignOut { hash: known },
            _ => {
                let (overlap, lifetime) = (span(world), span(world));
                let request = v1::RotateTokenRequest { name, overlap, lifetime };
                AccessChange::Rotate { request, hash }
            }
        };
        let delay = world.rng.millis(10, 4_000);
        request_later(world, 0, delay, Command::Access(change));
    }
    let delay = world.rng.millis(2_000, 6_000);
    request_later(world, 0, delay, Command::RevokeToken(v1::RevokeTokenRequest { name }));
}
