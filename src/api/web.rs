//! The console. Its files are in `web/`, and a release build has them inside.

use axum::{
    Router,
    extract::Path,
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{http::text, openapi::Routes};

/// The pages are one document, which shows what its path names.
const PAGES: [&str; 7] = ["/", "/directory", "/directory/{kind}/{id}", "/tasks", "/tasks/{id}", "/audit", "/guide"];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(rust_embed::Embed)]
#[folder = "web"]
struct Files;

pub fn routes(routes: &mut Routes) {
    let page = get(async |head: Parts| file("index.html", &head));
    let asset = get(async |Path(path): Path<String>, head: Parts| file(&path, &head));
    routes.merge(
        PAGES.into_iter().fold(Router::new(), |all, path| all.route(path, page.clone())).route("/web/{*path}", asset),
    );
}

fn file(path: &str, head: &Parts) -> Response {
    let Some(file) = Files::get(path) else { return super::unserved().into_response() };
    let tag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..16]));
    let headers = [
        (header::CONTENT_TYPE, &*format!("{}; charset=utf-8", file.metadata.mimetype())),
        (header::ETAG, &tag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    match text(head, "if-none-match").is_some_and(|known| known.contains(&tag)) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, file.data).into_response(),
    }
}
