//! Taking a backup, and the steps of a restore.

use std::time::Duration;

use duely_core::{Command, Reply, Snapshot};
use duely_proto::limits;
use duely_proto::time::timestamp;
use duely_proto::v1::restore_request::Step;
use duely_proto::v1::*;
use duely_proto::wire::{LogChunk, LogChunks};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::call::Call;
use super::error::{Result, unexpected};
use super::exports::Source;
use super::history::{bad_page, failed};
use super::table::methods;

methods! {
    Backup: ClusterAdmin, here, backup;
    Restore: ClusterAdmin, here, restore, body_limit(limits::REQUEST);
}

/// A leader sets its committed state aside once a second.
const FOR_SNAPSHOT: Duration = Duration::from_secs(10);
/// A message on `logs` is closed once it holds this much.
const LOG_MESSAGE: usize = 256 << 10;

/// Names one record of a backup.
#[derive(Clone, Copy)]
struct Page {
    backup: u64,
    partition: u32,
    index: u64,
}

impl Page {
    fn parse(text: &str) -> Option<Page> {
        let [backup, partition, index] = text.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let backup = u64::from_str_radix(backup, 16).ok()?;
        Some(Page { backup, partition: partition.parse().ok()?, index: index.parse().ok()? })
    }

    fn text(self) -> String {
        format!("{:x}.{}.{}", self.backup, self.partition, self.index)
    }
}

async fn backup(call: Call, BackupRequest { page }: BackupRequest) -> Result<BackupResponse> {
    let page = match page.as_str() {
        "" => Page { backup: rand::random(), partition: 0, index: 0 },
        text => Page::parse(text).ok_or_else(bad_page)?,
    };
    let serve = |call, request| Box::pin(backup_here(call, request)) as _;
    let request = BackupRequest { page: page.text() };
    Backup.at_leader(&call.in_partition(page.partition)?, request, serve).await
}

async fn backup_here(call: Call, request: BackupRequest) -> Result<BackupResponse> {
    let page = Page::parse(&request.page).ok_or_else(bad_page)?;
    let (exports, master) = (&call.api.exports, &call.api.master);
    if page.index == 0 {
        exports.start(source(&call, page.backup).await?, master.stopping())?;
    }
    let record = exports.read((page.backup, page.partition), page.index).await?;
    let record = record.ok_or_else(bad_page)?;
    let next = match record.is_last {
        false => Page { index: page.index + 1, ..page },
        true => Page { partition: page.partition + 1, index: 0, ..page },
    };
    let goes_on = (next.partition as usize) < master.partitions().len();
    let next_page = if goes_on { next.text() } else { String::new() };
    Ok(BackupResponse { data: record.bytes, next_page })
}

/// History is held first, so that the state is the later of the two, and has all that was
/// acknowledged before the backup began.
async fn source(call: &Call, backup: u64) -> Result<Source> {
    let turn = call.api.exports.take_turn()?;
    let ((), offset) = call.inspect(|_, _| ()).await?;
    let history = call.history_at(offset).await?;
    history.logs_caught_up().await.map_err(failed)?;
    let history = history.export().await.map_err(failed)?;
    let noted = call.partition.command(call.caller.actor().into(), Command::Backup(backup)).await;
    let (_, offset) = noted.map_err(|refusal| call.refused(refusal))?;
    let snapshot = (timeout(FOR_SNAPSHOT, snapshot_after(call, offset)).await)
        .map_err(|_| Status::unavailable("the leader's state has not been committed yet"))?;
    let master = &call.api.master;
    let part = BackupPart {
        backup,
        partition: call.partition.number(),
        partitions: master.partitions().len() as u32,
        cluster: master.backend().names.cluster().into(),
        taken: Some(timestamp(duely_service::now_us())),
        ..BackupPart::default()
    };
    Ok(Source { part, snapshot, history, _turn: turn })
}

async fn snapshot_after(call: &Call, offset: i64) -> Snapshot {
    loop {
        match call.partition.snapshot().await {
            Some(snapshot) if snapshot.position().offset >= offset => return snapshot,
            _ => sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn restore(call: Call, request: RestoreRequest) -> Result<RestoreResponse> {
    let serve = |call, request| Box::pin(restore_here(call, request)) as _;
    Restore.at_leader(&call.in_partition(request.partition)?, request, serve).await
}

async fn restore_here(call: Call, request: RestoreRequest) -> Result<RestoreResponse> {
    let mut has_history = false;
    match request.step {
        Some(Step::Begin(_)) => {
            let ((), offset) = call.inspect(|_, _| ()).await?;
            has_history = call.history_at(offset).await?.has_runs().await.map_err(failed)?;
        }
        Some(Step::Finish(_) | Step::Abandon(_)) => *call.api.log_writer.lock().await = None,
        _ => {}
    }
    let (answer, logs) = match call.command(Command::Restore { request, has_history }).await? {
        Reply::Restored(answer, logs) => (answer, logs),
        other => return Err(unexpected(other)),
    };
    // History takes each chunk once, however often the step is repeated.
    (write_logs(&call, logs).await)
        .map_err(|error| Status::unavailable(format!("cannot restore output: {error}")))?;
    Ok(answer)
}

async fn write_logs(call: &Call, logs: Vec<LogChunk>) -> duely_backend::Result<()> {
    if logs.is_empty() {
        return Ok(());
    }
    let backend = call.api.master.backend();
    let topic = backend.names.logs(call.partition.number());
    // One that has failed is not put back.
    let kept = call.api.log_writer.lock().await.take();
    let writer = kept.map_or_else(|| backend.topics.writer(), Ok)?;
    let (mut message, mut bytes) = (LogChunks::default(), 0);
    for chunk in logs {
        if bytes > 0 && bytes + chunk.encoded_len() > LOG_MESSAGE {
            writer.send(&topic, 0, &std::mem::take(&mut message).encode_to_vec())?;
            bytes = 0;
        }
        bytes += chunk.encoded_len();
        message.chunks.push(chunk);
    }
    writer.send(&topic, 0, &message.encode_to_vec())?;
    writer.flush().await?;
    *call.api.log_writer.lock().await = Some(writer);
    Ok(())
}
