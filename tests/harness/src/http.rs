//! Just enough HTTP/1.1 for tests: a client that sends exactly what it is given, and a scripted
//! server for HTTP jobs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::listener::Listener;
use crate::{PATIENCE, eventually, lock};

/// Header names, in lower case, and values.
type Headers = Vec<(String, String)>;

/// An answer, received by the client or to be given by the [`Server`].
#[derive(Debug, Clone, Default)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The body, as text.
    pub body: String,
    headers: Headers,
    delay: Duration,
    endless: bool,
}

impl Response {
    /// An answer for the server to give.
    pub fn new(status: u16, body: &str) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    /// Adds a header.
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    /// Makes the server wait before it answers.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Makes the server follow the body with filler until the client hangs up.
    pub fn endless(self) -> Self {
        Self { endless: true, ..self }
    }

    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// What the [`Server`] received.
#[derive(Debug, Clone)]
pub struct Request {
    /// Such as `POST`.
    pub method: String,
    /// The path and the query.
    pub path: String,
    /// The body, as text.
    pub body: String,
    headers: Headers,
}

impl Request {
    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Sends a GET.
pub fn get(url: &str) -> io::Result<Response> {
    request("GET", url, &[], b"")
}

/// Sends a POST of JSON.
pub fn post(url: &str, json: &str) -> io::Result<Response> {
    request("POST", url, &[("content-type", "application/json")], json.as_bytes())
}

/// Sends a request to an `http://` URL. A `host` among the headers replaces the URL's.
pub fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> io::Result<Response> {
    let url = url.strip_prefix("http://").unwrap_or(url);
    let (address, path) = url.split_once('/').unwrap_or((url, ""));
    let mut head = format!("{method} /{path} HTTP/1.1\r\n");
    let length = body.len().to_string();
    let defaults = [("host", address), ("connection", "close"), ("content-length", &length)];
    let absent = |name| !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name));
    for (name, value) in defaults.iter().filter(|(name, _)| absent(name)).chain(headers) {
        head += &format!("{name}: {value}\r\n");
    }
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    // A server may refuse, and close, before it has read a large body.
    let _ = stream.write_all(&[head.as_bytes(), b"\r\n", body].concat());

    let mut input = BufReader::new(stream);
    let (line, headers) = read_head(&mut input)?;
    let status = line.split(' ').nth(1).and_then(|code| code.parse().ok());
    let status = status.ok_or_else(|| io::Error::other(format!("not HTTP: {line:?}")))?;
    let body = read_body(&mut input, &headers, u64::MAX)?;
    Ok(Response { status, body, headers, ..Response::default() })
}

/// A loopback server that records its requests.
pub struct Server {
    listener: Listener,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Gives these answers in turn, and the last one from then on.
    pub fn scripted(answers: impl IntoIterator<Item = Response>) -> Self {
        let answers: Vec<_> = answers.into_iter().collect();
        assert!(!answers.is_empty(), "a script needs an answer");
        Self::start(move |index, _| answers[index.min(answers.len() - 1)].clone())
    }

    /// Answers with a function of the request's number, from 0, and the request.
    pub fn start(answer: impl Fn(usize, &Request) -> Response + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let listener = Listener::start(move |stream| {
            let Ok(request) = read_request(&stream) else { return };
            let index = {
                let mut seen = lock(&seen);
                seen.push(request.clone());
                seen.len() - 1
            };
            let _ = respond(&stream, &answer(index, &request));
        });
        Self { listener, requests }
    }

    /// The URL of a path, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.listener.address)
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.requests).clone()
    }

    /// Waits until there have been at least `count` requests, and returns them all.
    #[track_caller]
    pub fn wait_requests(&self, count: usize) -> Vec<Request> {
        eventually(&format!("{count} HTTP requests"), PATIENCE, || {
            let requests = self.requests();
            if requests.len() >= count { Ok(requests) } else { Err(format!("{requests:?}")) }
        })
    }
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut input = BufReader::new(stream);
    let (line, headers) = read_head(&mut input)?;
    let mut words = line.split(' ').map(String::from);
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    Ok(Request { method, path, body: read_body(&mut input, &headers, 0)?, headers })
}

fn respond(mut stream: &TcpStream, response: &Response) -> io::Result<()> {
    std::thread::sleep(response.delay);
    let mut head = format!("HTTP/1.1 {} Scripted\r\nconnection: close\r\n", response.status);
    if !response.endless {
        head += &format!("content-length: {}\r\n", response.body.len());
    }
    for (name, value) in &response.headers {
        head += &format!("{name}: {value}\r\n");
    }
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(format!("{head}\r\n{}", response.body).as_bytes())?;
    if response.endless {
        // Far past any client's cap, and still an end for a client that has none.
        io::copy(&mut io::repeat(b'x').take(16 << 30), &mut stream)?;
    }
    Ok(())
}

fn find<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match input.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

fn read_head(input: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let first = read_line(input)?;
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(input)?.split_once(':') {
        headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
    }
    Ok((first, headers))
}

/// Reads a body, of at most `unstated` bytes if the headers give no length.
fn read_body(input: &mut impl BufRead, headers: &Headers, unstated: u64) -> io::Result<String> {
    let mut body = Vec::new();
    if find(headers, "transfer-encoding") == Some("chunked") {
        while let size @ 1.. =
            u64::from_str_radix(&read_line(input)?, 16).map_err(io::Error::other)?
        {
            input.by_ref().take(size).read_to_end(&mut body)?;
            read_line(input)?;
        }
    } else {
        let length = find(headers, "content-length").and_then(|length| length.parse().ok());
        input.take(length.unwrap_or(unstated)).read_to_end(&mut body)?;
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Proxy;

    #[test]
    fn the_server_follows_its_script_and_records_requests() {
        let busy = Response::new(503, "").with_header("Retry-After", "1");
        let server = Server::scripted([busy, Response::new(200, "[1]")]);
        assert_eq!(get(&server.url("/")).unwrap().header("retry-after"), Some("1"));
        for _ in 0..2 {
            assert_eq!(post(&server.url("/a?b"), "{}").unwrap().json()[0], 1);
        }
        let last = &server.wait_requests(3)[2];
        assert_eq!([&last.method, &last.path, &last.body], ["POST", "/a?b", "{}"]);
    }

    #[test]
    fn a_chunked_body_is_joined() {
        let headers = vec![("transfer-encoding".into(), "chunked".into())];
        let mut input = &b"2\r\nab\r\na\r\n0123456789\r\n0\r\n\r\n"[..];
        assert_eq!(read_body(&mut input, &headers, 0).unwrap(), "ab0123456789");
    }

    #[test]
    fn a_cut_proxy_passes_nothing_until_it_is_restored() {
        let server = Server::scripted([Response::new(204, "")]);
        let proxy = Proxy::to(&server.url(""));
        proxy.cut();
        assert!(get(&proxy.url()).is_err());
        proxy.restore();
        assert_eq!(get(&proxy.url()).unwrap().status, 204);
        assert_eq!(server.requests().len(), 1);
    }
}
