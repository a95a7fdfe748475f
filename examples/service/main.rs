//! An HTTP service that runs its clients' scripts in Lua 5.1, a C library that they can crash, hang or take over.
//!
//! ```sh
//! curl -d 'return 6 * 7' http://127.0.0.1:8080/run/500     # with a limit of 500 ms
//! curl http://127.0.0.1:8080/stats
//! ```
//!
//! Each script runs in a sandbox, in a process that has seen no other. So a bad one costs only its own
//! request. Ctrl-C or SIGTERM lets the open requests finish. It needs Linux.

mod lua;
#[cfg(all(test, target_os = "linux", not(procworker_posix)))]
mod tests;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use lua::LuaProxy;
use procworker::{ErrorKind, EventKind, Recycle, Sandbox};
use std::error::Error;
use std::time::Duration;

const WORKERS: usize = 2;
const MAX_QUEUE: usize = 16;
const LONGEST_LIMIT: Duration = Duration::from_secs(60);

#[tokio::main]
async fn serve(address: &str) -> Result<(), Box<dyn Error>> {
    let spec = LuaProxy::new()
        .sandbox(Sandbox::new())
        .template()
        .pool(WORKERS)
        .recycle(Recycle::new().after_calls(1))
        .max_queue(MAX_QUEUE)
        // A script that is stuck inside one C function never looks whether it is cancelled.
        .cancel_grace(Duration::from_secs(5))
        .memory_limit(512 << 20)
        .on_event(|event| {
            if let EventKind::Crashed(_) = event.kind {
                eprintln!("{event}");
            }
        });
    let lua = spec.start().await?;

    let routes = axum::Router::new().route("/run/{limit}", post(run)).route("/stats", get(stats));
    let listener = tokio::net::TcpListener::bind(address).await?;
    let end = end_request()?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, routes.with_state(lua.clone())).with_graceful_shutdown(end).await?;
    Ok(lua.handle().stop(Duration::from_secs(10)).await?)
}

/// If the client hangs up, this future is dropped, and that cancels the call.
async fn run(
    State(lua): State<LuaProxy>,
    Path(millis): Path<u64>,
    script: String,
) -> (StatusCode, String) {
    let lua = lua.with_timeout(Duration::from_millis(millis).min(LONGEST_LIMIT));
    let error = match lua.send().eval(&script).cancel_on_drop().await {
        Ok(value) => return (StatusCode::OK, value + "\n"),
        Err(error) => error,
    };
    let status = match error.kind() {
        _ if !error.may_have_run() => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Failed => StatusCode::BAD_REQUEST,
        ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, format!("{error}\n"))
}

async fn stats(State(lua): State<LuaProxy>) -> String {
    format!("{:?}\n", lua.handle().stats())
}

/// Resolves at Ctrl-C, or at the SIGTERM with which a service is asked to end.
fn end_request() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_break()?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    serve(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8080"))
}
