//! Who gets how much.

use super::*;

const PREEMPTING: &str = "yarn.resourcemanager.scheduler.monitor.enable=true";

/// Everyone asks before the one node comes, so that order and not arrival decides.
fn divide<const N: usize>(
    mut bench: Bench,
    node: Resource,
    askers: [(&str, &str, Resource); N],
) -> [u32; N] {
    let ids = askers.map(|(name, queue, size)| {
        let id = bench.join(name, queue);
        bench.ask(id, &[ResourceRequest::anywhere(size, 100)]);
        id
    });
    bench.add_node("late", node, "", "/rack");
    bench.held(ids)
}

#[test]
fn queues_divide_by_capacity_and_borrow_up_to_their_maximum() {
    let settings =
        format!("{HALVES} .root.a.capacity=25 .root.b.capacity=75 .root.a.maximum-capacity=50");
    let shares = divide(
        Bench::new(&settings, &[]),
        mb(8192),
        [("ann", "a", mb(1024)), ("bob", "b", mb(1024))],
    );
    assert_eq!(shares, [2, 6]);
    assert_eq!(divide(Bench::new(&settings, &[]), mb(8192), [("ann", "a", mb(1024))]), [4]);
    assert_eq!(divide(Bench::new(&settings, &[]), mb(8192), [("bob", "b", mb(1024))]), [8]);
}

#[test]
fn weights_and_fixed_amounts_are_capacities_too() {
    for (a, b) in [("1w", "3w"), ("[memory=2048,vcores=1]", "[memory=6g,vcores=1]")] {
        let bench = Bench::new(&format!("{HALVES} .root.a.capacity={a} .root.b.capacity={b}"), &[]);
        assert_eq!(
            divide(bench, mb(8192), [("ann", "a", mb(1024)), ("bob", "b", mb(1024))]),
            [2, 6]
        );
    }
}

#[test]
fn a_queue_serves_in_fifo_or_fair_order() {
    let both = || [("ann", "default", mb(1024)), ("ann", "default", mb(1024))];
    assert_eq!(divide(Bench::new("", &[]), mb(8192), both()), [8, 0]);
    assert_eq!(
        divide(Bench::new(".root.default.ordering-policy=fair", &[]), mb(8192), both()),
        [4, 4]
    );
}

#[test]
fn dominant_resource_fairness_evens_out_each_ones_scarcest_resource() {
    let settings =
        ".root.default.ordering-policy=fair .resource-calculator=DominantResourceCalculator";
    let askers =
        [("ann", "default", Resource::new(4096, 1)), ("bob", "default", Resource::new(1024, 3))];
    assert_eq!(divide(Bench::new(settings, &[]), Resource::new(18 * 1024, 9), askers), [3, 2]);
}

#[test]
fn by_default_vcores_do_not_limit_a_small_machine() {
    let mut bench = Bench::new("", &[]);
    bench.add_node("small", Resource::new(4096, 2), "", "/rack");
    let id = bench.submit(|it| it.master_resource = mb(896));
    bench.register(id);
    assert_eq!(bench.ask(id, &[tasks(2, 1408)]).len(), 2);
}

#[test]
fn a_higher_priority_goes_first_and_can_be_changed() {
    let mut bench = Bench::new("", &[]);
    let ids = [0, 5, 0].map(|priority| bench.submit(|it| it.priority = Some(priority)));
    assert_eq!(bench.call(|it| it.set_priority(&user("ann"), ids[2], 9)), Ok(9));
    bench.add_node("n0", mb(4096), "", "/rack");
    assert_eq!(
        Vec::from_iter(bench.launches.iter().map(|it| it.container.application())),
        [ids[2], ids[1]]
    );
}

#[test]
fn users_who_wait_share_a_queue_down_to_their_minimum() {
    let three = || ["ann", "bob", "cat"].map(|name| (name, "default", mb(1024)));
    let limit =
        |percent| Bench::new(&format!(".root.default.minimum-user-limit-percent={percent}"), &[]);
    assert_eq!(divide(limit(25), mb(12 * 1024), three()), [4, 4, 4]);
    assert_eq!(divide(limit(50), mb(12 * 1024), three()), [6, 6, 0]);
}

#[test]
fn preemption_warns_then_signals_then_kills_and_takes_only_what_was_borrowed() {
    let mut bench = Bench::new(&format!("{HALVES} {PREEMPTING}"), &[4096]);
    let hog = bench.submit(|it| it.queue = "a".into());
    bench.register(hog);
    let borrowed: Vec<_> = bench.ask(hog, &[tasks(9, 1024)])[1..].iter().map(|it| it.id).collect();
    let owed = bench.join("bob", "b");
    assert!(bench.ask(owed, &[tasks(4, 1024)]).is_empty());
    bench.pass(3000);
    assert_eq!(bench.news(hog).to_be_preempted, borrowed);
    bench.pass(14_000);
    assert_eq!(bench.beat("n0", &[]).containers_to_signal, []);
    bench.pass(1000);
    let orders = bench.beat("n0", &[]);
    assert!(
        orders.containers_to_signal.iter().all(|it| it.command == SignalCommand::GracefulShutdown)
    );
    assert_eq!((orders.containers_to_signal.len(), orders.containers_to_clean_up.len()), (2, 0));
    assert_eq!(bench.held([owed]), [0], "the room is not free until the node says so");
    bench.end(borrowed[0], 0);
    bench.pass(5000);
    assert_eq!(bench.beat("n0", &[]).containers_to_clean_up, [borrowed[1]]);
    bench.end(borrowed[1], -106);
    let completed = bench.news(hog).completed;
    assert_eq!(Vec::from_iter(completed.iter().map(|it| it.exit_code.0)), [-102, -102]);
    assert_says(&completed[0].diagnostics, &["preempted", "root.b"]);
    let lost = Preemptions { masters: 0, tasks: 2, size: Resource::new(2048, 2) };
    assert_eq!(bench.report(hog).usage.preemptions, lost);
    bench.pass(60_000);
    assert_eq!(bench.held([hog, owed]), [2, 2]);
}

#[test]
fn masters_are_preempted_last_and_without_blame() {
    let mut bench =
        Bench::new(&format!("{HALVES} {PREEMPTING} .maximum-am-resource-percent=1"), &[4096]);
    let first = bench.submit(|it| it.queue = "a".into());
    bench.register(first);
    let task = bench.ask(first, &[tasks(1, 1024)])[0].id;
    let [_, last] =
        [(); 2].map(|()| bench.submit(|it| (it.queue, it.max_attempts) = ("a".into(), 1)));
    let owed = bench.join("bob", "b");
    bench.ask(owed, &[tasks(1, 1024)]);
    bench.pass(3000);
    assert_eq!(Vec::from_iter(bench.cluster.scheduler.warned()), [task]);
    bench.ask(owed, &[tasks(2, 1024)]);
    bench.pass(25_000);
    let master = bench.master(last).unwrap();
    assert_eq!(bench.beat("n0", &[]).containers_to_clean_up, [task, master]);
    bench.end(master, -106);
    assert_eq!(
        (bench.report(last).state, bench.attempt(last).attempt),
        (ApplicationState::Accepted, 2)
    );
}

#[test]
fn nothing_is_preempted_unless_it_is_on_allowed_and_still_needed() {
    let spared = format!("{PREEMPTING} .root.a.disable_preemption=true");
    for (settings, withdraws) in [("", false), (&*spared, false), (PREEMPTING, true)] {
        let mut bench = Bench::new(&format!("{HALVES} {settings}"), &[4096]);
        let (hog, owed) = (bench.join("ann", "a"), bench.join("bob", "b"));
        bench.ask(hog, &[tasks(4, 1024)]);
        bench.ask(owed, &[tasks(1, 1024)]);
        bench.pass(6000);
        bench.ask(owed, &[tasks(u32::from(!withdraws), 1024)]);
        bench.pass(60_000);
        assert_eq!(bench.held([hog, owed]), [4, 0], "{settings}");
    }
}

#[test]
fn preemption_works_under_a_parents_maximum() {
    let settings = format!(
        "{HALVES} {PREEMPTING} .root.a.maximum-capacity=50 .root.a.queues=x,y .root.a.x.capacity=50 \
         .root.a.y.capacity=50 .root.a.x.user-limit-factor=-1"
    );
    let mut bench = Bench::new(&settings, &[8192]);
    let (hog, owed) = (bench.join("ann", "x"), bench.join("bob", "y"));
    assert_eq!(bench.ask(hog, &[tasks(9, 1024)]).len(), 4);
    bench.ask(owed, &[tasks(9, 1024)]);
    bench.pass(60_000);
    assert_eq!(bench.held([hog, owed]), [2, 2]);
}
