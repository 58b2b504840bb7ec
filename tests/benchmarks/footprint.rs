//! What a node agent costs while nothing happens.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use keddah_test_support::{descendants, shell, wait_until};
use tokio::runtime::Runtime;

use crate::agent::Agent;
use crate::figures::Target::AtMost;
use crate::figures::{Samples, compare, state};
use crate::usage::{command_line, cpu_time, memory_mb, reaped_cpu_time};

const SLEEPERS: usize = 1000;
/// How often an idle container is sampled. A shorter reading would catch all of the samples, or none.
const IDLE_SAMPLING: Duration = Duration::from_secs(60);

pub fn idle(runtime: &Runtime) {
    let (mut times, mut memory): ([Samples; 2], [Samples; 2]) = Default::default();
    let sides = if crate::only_ours() { 1 } else { 2 };
    for _ in 0..5 {
        for (side, start) in [Agent::ours, Agent::stock].iter().enumerate().take(sides) {
            let agent = start(runtime);
            times[side].push_millis(agent.time_to_register);
            sleep(Duration::from_secs(2));
            memory[side].push(memory_mb(&agent.pids()));
        }
    }
    compare(
        "Idle memory of NM and executor",
        "MB",
        &memory[0],
        ("stock NM", &memory[1]),
        AtMost(0.05),
    );
    compare("Start to registered", "ms", &times[0], ("stock NM", &times[1]), AtMost(0.05));
}

pub fn sleepers(runtime: &Runtime) {
    let agent = Agent::ours(runtime);
    runtime.block_on(join_all((0..SLEEPERS).map(|_| agent.launch(shell("sleep 3600")))));
    let is_job = |pid: &u32| command_line(*pid).starts_with("sleep ");
    let tree = || descendants(agent.pids()[1]).into_iter();
    wait_until("every container sleeps", || tree().filter(is_job).count() == SLEEPERS);
    let earlier: HashSet<u32> = tree().filter(|pid| !is_job(pid)).collect();
    // A container is sampled less and less often until it is known to be idle.
    sleep(IDLE_SAMPLING);
    // Processes that answer the health check come and go, and are counted as the executor reaps them.
    let ours: Vec<u32> = tree().filter(|pid| earlier.contains(pid)).chain(agent.pids()).collect();
    let used = || cpu_time(&ours) + reaped_cpu_time(agent.pids()[1]);
    let percent_of_a_core = |_| {
        let (before, began) = (used(), Instant::now());
        sleep(IDLE_SAMPLING);
        (used() - before).div_duration_f64(began.elapsed()) * 100.0
    };
    let cpu = (0..3).map(percent_of_a_core).collect();
    let each = [memory_mb(&ours) / SLEEPERS as f64].into_iter().collect();
    state("1,000 sleeping containers: our memory for each", "MB", &each, AtMost(1.0));
    state("1,000 sleeping containers: our CPU in all", "% of a core", &cpu, AtMost(1.0));
}
