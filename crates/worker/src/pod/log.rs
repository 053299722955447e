//! Copying a pod's log into its attempt's, while it runs.

use std::sync::Arc;
use std::time::Duration;

use duely_pods::{CallError, LogReader};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::follow::RETRY;
use crate::attempt::Attempt;

/// How long the rest of the log is waited for, once the pod has ended and once it is gone.
const AFTER_END: Duration = Duration::from_secs(30);
const AFTER_DELETION: Duration = Duration::from_millis(250);
/// How often the log of a pod that has ended is asked for.
const LAST_TRIES: u32 = 3;

pub(super) struct Log {
    attempt: Arc<Attempt>,
    copying: Option<AbortOnDropHandle<Result<(), CallError>>>,
    has_ended: CancellationToken,
}

impl Log {
    pub fn new(attempt: &Arc<Attempt>) -> Log {
        Log { attempt: attempt.clone(), copying: None, has_ended: CancellationToken::new() }
    }

    pub fn is_copying(&self) -> bool {
        self.copying.is_some()
    }

    pub fn copy(&mut self, reader: LogReader) {
        let copying = copy(self.attempt.clone(), reader, self.has_ended.clone());
        self.copying = Some(AbortOnDropHandle::new(tokio::spawn(copying)));
    }

    /// Reads the rest of an ended container's log, or says why it is missing.
    pub async fn finish(&mut self) {
        self.has_ended.cancel();
        let Some(copying) = self.copying.take() else { return };
        let cause = match timeout(AFTER_END, copying).await {
            Ok(Ok(Ok(()))) => return,
            Ok(Ok(Err(cause))) => cause.to_string(),
            Ok(Err(_)) | Err(_) => format!("it did not come within {AFTER_END:?}"),
        };
        self.attempt.remark(&format!("the end of the pod's log could not be read: {cause}"));
        self.attempt.mark_cut();
    }

    /// Lets the last words of a deleted pod arrive. They cannot be asked for again.
    pub async fn wind_up(&mut self) {
        if self.is_copying() {
            sleep(AFTER_DELETION).await;
        }
    }
}

async fn copy(
    attempt: Arc<Attempt>,
    mut reader: LogReader,
    has_ended: CancellationToken,
) -> Result<(), CallError> {
    let write = |bytes: &[u8]| attempt.write(bytes);
    // A stream also ends when a connection does, and one that has gone dead never ends.
    let live = async {
        loop {
            let _ = reader.read(write).await;
            sleep(RETRY).await;
        }
    };
    has_ended.run_until_cancelled(live).await;
    for _ in 1..LAST_TRIES {
        if reader.read(write).await.is_ok() {
            return Ok(());
        }
        sleep(RETRY).await;
    }
    reader.read(write).await
}
