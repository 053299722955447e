//! The client against scripted masters: whom it asks, and what it repeats.

mod scripted;

use std::time::Duration;

use duely_client::{Client, Code, Error, NewRun, v1};
use scripted::{Scripted, closed_port, frozen};

#[tokio::test]
async fn it_passes_over_dead_and_frozen_masters() {
    let (frozen, _listener) = frozen().await;
    let live = Scripted::start([]).await;
    let client = Client::builder([closed_port().await, frozen, live.address()]).build().unwrap();
    assert_eq!(client.submit(NewRun::of("a")).await.unwrap().id, "r-1");
    assert_eq!(live.submissions().len(), 1);
}

#[tokio::test]
async fn a_request_that_did_nothing_is_repeated() {
    let master = Scripted::start([Code::Unavailable, Code::Unavailable]).await;
    let client = Client::builder([master.address()]).build().unwrap();
    client.submit(NewRun::of("a")).await.unwrap();
    assert_eq!(master.submissions().len(), 3);
}

#[tokio::test]
async fn a_submission_of_unknown_fate_is_repeated_only_if_every_run_has_a_key() {
    let master = Scripted::start([Code::Unknown, Code::Unknown]).await;
    let client = Client::builder([master.address()]).build().unwrap();

    let error = client.submit_all([NewRun::of("a").key("k"), NewRun::of("a")]).await.unwrap_err();
    assert!(matches!(error, Error::Uncertain { method: "Submit", .. }), "{error}");
    assert_eq!(master.submissions().len(), 1);

    client.submit(NewRun::of("a").key("k")).await.unwrap();
    assert_eq!(master.submissions().len(), 3);
}

#[tokio::test]
async fn a_refusal_is_final() {
    let master = Scripted::start([Code::NotFound]).await;
    let client = Client::builder([master.address()]).build().unwrap();
    let error = client.submit(NewRun::of("a").key("k")).await.unwrap_err();
    assert_eq!((error.code(), master.submissions().len()), (Some(Code::NotFound), 1));
}

#[tokio::test]
async fn requests_carry_the_namespace_the_token_and_the_user() {
    let master = Scripted::start([]).await;
    let builder = Client::builder([master.address()]).namespace("shop");
    let client = builder.token("s3cret\n").user("zoë\r\nx: y").build().unwrap();
    client.submit(NewRun::of("a").param("n", 7).input(&[1, 2]).unwrap()).await.unwrap();

    let (headers, request) = master.submissions().remove(0);
    assert_eq!(headers["authorization"], "Bearer s3cret");
    assert_eq!(headers["x-duely-user"], "zo???x: y");
    let v1::Submission { params, input, .. } = &request.runs[0];
    assert_eq!((&*request.namespace, &*params["n"], &**input), ("shop", "7", "[1,2]"));
}

#[tokio::test]
async fn with_no_master_the_error_names_the_addresses() {
    let address = closed_port().await;
    let client = Client::builder([&address]).patience(Duration::ZERO).build().unwrap();
    let error = client.submit(NewRun::of("a")).await.unwrap_err();
    assert!(matches!(&error, Error::Unreachable { servers, .. } if *servers == address), "{error}");
}
