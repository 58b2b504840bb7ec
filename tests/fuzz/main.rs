//! Each parser against seeded damage to its samples.

use std::panic::catch_unwind;

use fastrand::Rng;
use keddah::internals::fuzz::{TARGETS, Target};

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

#[track_caller]
fn assert_survives(target: &Target, input: &[u8]) {
    let outcome = catch_unwind(|| (target.run)(input));
    assert!(outcome.is_ok(), "{} failed on {}", target.name, hex::encode(input));
}

#[test]
fn no_damage_to_a_sample_makes_a_parser_panic() {
    for target in &TARGETS {
        let (samples, mut chance) = ((target.samples)(), Rng::with_seed(1));
        for _ in 0..CASES {
            let mut input = chance.choice(&samples).unwrap().clone();
            (0..chance.u8(..4)).for_each(|_| damage(&mut input, &mut chance));
            assert_survives(target, &input);
        }
    }
}
