//! Feeds libFuzzer's inputs to the target that `KEDDAH_FUZZ_TARGET` names, with its samples as seeds.
#![no_main]

mod targets;

use std::sync::LazyLock;

use keddah_fuzz::Target;
use targets::TARGETS;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("KEDDAH_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(i32::from(!name.is_empty()))
    })
});

libfuzzer_sys::fuzz_target!(
    init: {
        for (index, sample) in (TARGET.samples)().iter().enumerate() {
            std::fs::write(format!("corpus/sample-{index}"), sample).unwrap();
        }
    },
    |input: &[u8]| (TARGET.run)(input)
);
