//! What a fuzz target is, and a quick, seeded way to run one.

pub mod calls;

use std::panic::catch_unwind;

use fastrand::Rng;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs, to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Panics only if it has found a fault.
    pub run: fn(&[u8]),
}

const CASES: usize = 1500;
const AWKWARD: [&[u8]; 8] = [
    b"\0",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"\x80",
    b"../",
    b"-1",
    b"99999999999999999999",
    b"\"",
    b"${",
];

fn damage(input: &mut Vec<u8>, chance: &mut Rng) {
    let start = chance.usize(..=input.len());
    let end = (start + chance.usize(..8)).min(input.len());
    let replacement = match chance.u8(..4) {
        0 => (start..end).map(|_| chance.u8(..)).collect(),
        1 => chance.choice(AWKWARD).unwrap().to_vec(),
        2 => input[start..end].repeat(chance.usize(..4)),
        _ => input[start..end].iter().map(|byte| byte ^ (1 << chance.u8(..8))).collect(),
    };
    input.splice(start..end, replacement);
}

impl Target {
    #[track_caller]
    pub fn assert_survives_damage(&self) {
        let (samples, mut chance) = ((self.samples)(), Rng::with_seed(1));
        for _ in 0..CASES {
            let mut input = chance.choice(&samples).unwrap().clone();
            (0..chance.u8(..4)).for_each(|_| damage(&mut input, &mut chance));
            let outcome = catch_unwind(|| (self.run)(&input));
            assert!(outcome.is_ok(), "{} failed on {}", self.name, hex::encode(input));
        }
    }
}
