//! A container's log, read on from where a broken stream ended.

use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::LogParams;

use crate::CallError;
use crate::cluster::call;

/// A line that has no space this early has no time before it.
const LONGEST_TIME: usize = 40;

pub struct LogReader {
    pods: Api<Pod>,
    pod: String,
    container: String,
    position: Position,
}

impl LogReader {
    pub(crate) fn new(pods: Api<Pod>, pod: &str, container: &str) -> LogReader {
        let position = Position::default();
        LogReader { pods, pod: pod.into(), container: container.into(), position }
    }

    /// Passes on what is new until the stream ends, which it also does when the container has not.
    pub async fn read(&mut self, mut write: impl FnMut(&[u8])) -> Result<(), CallError> {
        let params = LogParams {
            container: Some(self.container.clone()),
            follow: true,
            timestamps: true,
            // Kubernetes takes only whole seconds.
            since_time: (self.position.time)
                .and_then(|time| Timestamp::from_second(time.as_second()).ok()),
            ..LogParams::default()
        };
        let mut stream = std::pin::pin!(call(self.pods.log_stream(&self.pod, &params)).await?);
        let mut lines = Lines::after(self.position);
        loop {
            let bytes = stream.fill_buf().await;
            let bytes = bytes.map_err(|cause| CallError::Unanswered(cause.to_string()))?;
            let read = bytes.len();
            if read == 0 {
                lines.end(&mut write);
                return Ok(());
            }
            lines.take(bytes, &mut self.position, &mut write);
            stream.consume_unpin(read);
        }
    }
}

/// The latest time of any line that was passed on, and how many bytes have been since the first
/// line of that time began.
#[derive(Clone, Copy, Debug, Default)]
struct Position {
    time: Option<Timestamp>,
    bytes: usize,
}

/// Takes the times off one stream's lines, and leaves out what an earlier stream has given.
struct Lines {
    /// Until a line of this time has come, all is old.
    resumes_at: Option<Timestamp>,
    /// And so many bytes are from there on.
    old_bytes: usize,
    /// The start of a line, until its time is whole.
    head: Option<Vec<u8>>,
}

impl Lines {
    fn after(position: Position) -> Lines {
        Lines { resumes_at: position.time, old_bytes: position.bytes, head: Some(Vec::new()) }
    }

    fn take(&mut self, bytes: &[u8], position: &mut Position, write: &mut impl FnMut(&[u8])) {
        for mut piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            if let Some(mut head) = self.head.take() {
                let space = piece.iter().take(LONGEST_TIME).position(|byte| *byte == b' ');
                let (start, rest) = piece.split_at(space.map_or(piece.len(), |at| at + 1));
                head.extend(start);
                if space.is_none() && !ends_line && head.len() < LONGEST_TIME {
                    self.head = Some(head);
                    continue;
                }
                match str::from_utf8(&head).ok().and_then(|text| text.trim_end().parse().ok()) {
                    Some(time) => self.begin_line(time, position),
                    // The kubelet's own words have no time.
                    None => self.pass(&head, position, write),
                }
                piece = rest;
            }
            self.pass(piece, position, write);
            self.head = ends_line.then(Vec::new);
        }
    }

    fn begin_line(&mut self, time: Timestamp, position: &mut Position) {
        self.resumes_at.take_if(|resumes_at| time >= *resumes_at);
        if Some(time) > position.time {
            (*position, self.old_bytes) = (Position { time: Some(time), bytes: 0 }, 0);
        }
    }

    fn pass(&mut self, text: &[u8], position: &mut Position, write: &mut impl FnMut(&[u8])) {
        if self.resumes_at.is_none() {
            let (old, new) = text.split_at(self.old_bytes.min(text.len()));
            self.old_bytes -= old.len();
            position.bytes += new.len();
            if !new.is_empty() {
                write(new);
            }
        }
    }

    fn end(self, write: &mut impl FnMut(&[u8])) {
        if let Some(head) = self.head.filter(|head| !head.is_empty() && !head[0].is_ascii_digit()) {
            write(&head);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two lines share a time, and one of stderr is a little out of order.
    const LOG: &str = "2027-01-01T00:00:01.1Z one and a half\n\
        2027-01-01T00:00:01.5Z two\n\
        2027-01-01T00:00:01.5Z two\n\
        2027-01-01T00:00:01.4Z 2027-01-01T00:00:09Z early\n\
        2027-01-01T00:00:01.9Z \n\
        2027-01-01T00:00:01.95Z no line break";

    #[test]
    fn a_stream_that_breaks_anywhere_goes_on_with_nothing_lost_or_repeated() {
        for cut in 0..=LOG.len() {
            for size in [1, 7, LOG.len()] {
                let (mut position, mut text) = (Position::default(), Vec::new());
                for stream in [&LOG[..cut], LOG, LOG] {
                    let (mut lines, mut write) =
                        (Lines::after(position), |bytes: &[u8]| text.extend(bytes.to_vec()));
                    for chunk in stream.as_bytes().chunks(size) {
                        lines.take(chunk, &mut position, &mut write);
                    }
                    lines.end(&mut write);
                }
                let expected =
                    "one and a half\ntwo\ntwo\n2027-01-01T00:00:09Z early\n\nno line break";
                assert_eq!(String::from_utf8(text).unwrap(), expected, "cut at {cut}");
            }
        }
    }
}
