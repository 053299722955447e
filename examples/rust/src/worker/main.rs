//! `duely-worker`, with all its flags, plus the examples' handlers.

mod notices;
mod photos;
mod review;

fn main() -> std::process::ExitCode {
    duely_worker::main(|worker| {
        worker
            .blocking_handler("notice", notices::send)
            .split("thumbnails", photos::list)
            .blocking_handler("thumbnails", photos::shrink)
            .reduce("thumbnails", photos::sum_up)
            .handler("review", review::shard)
    })
}
