//! What containers print, and the route by which the API server reads it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{BufRead, BufReader, PipeReader};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;

/// One run of a container's output. Its sender is dropped when the output ends.
pub type Log = watch::Receiver<Vec<(Timestamp, Vec<u8>)>>;

/// By namespace, pod and container: the log, or why the container still waits.
pub type Logs = Arc<Mutex<BTreeMap<(String, String, String), Result<Log, &'static str>>>>;

pub fn record(pipe: PipeReader) -> Log {
    let (sender, log) = watch::channel(Vec::new());
    std::thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
            sender.send_modify(|lines| lines.push((Timestamp::now(), std::mem::take(&mut line))));
        }
    });
    log
}

/// The last lines of a log.
pub fn tail(log: &Log, count: usize) -> Vec<u8> {
    let lines = log.borrow();
    lines[lines.len().saturating_sub(count)..].iter().flat_map(|(_, line)| line.clone()).collect()
}

pub fn router(logs: Logs) -> Router {
    let route = "/containerLogs/{namespace}/{pod}/{container}";
    Router::new().route(route, axum::routing::get(serve)).with_state(logs)
}

async fn serve(
    State(logs): State<Logs>,
    Path(key): Path<(String, String, String)>,
    Query(query): Query<BTreeMap<String, String>>,
) -> Result<Body, (StatusCode, String)> {
    let (_, pod, container) = &key;
    let log = logs.lock().unwrap().get(&key).cloned().unwrap_or(Err("ContainerCreating"));
    let log = log.map_err(|reason| {
        let what = format!("container {container:?} in pod {pod:?} is waiting to start: {reason}");
        (StatusCode::BAD_REQUEST, what)
    })?;
    let [follow, timestamps] =
        ["follow", "timestamps"].map(|flag| query.get(flag).is_some_and(|it| it == "true"));
    let number = |name: &str| query.get(name).map(|it| it.parse::<u32>().unwrap());
    let ago = |seconds: u32| Timestamp::now() - SignedDuration::from_secs(seconds.into());
    let since = query.get("sinceTime").map(|time| time.parse().unwrap());
    let since = since.or(number("sinceSeconds").map(ago)).unwrap_or(Timestamp::MIN);
    let first = number("tailLines").map_or(0, |n| log.borrow().len().saturating_sub(n as usize));
    let room = number("limitBytes").map_or(usize::MAX, |bytes| bytes as usize);
    let start = (log, first, room, false);
    let chunks = futures::stream::unfold(start, move |(mut log, next, room, begun)| async move {
        if begun && (!follow || room == 0 || log.changed().await.is_err()) {
            return None;
        }
        let (mut chunk, lines) = (Vec::new(), log.borrow_and_update());
        for (time, line) in lines[next..].iter().filter(|(time, _)| *time >= since) {
            if timestamps {
                chunk.extend(format!("{time:.9} ").bytes());
            }
            chunk.extend(line);
        }
        chunk.truncate(room);
        let (next, room) = (lines.len(), room - chunk.len());
        drop(lines);
        Some((Ok::<_, Infallible>(chunk), (log, next, room, true)))
    });
    Ok(Body::from_stream(chunks))
}
