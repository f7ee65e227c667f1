//! The life of a child: it answers requests until the host has gone.

use std::convert::Infallible;
use std::env;
use std::process::ExitCode;

use tenon_plugin_api::{Result, ensure, error};
use tenon_transport::Message;

use super::protocol::{Answer, Request, SERVE_FLAG, VERSION, answer};
use super::serve_backend::ServedBackend;
use super::serve_operator::ServedOperator;
use crate::error::CallError;

/// Lets this program be the child that its isolated plugins run in. Call it first in `main`, and
/// exit with the status if there is one. A child calls `start_log` with whether to be verbose.
///
/// A program that does not call this isolates plugins in `tenon`, which lacks its built-ins.
pub fn serve_if_child(start_log: impl FnOnce(bool)) -> Option<ExitCode> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let (version, rest) = match &arguments[..] {
        [flag, version, rest @ ..] if flag == SERVE_FLAG => (version, rest),
        _ => {
            crate::set_program(env::current_exe().ok()?);
            return None;
        }
    };
    start_log(!rest.is_empty());
    let Err(why) = serve(&version.to_string_lossy());
    tracing::error!("{why}");
    Some(ExitCode::FAILURE)
}

/// Returns only if this process cannot serve the host that started it.
fn serve(host_version: &str) -> Result<Infallible> {
    ensure!(host_version == VERSION, "Tenon {VERSION} cannot run plugins for {host_version}");
    let mut served = Served::Nothing;
    let reply = |request| match dispatch(&mut served, request) {
        Ok(Message { body, blobs }) => Message { body: Ok(body), blobs },
        Err(error) => Message { body: Err(error), blobs: Vec::new() },
    };
    tenon_transport::serve(reply)
        .map_err(|why| error!("only Tenon itself uses {SERVE_FLAG}: {why}"))
}

/// What a child has loaded.
enum Served {
    Nothing,
    Backend(ServedBackend),
    Operator(ServedOperator),
}

fn dispatch(served: &mut Served, request: Message<Request>) -> Result<Answer, CallError> {
    let Message { body, blobs } = request;
    *served = match (body, &mut *served) {
        (Request::LoadBackend(load), _) => Served::Backend(ServedBackend::load(load)?),
        (Request::LoadOperator(entry), _) => Served::Operator(ServedOperator::load(&entry)?),
        (Request::Unload, _) => Served::Nothing,
        (Request::Backend(request), Served::Backend(backend)) => {
            return Ok(backend.answer(request, blobs)?);
        }
        (Request::Operator(request), Served::Operator(operator)) => {
            return operator.answer(request, &blobs);
        }
        _ => return Err(error!("no plugin of that kind is loaded").into()),
    };
    Ok(answer(())?)
}
