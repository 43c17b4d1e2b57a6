//! Refusing a request that the gateway and the server could read differently.

use listenmux_wire::{Request, RpcError, ambiguity};

/// A judgement binds the server only if it reads the same one request.
pub fn check_one_reading(request: &Request) -> Result<(), RpcError> {
    if request.is_batch() {
        return Err(RpcError::invalid_request("batches are not allowed"));
    }
    ambiguity::check(request.body())
}
