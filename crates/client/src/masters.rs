//! Which master to talk to, and when to try again.

use std::error::Error as _;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use duely_proto::limits;
use futures::future::select_ok;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::Channel;
use tonic::{Code, Extensions, Request, Response, Status};

use crate::error::root_cause;
use crate::v1::scheduler_client::SchedulerClient;
use crate::{Error, Result, v1};

/// How long a choice of master stands before the leader is looked for again.
const CHOICE_LASTS: Duration = Duration::from_secs(10);
/// Any master accepts any request, so finding the leader is worth only a short wait.
const LEADER_SEARCH: Duration = Duration::from_millis(500);
/// Long enough for a master that was started a moment ago, and short enough for a wrong address.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
/// The longest that one try may take, against a master that answers pings and nothing else.
const ANSWER: Duration = Duration::from_secs(180);

pub(crate) type Stub = SchedulerClient<Channel>;
pub(crate) type TokenSource = Box<dyn Fn() -> String + Send + Sync>;

pub(crate) struct Master {
    address: String,
    stub: Stub,
}

impl Master {
    pub fn new(address: String, channel: Channel) -> Master {
        // A page of runs with their inputs and results can be far larger than a request.
        Master { address, stub: Stub::new(channel).max_decoding_message_size(16 * limits::REQUEST) }
    }
}

/// How one try failed.
enum Failure {
    /// No connection could be made, so nothing was sent.
    NotSent(String),
    /// The connection broke or went silent.
    Broken(String),
    Answered(Status),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Failure {
        // tonic calls a broken connection UNAVAILABLE too. Only a status made here has a source.
        let Some(source) = status.source() else { return Failure::Answered(status) };
        let mut chain = std::iter::successors(Some(source), |&error| error.source());
        if chain.any(|error| error.is::<tonic::ConnectError>()) {
            Failure::NotSent(root_cause(source))
        } else {
            Failure::Broken(root_cause(source))
        }
    }
}

pub(crate) struct Masters {
    all: Vec<Master>,
    headers: MetadataMap,
    token_source: Option<TokenSource>,
    patience: Duration,
    chosen: Mutex<Option<(usize, Instant)>>,
    ever_answered: AtomicBool,
}

impl Masters {
    pub fn new(
        all: Vec<Master>,
        headers: MetadataMap,
        token_source: Option<TokenSource>,
        patience: Duration,
    ) -> Masters {
        let (chosen, ever_answered) = <_>::default();
        Masters { all, headers, token_source, patience, chosen, ever_answered }
    }

    /// Sends `message` until it is answered. One that is not `repeatable` is sent again only when
    /// it is known to have done nothing.
    pub async fn call<M: Clone, R, F: Future<Output = tonic::Result<Response<R>>>>(
        &self,
        method: &'static str,
        namespace: &str,
        repeatable: bool,
        message: M,
        send: impl Fn(Stub, Request<M>) -> F,
    ) -> Result<R> {
        let mut failing_since = None;
        let mut pause = Duration::from_millis(20);
        loop {
            let failure = match self.choose(namespace).await {
                Err(cause) => Failure::NotSent(cause),
                Ok(master) => {
                    let answer = send(master.stub.clone(), self.request(message.clone()));
                    match timeout(ANSWER, answer).await {
                        Ok(Ok(response)) => {
                            self.ever_answered.store(true, Ordering::Relaxed);
                            return Ok(response.into_inner());
                        }
                        Ok(Err(status)) => status.into(),
                        Err(_) => Failure::Broken(format!("no answer within {ANSWER:?}")),
                    }
                }
            };
            let error = self.judge(method, repeatable, failure)?;
            *self.choice() = None;
            let patience = match self.ever_answered.load(Ordering::Relaxed) {
                true => self.patience,
                false => self.patience.min(FIRST_CONTACT),
            };
            if failing_since.get_or_insert_with(Instant::now).elapsed() + pause > patience {
                return Err(error);
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    /// `Err` ends the call. `Ok` holds the error to give should patience run out.
    fn judge(&self, method: &'static str, repeatable: bool, failure: Failure) -> Result<Error> {
        let unreachable = |cause| {
            let addresses: Vec<&str> = self.all.iter().map(|m| m.address.as_str()).collect();
            Error::Unreachable { servers: addresses.join(", "), cause }
        };
        let status = match failure {
            Failure::NotSent(cause) => return Ok(unreachable(cause)),
            Failure::Broken(cause) if repeatable => return Ok(unreachable(cause)),
            Failure::Broken(cause) => return Err(Error::Uncertain { method, cause }),
            Failure::Answered(status) => status,
        };
        self.ever_answered.store(true, Ordering::Relaxed);
        let (code, message) = (status.code(), status.message().to_owned());
        match code {
            Code::Unavailable => Ok(Error::Refused { method, code, message }),
            Code::Unknown | Code::DeadlineExceeded | Code::Cancelled => {
                let error = Error::Uncertain { method, cause: message };
                if repeatable { Ok(error) } else { Err(error) }
            }
            _ => Err(Error::Refused { method, code, message }),
        }
    }

    /// A master that has answered lately, and if it can be, the leader. Asking first keeps a
    /// request that cannot be repeated away from a frozen master, whose kernel would accept it.
    async fn choose(&self, namespace: &str) -> std::result::Result<&Master, String> {
        if let [only] = &self.all[..] {
            return Ok(only);
        }
        let standing = self.choice().filter(|(_, when)| when.elapsed() < CHOICE_LASTS);
        if let Some((index, _)) = standing {
            return Ok(&self.all[index]);
        }
        let (quickest, _) = select_ok((0..self.all.len()).map(|i| Box::pin(self.probe(i)))).await?;
        let leader = timeout(LEADER_SEARCH, self.leader(quickest, namespace)).await;
        let index = leader.ok().flatten().unwrap_or(quickest);
        *self.choice() = Some((index, Instant::now()));
        Ok(&self.all[index])
    }

    async fn probe(&self, index: usize) -> std::result::Result<usize, String> {
        let answer = self.all[index].stub.clone().who_am_i(self.request(v1::Everything {})).await;
        match answer.map_err(Failure::from) {
            Ok(_) | Err(Failure::Answered(_)) => Ok(index),
            Err(Failure::NotSent(cause) | Failure::Broken(cause)) => Err(cause),
        }
    }

    /// The leader, if it is one of those given and answers. Credentials go to no other address.
    async fn leader(&self, ask: usize, namespace: &str) -> Option<usize> {
        let request = self.request(v1::NamespaceRequest { namespace: namespace.into() });
        let status = self.all[ask].stub.clone().get_status(request).await.ok()?.into_inner();
        let leader = status.masters.iter().find(|m| m.leads.contains(&status.partition))?;
        let index = self.all.iter().position(|master| master.address == leader.address)?;
        if index == ask { Some(index) } else { self.probe(index).await.ok() }
    }

    fn request<M>(&self, message: M) -> Request<M> {
        let mut headers = self.headers.clone();
        // One that fits no header is left out, and the master then asks for a token.
        if let Some(source) = &self.token_source
            && let Ok(mut value) =
                AsciiMetadataValue::try_from(format!("Bearer {}", source().trim()))
        {
            value.set_sensitive(true);
            headers.insert("authorization", value);
        }
        Request::from_parts(headers, Extensions::default(), message)
    }

    fn choice(&self) -> std::sync::MutexGuard<'_, Option<(usize, Instant)>> {
        self.chosen.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
