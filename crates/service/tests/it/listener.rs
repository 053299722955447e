use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use duely_service::{Limits, Listener, guard, install_crypto};
use reqwest::{Certificate, Client, ClientBuilder, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Barrier;
use tokio_util::sync::CancellationToken;

async fn bind() -> Listener {
    Listener::bind("127.0.0.1:0").await.unwrap()
}

fn serve(listener: Listener) -> SocketAddr {
    let address = listener.local_addr();
    let router = guard(Router::new().route("/", get(|| async { "hello" })), &[]);
    tokio::spawn(listener.serve(router, CancellationToken::new()));
    address
}

fn client() -> ClientBuilder {
    install_crypto();
    Client::builder().no_proxy()
}

async fn is_closed(mut stream: TcpStream) -> bool {
    let mut rest = Vec::new();
    tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut rest)).await.is_ok()
}

#[tokio::test]
async fn one_port_serves_both_protocols_and_refuses_other_sites() {
    let url = format!("http://{}/", serve(bind().await));
    let h2 = client().http2_prior_knowledge();
    for (client, version) in [(client(), Version::HTTP_11), (h2, Version::HTTP_2)] {
        let client = client.build().unwrap();
        let response = client.get(&url).send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.version()), (200, version));
        let foreign = client.get(&url).header("origin", "http://other.example");
        assert_eq!(foreign.send().await.unwrap().status(), 403);
    }
}

#[tokio::test]
async fn tls_negotiates_http2() {
    let dir = tempfile::tempdir().unwrap();
    let args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
                -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl").args(args.split(' ')).current_dir(&dir).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let (cert, key) = (dir.path().join("cert"), dir.path().join("key"));

    let swapped = bind().await.with_tls(&key, &cert).err().unwrap().to_string();
    assert!(swapped.contains("holds no PEM certificate"), "{swapped}");

    let address = serve(bind().await.with_tls(&cert, &key).unwrap());
    let root = Certificate::from_pem(&std::fs::read(cert).unwrap()).unwrap();
    let client = client().tls_certs_only([root]).build().unwrap();
    let response = client.get(format!("https://{address}/")).send().await.unwrap();
    assert_eq!((response.status().as_u16(), response.version()), (200, Version::HTTP_2));
}

#[tokio::test]
async fn a_client_that_never_finishes_a_request_is_dropped() {
    let limits = Limits { header_timeout: Duration::from_millis(50), ..Limits::default() };
    let address = serve(bind().await.with_limits(limits));
    for start in ["", "PRI * HT", "GET / HTTP/1.1\r\nHost: loc"] {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(start.as_bytes()).await.unwrap();
        assert!(is_closed(stream).await, "{start:?}");
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed() {
    let header_timeout = Duration::from_secs(600);
    let limits = Limits { connections: 1, header_timeout, ..Limits::default() };
    let address = serve(bind().await.with_limits(limits));
    let _first = TcpStream::connect(address).await.unwrap();
    assert!(is_closed(TcpStream::connect(address).await.unwrap()).await);
}

#[tokio::test]
async fn a_request_under_way_finishes_after_the_stop() {
    let limits = Limits { grace: Duration::from_secs(60), ..Limits::default() };
    let listener = bind().await.with_limits(limits);
    let url = format!("http://{}/", listener.local_addr());
    let (stop, meet) = (CancellationToken::new(), Arc::new(Barrier::new(2)));
    let handler = {
        let meet = meet.clone();
        move || async move {
            meet.wait().await;
            meet.wait().await;
            "done"
        }
    };
    let server = tokio::spawn(listener.serve(Router::new().route("/", get(handler)), stop.clone()));
    let response = tokio::spawn(client().build().unwrap().get(url).send());
    meet.wait().await;
    stop.cancel();
    tokio::task::yield_now().await;
    meet.wait().await;
    assert_eq!(response.await.unwrap().unwrap().text().await.unwrap(), "done");
    server.await.unwrap();
}

#[tokio::test]
async fn a_connection_accepted_just_before_the_stop_gets_its_answer() {
    let limits = Limits { grace: Duration::from_secs(120), ..Limits::default() };
    let (listener, stop) = (bind().await.with_limits(limits), CancellationToken::new());
    let address = listener.local_addr();
    tokio::spawn(listener.serve(Router::new().route("/", get("hello")), stop.clone()));
    let mut early = TcpStream::connect(address).await.unwrap();
    // Connections are accepted in order, and an idle one closes at the stop.
    let mut later = TcpStream::connect(address).await.unwrap();
    let request = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n";
    later.write_all(request).await.unwrap();
    later.read_u8().await.unwrap();
    stop.cancel();
    assert!(is_closed(later).await);

    early.write_all(request).await.unwrap();
    let mut answer = String::new();
    early.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("hello"), "{answer}");
}
