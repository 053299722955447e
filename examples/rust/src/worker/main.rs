//! `duely-worker`, with all its flags, plus the examples' handlers.

mod notices;
mod orders;
mod photos;
mod review;

fn main() -> std::process::ExitCode {
    duely_worker::main(|worker| {
        worker
            .blocking_handler("notice", notices::send)
            .handler("order", orders::fulfil)
            .handler("make-invoice", orders::make_invoice)
            .split("thumbnails", photos::list)
            .blocking_handler("thumbnails", photos::shrink)
            .reduce("thumbnails", photos::sum_up)
            .handler("review", review::shard)
    })
}
