//! The back end's tests. `contract!` runs a test on both implementations.

/// Makes each `async fn name(&Fixture)` a test on the embedded back end and on Kafka and etcd.
macro_rules! contract {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $name() {
                super::$name(&crate::support::Fixture::embedded()).await;
            })*
        }
        mod real {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $name() {
                super::$name(&crate::support::Fixture::shared()).await;
            })*
        }
    };
}

mod args;
mod consumers;
mod coordination;
mod files;
mod groups;
mod interop;
mod logs;
mod outages;
mod security;
mod support;
