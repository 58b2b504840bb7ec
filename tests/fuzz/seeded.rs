mod targets;

#[test]
fn no_damage_to_a_sample_makes_a_parser_panic() {
    targets::TARGETS.iter().for_each(|target| target.assert_survives_damage());
}
