use keddah_executor_protocol::Holding;

use super::*;

fn holding(id: ContainerId, is_own: bool, is_logs: bool, bytes: u64) -> Holding {
    let application = id.application().to_string().try_into().unwrap();
    Holding {
        application,
        container: is_own.then(|| id.to_string().try_into().unwrap()),
        is_logs,
        bytes,
    }
}

/// Applications 1 and 2 have ended, in that order, with 100 bytes of logs each. Of 3 and 4, which
/// run, the first holds 50 bytes and the other 500.
fn crowded(local_dirs: &[&str]) -> (Bench, Vec<Holding>) {
    let mut bench = Bench::new(&Config::default(), local_dirs);
    let ids = [1, 2, 3, 4].map(|application| container(application, 1));
    ids.iter().for_each(|id| bench.run(*id, Millis::MAX));
    for id in &ids[..2] {
        bench.finish(*id);
        bench.step(|core| core.end_application(id.application()));
        bench.pass(Duration::from_secs(1));
    }
    let sizes = ids.into_iter().zip([(true, 100), (true, 100), (false, 50), (false, 500)]);
    (bench, sizes.map(|(id, (is_logs, bytes))| holding(id, true, is_logs, bytes)).collect())
}

/// Returns the applications whose logs went, and those that lost a container.
fn fill(
    bench: &mut Bench,
    holdings: &[Holding],
    excess_bytes: u64,
    dire_bytes: u64,
) -> [Vec<i32>; 2] {
    let shortage = Shortage { excess_bytes, dire_bytes };
    bench.asked.clear();
    bench.step(|core| {
        core.on_disk_checked(LOCAL.as_ref(), &Condition::Full { why: "full".into(), shortage })
    });
    assert!(matches!(bench.asked[..], [Action::Weigh(_)]) && bench.core.health().healthy);
    bench.step(|core| core.on_weighed(LOCAL.as_ref(), Some(shortage), holdings));
    let without_logs = bench.asked.iter().filter_map(|action| match action {
        Action::Do { application, chore: Chore::RemoveLogs, .. } => Some(application.id),
        Action::DropLogs(id) => Some(id.application().id),
        _ => None,
    });
    let ended = bench.core.containers().filter(|it| it.status().exit_code == ExitCode::EXCESS_LOGS);
    [without_logs.collect(), ended.map(|it| it.id().application().id).collect()]
}

#[test]
fn the_oldest_logs_go_if_they_are_enough_and_otherwise_the_greatest_holder() {
    for (excess, expected) in
        [(100, [vec![1], vec![]]), (101, [vec![1, 2], vec![]]), (201, [vec![], vec![4]])]
    {
        let (mut bench, holdings) = crowded(&[LOCAL]);
        assert_eq!(fill(&mut bench, &holdings, excess, 0), expected);
        assert!(bench.core.health().healthy);
    }
}

#[test]
fn nothing_goes_for_a_disk_that_is_full_of_what_is_not_ours() {
    let (mut bench, holdings) = crowded(&[LOCAL]);
    assert_eq!(fill(&mut bench, &holdings, 751, 0), [[0; 0]; 2]);
    assert!(!bench.core.health().healthy);
}

#[test]
fn beside_a_good_disk_a_job_is_ended_only_when_its_own_is_nearly_gone() {
    let (mut bench, holdings) = crowded(&[LOCAL, "/second"]);
    assert_eq!(fill(&mut bench, &holdings, 300, 0), [[0; 0]; 2]);
    assert_eq!(fill(&mut bench, &holdings, 600, 250), [vec![], vec![4]]);
}

#[test]
fn what_an_application_shares_goes_with_all_its_containers() {
    let (mut bench, mut holdings) = crowded(&[LOCAL]);
    holdings.push(holding(container(3, 1), false, false, 900));
    assert_eq!(fill(&mut bench, &holdings, 300, 0), [vec![], vec![3]]);
    assert!(matches!(bench.asked.last(), Some(Action::Do { chore: Chore::RemoveDirectories, .. })));
    bench.run(container(3, 2), Millis::MAX);
}

#[test]
fn logs_that_wait_for_their_upload_stay_and_no_other_job_goes_for_them() {
    for (aggregates_logs, expected) in [(false, vec![1, 2, 3]), (true, vec![])] {
        let (mut bench, mut holdings) = crowded(&[LOCAL]);
        bench.core.aggregates_logs = aggregates_logs;
        bench.run(container(3, 2), Millis::MAX);
        bench.finish(container(3, 2));
        holdings.push(holding(container(3, 2), true, true, 900));
        assert_eq!(fill(&mut bench, &holdings, 300, 0), [expected, vec![]]);
    }
}
