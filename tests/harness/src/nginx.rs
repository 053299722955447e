//! nginx as a gRPC load balancer.

use std::net::TcpStream;
use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::{Process, cached, free_port, temp_dir};

/// An nginx on loopback. It dereferences to its [`Process`].
pub struct Nginx {
    process: Process,
    address: String,
    _dir: TempDir,
}

impl Nginx {
    /// Starts it in front of comma-separated servers, and waits until it listens. It drops any
    /// connection or stream that is quiet for `idle`, and otherwise has nginx's defaults.
    pub fn before(servers: &str, idle: Duration) -> Self {
        let (dir, address) = (temp_dir(), format!("127.0.0.1:{}", free_port()));
        let servers: String = servers.split(',').map(|it| format!("server {it};")).collect();
        let timeouts = ["keepalive", "client_header", "client_body", "grpc_read", "grpc_send"]
            .map(|name| format!("{name}_timeout {}ms;", idle.as_millis()))
            .concat();
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr info; events {{}}
             http {{
               access_log off; {temp_paths} {timeouts}
               upstream masters {{ {servers} }}
               server {{ listen {address} http2; location / {{ grpc_pass grpc://masters; }} }}
             }}"
        );
        std::fs::write(dir.path().join("nginx.conf"), config).expect("nginx's config");
        let mut command = Command::new(cached("bin/nginx"));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
        let process = Process::spawn("nginx", command, dir.path());
        process.wait_until("listen", || TcpStream::connect(&address).is_ok());
        Self { process, address, _dir: dir }
    }

    /// The `HOST:PORT` to connect to.
    pub fn address(&self) -> &str {
        &self.address
    }
}

impl Deref for Nginx {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
