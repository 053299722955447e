//! The service for direct workers. Every master has it, whoever leads.
//!
//! This is transport: `duely-gateway` decides what a stream's messages call for.

mod etcd;
mod leader;
mod logs;
mod shared;
mod stream;

use std::sync::Arc;

use duely_proto::direct::gateway_server::Gateway;
use duely_proto::direct::{
    FromWorker, ItemRange, Items, Lines, ReadItemsRequest, ReadOutcomesRequest, ReadStepsRequest,
    ReadValueRequest, StepRecords, ToWorker, ValuePiece, WrittenValue, worker_message,
};
use duely_proto::{RunId, wire};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use self::leader::Route;
use self::shared::Shared;
use super::Caller;
use super::error::Result;
use super::shared::Api;
use crate::link::values::Uploads;
use crate::link::{Replies, attempt_of, caller, first_message, partition_numbered};

/// The gRPC service. Each request must carry its [`Caller`] in its extensions.
pub(super) struct GatewayService(Arc<Shared>);

impl GatewayService {
    pub fn new(api: &Arc<Api>, uploads: Arc<Uploads>) -> anyhow::Result<GatewayService> {
        Shared::new(api, uploads).map(Arc::new).map(GatewayService)
    }

    /// The attempt that a token names, and the way to its leader.
    fn attempt(&self, caller: Caller, token: &str) -> Result<(wire::AttemptRef, Route)> {
        let attempt = attempt_of(token)?;
        let partition = partition_numbered(&self.0.api.master, RunId(attempt.run).partition())?;
        Ok((attempt, Route { shared: self.0.clone(), partition, caller }))
    }
}

#[tonic::async_trait]
impl Gateway for GatewayService {
    type OpenStream = Replies<ToWorker>;
    type ReadItemsStream = Replies<Items>;
    type ReadOutcomesStream = Replies<Lines>;
    type ReadStepsStream = Replies<StepRecords>;
    type ReadValueStream = Replies<Lines>;

    async fn open(
        &self,
        request: Request<Streaming<FromWorker>>,
    ) -> Result<Response<Self::OpenStream>> {
        let (caller, mut incoming) = (caller(&request)?, request.into_inner().boxed());
        let mut messages = first_message(&mut incoming).await?.messages.into_iter();
        let Some(worker_message::Kind::Hello(hello)) = messages.next().and_then(|it| it.kind)
        else {
            return Err(Status::invalid_argument("a stream must begin with a hello"));
        };
        let hello = duely_gateway::link_hello(hello).map_err(Status::invalid_argument)?;
        let worker = hello.worker.clone().unwrap_or_default();
        caller.require_in(super::auth::Need::Worker, &worker.namespace)?;
        let namespace = self.0.api.namespace(&worker.namespace).await?;
        let partition = partition_numbered(&self.0.api.master, namespace.partition)?;
        let rest = futures::stream::iter([Ok(FromWorker { messages: messages.collect() })]);
        let route = Route { shared: self.0.clone(), partition, caller };
        Ok(Response::new(stream::serve(route, worker, hello, rest.chain(incoming).boxed())))
    }

    async fn read_items(
        &self,
        request: Request<ReadItemsRequest>,
    ) -> Result<Response<Self::ReadItemsStream>> {
        let (attempt, route) = self.attempt(caller(&request)?, &request.get_ref().token)?;
        let ItemRange { list, first, count, batched } = request.get_ref().range.unwrap_or_default();
        let range = Some(wire::ItemRange { list, first, count, batched });
        let chunks = route.read_items(wire::ReadItemsRequest { attempt: Some(attempt), range });
        let chunks = chunks.await?.map_ok(|wire::Items { first, items }| Items { first, items });
        Ok(Response::new(chunks.boxed()))
    }

    async fn read_outcomes(
        &self,
        request: Request<ReadOutcomesRequest>,
    ) -> Result<Response<Self::ReadOutcomesStream>> {
        let (attempt, route) = self.attempt(caller(&request)?, &request.get_ref().token)?;
        let blocks = route.read_outcomes(attempt).await?;
        Ok(Response::new(blocks.map_ok(|wire::Lines { data }| Lines { data }).boxed()))
    }

    async fn read_steps(
        &self,
        request: Request<ReadStepsRequest>,
    ) -> Result<Response<Self::ReadStepsStream>> {
        let (_, route) = self.attempt(caller(&request)?, &request.get_ref().token)?;
        route.read_steps(request.into_inner()).await.map(Response::new)
    }

    async fn read_value(
        &self,
        request: Request<ReadValueRequest>,
    ) -> Result<Response<Self::ReadValueStream>> {
        let (_, route) = self.attempt(caller(&request)?, &request.get_ref().token)?;
        route.read_value(request.into_inner()).await.map(Response::new)
    }

    async fn write_value(
        &self,
        request: Request<Streaming<ValuePiece>>,
    ) -> Result<Response<WrittenValue>> {
        let caller = caller(&request)?;
        // A value that breaks off must not reach the leader as a shorter one.
        let upload = self.0.uploads.receive(request.into_inner().boxed()).await?;
        let (_, route) = self.attempt(caller, &upload.token)?;
        route.write_value(upload).await.map(Response::new)
    }
}
