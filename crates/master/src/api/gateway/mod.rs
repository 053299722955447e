//! The service for direct workers. Every master has it, whoever leads.
//!
//! This is transport: `duely-gateway` decides what a stream's messages call for.

mod etcd;
mod leader;
mod logs;
mod shared;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use duely_proto::direct::gateway_server::Gateway;
use duely_proto::direct::{
    FromWorker, ItemRange, Items, Lines, ReadItemsRequest, ReadOutcomesRequest, ToWorker,
    worker_message,
};
use duely_proto::{AttemptToken, RunId, wire};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use self::leader::Route;
use self::shared::Shared;
use super::Caller;
use super::error::Result;
use super::shared::Api;
use crate::link::{Replies, caller};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// The gRPC service. Each request must carry its [`Caller`] in its extensions.
pub(super) struct GatewayService(Arc<Shared>);

impl GatewayService {
    pub fn new(api: &Arc<Api>) -> anyhow::Result<GatewayService> {
        Shared::new(api).map(Arc::new).map(GatewayService)
    }

    /// The attempt that a token names, and the way to its leader.
    fn attempt(&self, caller: Caller, token: &str) -> Result<(wire::AttemptRef, Route)> {
        let attempt = AttemptToken::decode(token)
            .ok_or_else(|| Status::invalid_argument("token: it is not from a start"))?;
        let partition = self.0.links.partition(RunId(attempt.run).partition())?;
        Ok((attempt, Route { shared: self.0.clone(), partition, caller }))
    }
}

#[tonic::async_trait]
impl Gateway for GatewayService {
    type OpenStream = Replies<ToWorker>;
    type ReadItemsStream = Replies<Items>;
    type ReadOutcomesStream = Replies<Lines>;

    async fn open(
        &self,
        request: Request<Streaming<FromWorker>>,
    ) -> Result<Response<Self::OpenStream>> {
        let (caller, mut incoming) = (caller(&request)?, request.into_inner());
        let first = tokio::time::timeout(HELLO_TIMEOUT, incoming.message()).await;
        let first = first.map_err(|_| Status::deadline_exceeded("no hello came"))??;
        let mut messages = first.unwrap_or_default().messages.into_iter();
        let Some(worker_message::Kind::Hello(hello)) = messages.next().and_then(|it| it.kind)
        else {
            return Err(Status::invalid_argument("a stream must begin with a hello"));
        };
        let hello = duely_gateway::link_hello(hello).map_err(Status::invalid_argument)?;
        let worker = hello.worker.clone().unwrap_or_default();
        caller.require_namespace(&worker.namespace)?;
        let namespace = self.0.api.namespace(&worker.namespace).await?;
        let partition = self.0.links.partition(namespace.partition)?;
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
}
