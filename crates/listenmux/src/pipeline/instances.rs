//! The step that sends a call to its user's own child or legacy session.

use crate::step::{Answering, Next, RoutedCall};

pub fn assign(mut routed: Box<RoutedCall>, next: Next) -> Answering {
    let RoutedCall { server, call, .. } = &mut *routed;
    let Some(own) = server.instances.as_ref().and_then(|all| all.assign(call)) else {
        return next.run(routed);
    };
    Box::pin(async move {
        match next.run(routed.clone()).await {
            Err(fault) if fault.needs_instance => {
                let call = &mut routed.call;
                call.credential = std::mem::take(&mut call.credential).with_instance(Some(own));
                call.shuns_shared_session = false;
                next.run(routed).await
            }
            outcome => outcome,
        }
    })
}
