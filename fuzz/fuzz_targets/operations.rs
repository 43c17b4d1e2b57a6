#![no_main]

#[expect(dead_code, reason = "the scenarios use more of the simulation")]
#[path = "../../crates/listenmux-core/tests/core/sim/mod.rs"]
mod sim;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sim::schedule::run_bytes(input, std::env::var_os("TRACE").is_some());
});
