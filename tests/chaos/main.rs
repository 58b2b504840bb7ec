//! Containers with known exit codes, while everything around them fails.
//!
//! `KEDDAH_CHAOS_CONTAINERS` and `KEDDAH_CHAOS_SEED` choose the run.

mod faults;
mod herd;
mod masters;
mod relay;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use keddah_model::*;
use keddah_test_support::{Outcome, Unmanaged, User, local_file, shell, wait_until};
use tokio::runtime::Runtime;

use faults::{FAULTS, Harm};
use herd::Herd;

const AT_ONCE: usize = 12;
/// On average, between two faults.
const CONTAINERS_PER_FAULT: usize = 10;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// What a container is to do, drawn from its id.
struct Plan {
    code: i32,
    milliseconds: u32,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    None,
    /// One of a few files that many containers share.
    File(u8),
    Hanging,
}

impl Plan {
    fn of(seed: u64, id: ContainerId) -> Self {
        let mut chance = Rng::with_seed(seed << 32 ^ id.id as u64);
        let source = match chance.u8(..40) {
            0 => Source::Hanging,
            file @ 1..16 => Source::File(file),
            _ => Source::None,
        };
        Self { code: chance.i32(0..120), milliseconds: chance.u32(..300), source }
    }

    fn context(&self, home: &Path, hanging_port: u16) -> LaunchContext {
        let Self { code, milliseconds, source } = self;
        let runs = home.join("shared/runs");
        let mut command =
            format!("echo $CONTAINER_ID >>{}; sleep 0.{milliseconds:03}; ", runs.display());
        let file = |number| {
            local_file(
                &home.join(format!("shared/file-{number}")),
                ResourceKind::File,
                Visibility::Private,
            )
        };
        let resource = match *source {
            Source::None => None,
            Source::File(number) => {
                command += &format!("grep -qx whole-{number} link || exit 121; ");
                Some(file(number))
            }
            Source::Hanging => {
                let (scheme, host) = ("http".into(), Some("127.0.0.1".into()));
                let url = ResourceUrl {
                    scheme,
                    host,
                    port: Some(hanging_port),
                    path: "/never".into(),
                    user_info: None,
                };
                Some(LocalResource { url, ..file(1) })
            }
        };
        let resources =
            resource.map(|resource| ("link".to_owned(), resource)).into_iter().collect();
        LaunchContext { resources, ..shell(&format!("{command}exit {code}")) }
    }
}

/// The one true story that fits, or `None`.
fn judge(
    plan: &Plan,
    outcome: &Outcome,
    runs: usize,
    lost_its_monitor: bool,
) -> Option<&'static str> {
    let ContainerStatus { exit_code: code, diagnostics, .. } = outcome.reports.first()?;
    let says = |text| diagnostics.contains(text);
    if runs > 1 || outcome.reports.iter().any(|report| report.exit_code != *code) {
        None
    } else if runs == 1 && code.0 == plan.code {
        Some("ran once, with its own code")
    } else if *code == ExitCode::LOST && lost_its_monitor {
        Some("lost with its monitor")
    } else if *code == ExitCode::ABORTED && outcome.refusal.is_some() {
        Some("refused, and released")
    } else if runs == 1 {
        None
    } else if *code == ExitCode::ABORTED && says("restarted before the container was started") {
        Some("overtaken by a restart of the ResourceManager")
    } else if *code == ExitCode::INVALID && plan.source == Source::Hanging && says("/never") {
        Some("failed on a hanging source")
    } else {
        (code.0 < 0 && says("No space left")).then_some("failed on the full disk")
    }
}

#[test]
fn every_container_runs_at_most_once_and_is_reported_truly() {
    let (count, seed) =
        (setting("KEDDAH_CHAOS_CONTAINERS", 300) as usize, setting("KEDDAH_CHAOS_SEED", 1));
    let runtime = Runtime::new().unwrap();
    let mut herd = Herd::start(&runtime);
    // It never accepts, so a request is never answered.
    let hanging = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, hanging_port) =
        (herd.scratch.path().to_owned(), hanging.local_addr().unwrap().port());
    for number in 1..16 {
        herd.scratch.write(
            &format!("shared/file-{number}"),
            format!("{}\nwhole-{number}\n", "x".repeat(100_000)),
        );
    }
    let mut master = runtime.block_on(Unmanaged::start(&herd.site, &User::current(), |_| ()));

    let (ended, mut harm, mut chance) =
        (AtomicUsize::new(0), Harm::default(), Rng::with_seed(seed));
    let outcomes = std::thread::scope(|scope| {
        let work = scope.spawn(|| {
            let context = |id| Plan::of(seed, id).context(&home, hanging_port);
            runtime.block_on(
                master.run(count, AT_ONCE, context, || _ = ended.fetch_add(1, Ordering::Relaxed)),
            )
        });
        let (mut due, mut faults) = (0, FAULTS);
        while !work.is_finished() {
            chance.shuffle(&mut faults);
            for fault in faults {
                due += chance.usize(..2 * CONTAINERS_PER_FAULT);
                wait_until("containers end", || {
                    ended.load(Ordering::Relaxed) >= due || work.is_finished()
                });
                if !work.is_finished() {
                    harm.inflict(fault, &mut herd, &mut chance);
                }
            }
        }
        work.join().unwrap()
    });
    assert_eq!(harm.inflicted.len(), FAULTS.len(), "too few containers for every kind of fault");

    let (log, mut runs) = (fs::read_to_string(home.join("shared/runs")).unwrap(), BTreeMap::new());
    log.lines().for_each(|id| *runs.entry(id.parse::<ContainerId>().unwrap()).or_insert(0) += 1);
    assert!(runs.keys().all(|id| outcomes.contains_key(id)));
    let (mut stories, mut wrong) = (BTreeMap::new(), BTreeSet::new());
    for (id, outcome) in &outcomes {
        let (plan, runs) = (Plan::of(seed, *id), runs.get(id).copied().unwrap_or(0));
        match judge(&plan, outcome, runs, harm.without_monitor.contains(id)) {
            Some(story) => *stories.entry(story).or_insert(0) += 1,
            None => {
                _ = wrong.insert(format!(
                    "{id} ran {runs} times, to exit with {}: {outcome:?}",
                    plan.code
                ))
            }
        }
    }
    println!("{:#?}\n{stories:#?}", harm.inflicted);
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(stories["ran once, with its own code"] > count * 3 / 4);

    runtime.block_on(master.finish());
    herd.assert_nothing_leaks(master.application);
}
