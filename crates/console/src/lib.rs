//! The web console's files, built into the master.
//!
//! `dist/` is built from `console/` and committed, so that cargo alone gives a working console.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

/// Nothing inline, nothing from elsewhere, and no other page may frame the console.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; \
                              frame-ancestors 'none'; object-src 'none'";

struct File {
    path: &'static str,
    content_type: &'static str,
    bytes: &'static [u8],
}

macro_rules! embed {
    ($path:literal, $content_type:literal) => {
        File {
            path: $path,
            content_type: $content_type,
            bytes: include_bytes!(concat!("../dist/", $path)),
        }
    };
}

static FILES: [File; 7] = [
    embed!("index.html", "text/html; charset=utf-8"),
    embed!("assets/console.js", "text/javascript; charset=utf-8"),
    embed!("assets/style.css", "text/css; charset=utf-8"),
    embed!("assets/icon.svg", "image/svg+xml"),
    embed!("assets/inter-latin-wght-normal.woff2", "font/woff2"),
    embed!("assets/jetbrains-mono-latin-wght-normal.woff2", "font/woff2"),
    embed!("assets/licenses.txt", "text/plain; charset=utf-8"),
];

/// Serves the console at `/` and its files under `/assets/`. It has no fallback, since the
/// console's pages are URL fragments, and it needs no token, since the files hold no data.
pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, file| {
        let tag = format!("\"{:08x}-{:x}\"", crc32fast::hash(file.bytes), file.bytes.len());
        let handler = move |request: HeaderMap| async move { file.answer(&tag, &request) };
        router.route(&file.route(), get(handler))
    })
}

impl File {
    fn route(&self) -> String {
        format!("/{}", self.path.trim_end_matches("index.html"))
    }

    /// File names stay the same from release to release, so browsers revalidate on every load.
    fn answer(&self, tag: &str, request: &HeaderMap) -> Response {
        let headers = [
            (header::CONTENT_TYPE, self.content_type),
            (header::ETAG, tag),
            (header::CACHE_CONTROL, "no-cache"),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
        ];
        let known = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
        if known.is_some_and(|tags| tags.contains(tag)) {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        } else {
            (headers, self.bytes).into_response()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use axum::body::{Body, to_bytes};
    use axum::http::Request;
    use tower::ServiceExt;

    use super::*;

    async fn fetch(path: &str, known: &str) -> Response {
        let request = Request::get(path).header(header::IF_NONE_MATCH, known);
        router().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
    }

    #[tokio::test]
    async fn every_built_file_is_served_under_the_content_policy() {
        let dist = Path::new(env!("CARGO_MANIFEST_DIR")).join("dist");
        let assets = std::fs::read_dir(dist.join("assets")).unwrap().map(|entry| {
            let entry = entry.unwrap();
            (format!("/assets/{}", entry.file_name().display()), entry.path())
        });
        for (route, path) in assets.chain([("/".to_owned(), dist.join("index.html"))]) {
            let response = fetch(&route, "").await;
            assert_eq!(response.status(), StatusCode::OK, "{route}");
            assert_eq!(response.headers()[header::CONTENT_SECURITY_POLICY], CONTENT_POLICY);
            let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
            assert!(body == std::fs::read(path).unwrap(), "{route}");
        }
        assert_eq!(fetch("/assets/other.js", "").await.status(), StatusCode::NOT_FOUND);
    }

    #[tokio::test]
    async fn a_file_that_the_browser_has_is_not_sent_again() {
        let first = fetch("/", "").await;
        let tag = first.headers()[header::ETAG].to_str().unwrap();
        assert_eq!(fetch("/", tag).await.status(), StatusCode::NOT_MODIFIED);
        assert_eq!(fetch("/assets/console.js", tag).await.status(), StatusCode::OK);
    }
}
