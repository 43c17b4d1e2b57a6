#![no_main]

#[path = "../../crates/listenmux/tests/gateway/server_answers/property.rs"]
mod property;

use std::sync::LazyLock;

use property::Rig;
use tokio::runtime::{Builder, Runtime};

static GATEWAY: LazyLock<(Runtime, Rig)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let rig = runtime.block_on(Rig::start());
    (runtime, rig)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (runtime, rig) = &*GATEWAY;
    runtime.block_on(rig.check(input));
});
