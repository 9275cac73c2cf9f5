//! What every request goes through: who sent it, whether they may send another, and its line in the audit.

use std::{future::Future, sync::Arc};

use tonic::{Request, Response, Status};

use crate::trust::Caller;

/// How much of a request and of a refusal the audit has.
const MAX_DETAIL: usize = 500;

/// It is in the extensions of each request. `None` for a certificate that stands for no user.
pub type Identity = Option<Arc<Caller>>;

fn admit<T>(request: &Request<T>) -> Result<Arc<Caller>, Status> {
    let stranger = || {
        Status::permission_denied("your certificate stands for no user here; the operator lists them in rprofd.toml")
    };
    let caller = request.extensions().get::<Identity>().cloned().flatten().ok_or_else(stranger)?;
    caller.account.charge_request()?;
    Ok(caller)
}

/// The line of a request, which is written when it is dropped, so also if the request is cancelled.
struct Line {
    method: &'static str,
    caller: Identity,
    detail: String,
    outcome: String,
}

impl Line {
    fn new<T>(method: &'static str, request: &Request<T>, detail: String) -> Self {
        Self {
            method,
            caller: request.extensions().get::<Identity>().cloned().flatten(),
            detail,
            outcome: "cancelled".to_owned(),
        }
    }

    fn end<T>(mut self, outcome: Result<T, Status>) -> Result<T, Status> {
        self.outcome = outcome
            .as_ref()
            .map_or_else(|status| format!("{:?}: {}", status.code(), status.message()), |_| "ok".to_owned());
        outcome
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let [request, outcome] =
            [&self.detail, &self.outcome].map(|text| &text[..text.floor_char_boundary(MAX_DETAIL)]);
        let (uid, from) = (
            self.caller.as_ref().map(|caller| caller.uid),
            self.caller.as_ref().map_or("a stranger", |caller| &caller.origin),
        );
        tracing::info!(target: "audit", method = self.method, uid, from, request, outcome);
    }
}

/// `describe` gives what the audit says of the request.
pub async fn serve<T, R, F: Future<Output = Result<R, Status>>>(
    method: &'static str,
    request: Request<T>,
    describe: impl FnOnce(&T) -> String,
    work: impl FnOnce(Arc<Caller>, T) -> F,
) -> Result<Response<R>, Status> {
    let line = Line::new(method, &request, describe(request.get_ref()));
    let outcome = match admit(&request) {
        Ok(caller) => work(caller, request.into_inner()).await,
        Err(status) => Err(status),
    };
    line.end(outcome).map(Response::new)
}

/// For the services that libraries bring.
pub fn guard(service: &'static str) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone {
    move |request| Line::new(service, &request, String::new()).end(admit(&request)).map(|_| request)
}
