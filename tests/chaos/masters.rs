//! Jobs of `keddah run` whose ApplicationMaster is killed again and again.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use keddah_test_support::{Cluster, Daemon, built_in_masters, wait_for};
use nix::sys::signal::{Signal, kill};

use crate::setting;

const MOST_TASKS_IN_A_JOB: usize = 200;
/// On average, between two kills.
const TASKS_PER_KILL: usize = 2;

/// Returns how often its master was killed.
fn run_job(
    cluster: &Cluster,
    name: usize,
    count: usize,
    failing: Option<usize>,
    chance: &mut Rng,
) -> usize {
    let runs = cluster.shared_dir().join(format!("runs-{name}"));
    let script = format!(
        "i=$KEDDAH_TASK_INDEX; echo $i >>{}; echo ran; sleep 0.$((i % 3)); [ $i != {} ] || exit 7",
        runs.display(),
        failing.unwrap_or(count)
    );
    let mut command = cluster.keddah(&["run", "--memory", "128m", "-n", &count.to_string()]);
    let log = cluster.scratch.join(format!("job-{name}.log"));
    let mut run = Daemon::start(command.args(["--", "sh", "-c", &script]), &log);
    let started = || fs::read_to_string(&runs).unwrap_or_default();

    let (mut due, mut kills) = (0, 0);
    while run.exit_code().is_none() && due < count {
        let masters = wait_for("tasks to start", || {
            let is_due = started().lines().count() >= due;
            let masters =
                if is_due { built_in_masters(cluster.scratch.path()) } else { Vec::new() };
            (!masters.is_empty() || run.exit_code().is_some()).then_some(masters)
        });
        // Picks the point in the master's work; nothing depends on the length.
        std::thread::sleep(Duration::from_micros(chance.u64(..40_000)));
        kills += masters.into_iter().filter(|pid| kill(*pid, Signal::SIGKILL).is_ok()).count();
        due += chance.usize(..=2 * TASKS_PER_KILL);
    }

    assert_eq!(wait_for("the job", || run.exit_code()), failing.map_or(0, |_| 7));
    let mut ran: Vec<usize> = started().lines().map(|index| index.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..count));
    let output = run.log();
    for index in 0..count {
        assert_eq!(output.matches(&format!("[{index}] ran\n")).count(), 1, "task {index}");
    }
    if let Some(index) = failing {
        let last_word = output.lines().last().unwrap();
        assert!(last_word.starts_with(&format!("keddah: task {index} (")), "{last_word}");
    }
    kills
}

#[test]
fn every_task_runs_once_however_often_its_master_is_killed() {
    let tasks = (setting("KEDDAH_CHAOS_CONTAINERS", 300) as usize / 10).max(8);
    let mut chance = Rng::with_seed(setting("KEDDAH_CHAOS_SEED", 1));
    let cluster = Cluster::start(&[
        "-Dyarn.nodemanager.resource.memory-mb=640",
        "-Dyarn.resourcemanager.am.global.max-attempts=1000",
    ]);
    let jobs = tasks.div_ceil(MOST_TASKS_IN_A_JOB).max(2);
    let count = tasks / jobs;
    let kills = (0..jobs).map(|job| {
        let failing = (job % 2 == 1).then(|| chance.usize(..count));
        run_job(&cluster, job, count, failing, &mut chance)
    });
    let kills: usize = kills.sum();
    println!("{jobs} jobs of {count} tasks, {kills} masters killed");
    assert!(kills >= jobs);
}
