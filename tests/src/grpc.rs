//! A generic gRPC client. It knows nothing of rprofd's schema, and learns that through server reflection.

use std::process::Command;

use crate::{tools, workspace};

/// Adds the words and the environment that run the client to `wrapper`, a command such as `env` or `nsenter`.
/// `grpc_call.py` describes the arguments that must follow.
pub fn client(wrapper: &mut Command) -> &mut Command {
    wrapper.arg("python3").arg(workspace().join("tests/src/grpc_call.py")).env("PYTHONPATH", tools::python_path())
}
