//! Finding runs by tag, key and parameter, through the API of a master with a long history.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use duely_client::Client;
use duely_client::v1::{self, RunFilter, RunState};
use duely_harness::{Cluster, Node, PATIENCE, eventually};
use duely_proto::limits;
use duely_proto::time::timestamp;

use crate::orders::{Order, Orders};
use crate::rig::call;
use crate::table;
use crate::usage::bytes;

const CALLS: usize = 11;
const PAGE: usize = 100;

/// What is looked for, as a filter and as a rule that gives the right answer.
struct Case {
    name: &'static str,
    filter: RunFilter,
    matches: Box<dyn Fn(&Order) -> bool>,
}

fn case(name: &'static str, filter: RunFilter, matches: impl Fn(&Order) -> bool + 'static) -> Case {
    Case { name, filter, matches: Box::new(matches) }
}

fn filter(tags: &[(&str, &str)], params: &[(&str, &str)]) -> RunFilter {
    let map = |pairs: &[(&str, &str)]| pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect();
    RunFilter { tags: map(tags), params: map(params), ..<_>::default() }
}

fn lists(orders: Orders) -> Vec<Case> {
    let (customer, europe, channel) = (("customer", "7"), ("region", "eu"), ("channel", "3"));
    let early: Range<u32> = orders.count / 10..orders.count / 9;
    let [since, until] = [early.start, early.end - 1].map(|it| Some(timestamp(orders.due(it))));
    let (job, states) = ("orders-3".into(), vec![RunState::Failed.into()]);
    let oldest = RunFilter { key: "order-0".into(), ..<_>::default() };
    vec![
        case("The oldest run's key", oldest, |it| it.number == 0),
        case("A tag that no run has", filter(&[("customer", "none")], &[]), |_| false),
        case("A rare tag", filter(&[("disputed", "yes")], &[]), |it| it.is_rare),
        case("A rare parameter", filter(&[], &[("coupon", "spring")]), |it| it.is_rare),
        case("One customer's tag", filter(&[customer], &[]), |it| it.customer == 7),
        case("A common tag", filter(&[europe], &[]), |it| it.is_in_europe),
        case("A common parameter", filter(&[], &[("currency", "eur")]), |it| it.pays_in_euros),
        case(
            "A common tag and a rare parameter",
            filter(&[europe], &[("coupon", "spring")]),
            |it| it.is_rare,
        ),
        case("Two tags and a parameter", filter(&[customer, europe], &[channel]), |it| {
            it.customer == 7 && it.is_in_europe && it.channel == 3
        }),
        case(
            "A tag, a job and a state",
            RunFilter { job, states, ..filter(&[customer], &[]) },
            |it| it.customer == 7 && it.job == 3 && it.has_failed,
        ),
        case(
            "A common tag, long ago",
            RunFilter { since, until, ..filter(&[europe], &[]) },
            move |it| it.is_in_europe && early.contains(&it.number),
        ),
        case(
            "Two common values that seldom meet",
            filter(&[europe], &[("currency", "usd")]),
            |it| it.is_rare,
        ),
    ]
}

fn retries() -> [Case; 2] {
    [
        case("Dry run: retry one customer's failures", filter(&[("customer", "7")], &[]), |it| {
            it.customer == 7 && it.has_failed
        }),
        case("Dry run: retry a region's failures", filter(&[("region", "eu")], &[]), |it| {
            it.is_in_europe && it.has_failed
        }),
    ]
}

pub fn measure(runs: u32) {
    let (cluster, orders) = (Cluster::new(), Orders::new(runs));
    let master = fill(&cluster, orders);
    let newest_first = |case: &Case| {
        Vec::from_iter((0..runs).rev().filter(|number| (case.matches)(&orders.get(*number))))
    };
    table("Search | Matches | Returned | First call, ms | Median, ms | Slowest, ms");
    for case in lists(orders) {
        let all = newest_first(&case);
        let keys = Vec::from_iter(all.iter().take(PAGE).map(|number| format!("order-{number}")));
        let times = timed(&master, async |client| list(client, &case.filter).await, &keys);
        println!("| {} | {} | {} | {times} |", case.name, all.len(), keys.len());
    }
    for case in retries() {
        let all = newest_first(&case).len();
        let page = all.min(limits::RUNS_A_REQUEST);
        let filter = Some(case.filter);
        let request = v1::BulkRequest { filter, dry_run: true, ..<_>::default() };
        let plan =
            async |client: &Client| Ok(client.api().retry_many(request.clone()).await?.ids.len());
        println!("| {} | {all} | {page} | {} |", case.name, timed(&master, plan, &page));
    }
}

/// Gives a master whose history has all the runs.
fn fill(cluster: &Cluster, orders: Orders) -> Node {
    let began = Instant::now();
    orders.store(cluster);
    eprintln!("Wrote {} runs to the journal in {:.0?}", orders.count, began.elapsed());
    let (began, master) = (Instant::now(), cluster.master("m1", &[]));
    let newest = ["runs", "--key", &format!("order-{}", orders.count - 1)];
    eventually("history to have the runs", 15 * PATIENCE, || {
        sleep(Duration::from_millis(500));
        cluster.try_json(&newest)
    });
    let (took, dir) = (began.elapsed().as_secs_f64(), cluster.data_dir("m1"));
    let size = bytes(&dir, "history", "db") + bytes(&dir, "history", "db-wal");
    table("Finished runs | Indexing, s | Index, bytes a run");
    println!("| {} | {took:.0} | {:.0} |", orders.count, size / f64::from(orders.count));
    master
}

/// The keys of the first page.
async fn list(client: &Client, filter: &RunFilter) -> duely_client::Result<Vec<String>> {
    let (filter, limit) = (Some(filter.clone()), PAGE as u32);
    let page = client.api().list_runs(v1::ListRunsRequest { filter, limit, ..<_>::default() });
    Ok(page.await?.runs.into_iter().map(|run| run.key).collect())
}

/// Three cells: the first call's time, the median and the slowest. Each answer must be right.
fn timed<T: PartialEq + std::fmt::Debug>(
    master: &Node,
    ask: impl AsyncFn(&Client) -> duely_client::Result<T>,
    right: &T,
) -> String {
    let mut times = call(master, async |client| {
        client.api().get_status(<_>::default()).await?;
        let mut times = Vec::new();
        for _ in 0..CALLS {
            let began = Instant::now();
            let answer = ask(&client).await?;
            times.push(began.elapsed().as_secs_f64() * 1e3);
            assert_eq!(answer, *right);
        }
        Ok(times)
    });
    let first = times[0];
    times.sort_by(f64::total_cmp);
    format!("{first:.1} | {:.1} | {:.1}", times[CALLS / 2], times[CALLS - 1])
}
