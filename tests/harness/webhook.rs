//! A webhook on loopback that takes every post.

use std::sync::Arc;

use axum::{Router, http::HeaderMap};
use parking_lot::Mutex;

use super::{Value, eventually};

pub struct Webhook {
    pub url: String,
    posts: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
}

impl Webhook {
    pub async fn start() -> Self {
        let posts = Arc::new(Mutex::new(Vec::new()));
        let all = posts.clone();
        let note = move |headers: HeaderMap, body: String| {
            all.lock().push((headers, serde_json::from_str::<Value>(&body).unwrap()));
            std::future::ready(())
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let routes: Router = Router::new().fallback(note);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, posts }
    }

    /// Every post, once one has said that the task is completed.
    pub async fn until_completed(&self) -> Vec<(HeaderMap, Value)> {
        let completes = |body: &Value| body["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED";
        eventually("the end is posted", async || self.posts.lock().iter().any(|(_, body)| completes(body))).await;
        self.posts.lock().clone()
    }
}
