//! The master's end of a worker's link, and the calls that attempts make beside it.
//!
//! This is transport. It checks who may speak for a namespace and answers pings; every other
//! message is the core's. When a token is revoked, the API's gate ends what its worker sends.

mod calls;
pub(crate) mod maps;
pub(crate) mod open;
pub(crate) mod steps;
pub(crate) mod values;

use std::sync::Arc;

use duely_proto::direct::{
    self, ReadStepsRequest, ReadValueRequest, StepRecords, ValuePiece, WrittenValue,
};
use duely_proto::wire::link_server::Link;
use duely_proto::wire::{AttemptRef, FromWorker, Items, Lines, ReadItemsRequest, ToWorker};
use futures::StreamExt;
use tonic::{Request, Response, Streaming};

use self::calls::Result;
pub(crate) use self::calls::{
    Replies, attempt_of, caller, first_message, partition_numbered, replies_until,
};
use self::values::Uploads;
use crate::Master;

/// The gRPC service. Each request must carry its [`Caller`](crate::api::Caller) in its extensions.
pub struct LinkService {
    master: Master,
    uploads: Arc<Uploads>,
}

impl LinkService {
    /// A service for all of the master's partitions.
    pub fn new(master: Master) -> Self {
        Self { master, uploads: Arc::default() }
    }

    /// The bound on values that are being written, for the gateway to share.
    pub(crate) fn uploads(&self) -> Arc<Uploads> {
        self.uploads.clone()
    }
}

#[tonic::async_trait]
impl Link for LinkService {
    type OpenStream = Replies<ToWorker>;
    type ReadItemsStream = Replies<Items>;
    type ReadOutcomesStream = Replies<Lines>;
    type ReadStepsStream = Replies<StepRecords>;
    type ReadValueStream = Replies<direct::Lines>;

    async fn open(
        &self,
        request: Request<Streaming<FromWorker>>,
    ) -> Result<Response<Self::OpenStream>> {
        let (caller, incoming) = (caller(&request)?, request.into_inner().boxed());
        open::link(&self.master, caller, incoming).await.map(Response::new)
    }

    async fn read_items(
        &self,
        request: Request<ReadItemsRequest>,
    ) -> Result<Response<Self::ReadItemsStream>> {
        maps::items(&self.master, &caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn read_outcomes(
        &self,
        request: Request<AttemptRef>,
    ) -> Result<Response<Self::ReadOutcomesStream>> {
        let (caller, attempt) = (caller(&request)?, request.into_inner());
        maps::outcomes(&self.master, &caller, attempt).await.map(Response::new)
    }

    async fn read_steps(
        &self,
        request: Request<ReadStepsRequest>,
    ) -> Result<Response<Self::ReadStepsStream>> {
        steps::read(&self.master, &caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn read_value(
        &self,
        request: Request<ReadValueRequest>,
    ) -> Result<Response<Self::ReadValueStream>> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        values::read(&self.master, &caller, request).await.map(Response::new)
    }

    async fn write_value(
        &self,
        request: Request<Streaming<ValuePiece>>,
    ) -> Result<Response<WrittenValue>> {
        let caller = caller(&request)?;
        let upload = self.uploads.receive(request.into_inner().boxed()).await?;
        values::write(&self.master, &caller, upload).await.map(Response::new)
    }
}
