#![no_main]

#[path = "../../crates/listenmux-wire/tests/wire/properties/resume.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    property::check(input);
});
