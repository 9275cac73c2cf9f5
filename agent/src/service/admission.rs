//! Admission and audit. Every request passes through here, which identifies its sender, applies the sender's rate
//! limit, and writes one line to the audit log.

use std::{future::Future, sync::Arc};

use tonic::{Request, Response, Status};

use crate::trust::Caller;

/// The most bytes of a request's description, and of its outcome, that the audit log keeps.
const MAX_AUDIT_TEXT_LEN: usize = 500;

/// The sender of a request, which tonic puts in the request's extensions. `None` stands for a client whose certificate
/// is mapped to no user.
pub type Identity = Option<Arc<Caller>>;

/// Returns the sender of a request, if the sender is a known user and within their rate limit.
fn admit<T>(request: &Request<T>) -> Result<Arc<Caller>, Status> {
    let unknown_certificate = || {
        Status::permission_denied("your certificate stands for no user here; the operator lists them in rprofd.toml")
    };
    let caller = request.extensions().get::<Identity>().cloned().flatten().ok_or_else(unknown_certificate)?;
    caller.account.charge_request()?;
    Ok(caller)
}

/// The audit log's line for one request. It is written on drop, so that a cancelled request is logged too.
struct AuditEntry {
    method: &'static str,
    caller: Identity,
    description: String,
    outcome: String,
}

impl AuditEntry {
    fn new<T>(method: &'static str, request: &Request<T>, description: String) -> Self {
        Self {
            method,
            caller: request.extensions().get::<Identity>().cloned().flatten(),
            description,
            outcome: "cancelled".to_owned(),
        }
    }

    /// Logs the request with its outcome, and returns the outcome unchanged.
    fn finish<T>(mut self, outcome: Result<T, Status>) -> Result<T, Status> {
        self.outcome = outcome
            .as_ref()
            .map_or_else(|status| format!("{:?}: {}", status.code(), status.message()), |_| "ok".to_owned());
        outcome
    }
}

impl Drop for AuditEntry {
    fn drop(&mut self) {
        let [request, outcome] =
            [&self.description, &self.outcome].map(|text| &text[..text.floor_char_boundary(MAX_AUDIT_TEXT_LEN)]);
        let uid = self.caller.as_ref().map(|caller| caller.uid);
        let from = self.caller.as_ref().map_or("a stranger", |caller| &caller.origin);
        tracing::info!(target: "audit", method = self.method, uid, from, request, outcome);
    }
}

/// Admits a request, runs `handler` on it, and logs the outcome. `describe` gives the audit log's description of the
/// request.
pub async fn serve<T, R, F: Future<Output = Result<R, Status>>>(
    method: &'static str,
    request: Request<T>,
    describe: impl FnOnce(&T) -> String,
    handler: impl FnOnce(Arc<Caller>, T) -> F,
) -> Result<Response<R>, Status> {
    let entry = AuditEntry::new(method, &request, describe(request.get_ref()));
    let outcome = match admit(&request) {
        Ok(caller) => handler(caller, request.into_inner()).await,
        Err(status) => Err(status),
    };
    entry.finish(outcome).map(Response::new)
}

/// Returns an interceptor that admits and logs the requests of a service that a library implements, such as health
/// checks and reflection.
pub fn interceptor(service: &'static str) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone {
    move |request| AuditEntry::new(service, &request, String::new()).finish(admit(&request)).map(|_| request)
}
