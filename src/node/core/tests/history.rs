use super::super::history::HISTORY;
use super::*;

/// Container `n` has a token that expires `n` seconds after the first minute.
fn with_finished(count: usize) -> Bench {
    let mut bench = Bench::new(&Config::default(), &[LOCAL]);
    for sequence in 0..count {
        bench.run(container(1, sequence), START.wall + 60_000 + 1000 * sequence as Millis);
        bench.finish(container(1, sequence));
    }
    bench
}

#[test]
fn a_container_is_known_until_its_token_expires_and_nothing_outlives_its_application() {
    let mut bench = with_finished(HISTORY + 3);
    let spent = |bench: &Bench| Vec::from_iter(bench.core.spent.keys().copied());
    assert_eq!(bench.core.containers.len(), HISTORY);
    assert_eq!(spent(&bench), [0, 1, 2].map(|sequence| container(1, sequence)));
    assert!(!bench.step(|core| start(
        core,
        container(1, 0),
        Millis::MAX,
        LaunchContext::default()
    )));
    bench.pass(Duration::from_secs(62));
    assert_eq!(spent(&bench), [container(1, 2)]);

    bench.step(|core| core.end_application(container(1, 0).application()));
    bench.pass(Duration::from_secs(86_400));
    let core = &bench.core;
    assert!(core.containers.is_empty() && core.spent.is_empty() && core.history.is_empty());
    assert!(core.applications.is_empty() && core.next_deadline() == Moment::NEVER);
}

#[test]
fn a_step_of_the_wall_clock_does_not_shorten_the_life_of_logs() {
    let mut bench = with_finished(1);
    bench.step(|core| core.end_application(container(1, 0).application()));
    let are_removed = |bench: &Bench| {
        bench
            .asked
            .iter()
            .any(|action| matches!(action, Action::Do { chore: Chore::RemoveLogs, .. }))
    };
    bench.now.wall += 86_400_000;
    bench.pass(bench.core.settings.log_retention - Duration::from_secs(1));
    assert!(!are_removed(&bench));
    bench.pass(Duration::from_secs(1));
    assert!(are_removed(&bench));
}
