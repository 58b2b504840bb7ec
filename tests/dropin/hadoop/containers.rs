//! What a stock ResourceManager and its ApplicationMasters can do with containers on our node.

use std::fs;

use keddah_model::*;
use keddah_test_support::hadoop::{OurNm, Site, StockRm};
use keddah_test_support::{RunToEnd, wait_until};
use keddah_wire::ErrorClass;

use super::cluster::Rest;
use super::jobs::assert_has;
use super::master::{Master, log_file, shell, small, wait_for_text};

const WIDGETS: &str = "example.org/widget";

/// Touches 150 MB on each SIGQUIT, and gives them back.
const GROWER: &str = r#"exec /usr/bin/python3 -u -c 'import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGQUIT])
print(1111)
while signal.sigwait([signal.SIGQUIT]):
    held = bytearray(1) * (150 << 20)
    print(2222)
    signal.sigwait([signal.SIGQUIT])
    del held
    print(3333)'"#;

struct Bench {
    master: Master,
    node: OurNm,
    rest: Rest,
    rm: StockRm,
}

#[test]
#[ignore = "hadoop stage"]
fn the_stock_rm_runs_containers_on_our_node() {
    let queue = "yarn.scheduler.capacity.root";
    let settings = Site::new()
        .set("yarn.resource-types", WIDGETS)
        .set(
            "yarn.scheduler.capacity.resource-calculator",
            "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        )
        .set("yarn.node-labels.enabled", true)
        .set("yarn.node-labels.configuration-type", "distributed")
        .set("yarn.node-labels.fs-store.root-dir", "file://${hadoop.tmp.dir}/labels")
        .set(format!("{queue}.default.accessible-node-labels"), "tuskers")
        .set(format!("{queue}.accessible-node-labels.tuskers.capacity"), 100)
        .set(format!("{queue}.default.accessible-node-labels.tuskers.capacity"), 100);
    let rm = StockRm::start(&settings);
    let rest = Rest::of_active(&rm);
    let node = rest
        .add_node(&rm.site().clone().set("yarn.nodemanager.container-monitor.interval-ms", 200));
    let mut bench = Bench { master: Master::start(rm.site()), node, rest, rm };
    bench.check_signals();
    bench.check_resizing_and_utilization();
    bench.check_relaunch();
    bench.check_release();
    bench.check_refusals();
    bench.check_keddah_run();
    bench.check_labels_and_custom_resources();
}

impl Bench {
    fn wait_for_output(&self, container: &Container, text: &str) {
        wait_for_text(&log_file(&self.node.log_dir(), container, "prelaunch.out"), text);
    }

    fn check_signals(&mut self) {
        let script = "trap 'echo dumped' QUIT; trap 'echo warned' TERM; echo ready; \
                      while :; do sleep 0.1 || :; done";
        let container = self.master.run(shell(script));
        self.wait_for_output(&container, "ready");
        let signal = |command| {
            let arguments = ["container", "-signal", &container.id.to_string(), command];
            self.rm.admin.yarn(&arguments).run().expect_code(0);
        };
        signal("OUTPUT_THREAD_DUMP");
        self.wait_for_output(&container, "dumped");
        self.master.signal(&container, SignalCommand::GracefulShutdown);
        self.wait_for_output(&container, "warned");
        signal("FORCEFUL_SHUTDOWN");
        assert_eq!(self.master.wait_for_end(&container).exit_code, ExitCode(137));
    }

    fn check_resizing_and_utilization(&mut self) {
        let container = self.master.run(shell(GROWER));
        self.wait_for_output(&container, "1111");
        let size_on_node = |master: &Master| master.status(&container).resource.memory_mb;
        let grown = self.master.resize(&container, UpdateKind::Increase, 256);
        self.master.update(&grown);
        wait_until("the node has applied the increase", || size_on_node(&self.master) == 256);
        self.master.signal(&container, SignalCommand::ThreadDump);
        self.wait_for_output(&container, "2222");
        wait_until("the ResourceManager knows the use", || {
            let used = &self.rest.node(&self.node.id)["resourceUtilization"];
            let megabytes = |field: &str| used[field].as_u64().unwrap_or(0);
            (150..=256).contains(&megabytes("aggregatedContainersPhysicalMemoryMB"))
                && megabytes("nodePhysicalMemoryMB") >= 150
        });
        self.master.signal(&container, SignalCommand::ThreadDump);
        self.wait_for_output(&container, "3333");

        self.master.resize(&grown, UpdateKind::Decrease, 96);
        wait_until("a heartbeat has brought the decrease", || size_on_node(&self.master) == 96);
        self.master.signal(&container, SignalCommand::ThreadDump);
        let status = self.master.wait_for_end(&container);
        assert_eq!(status.exit_code, ExitCode::EXCEEDED_PMEM);
        assert_has(&status.diagnostics, "of 96 MB physical memory used");
    }

    fn check_relaunch(&mut self) {
        let cases = [
            (RetryPolicy::AllErrors, Some(1), ExitCode(12), 2),
            (RetryPolicy::Codes(vec![11, 12]), None, ExitCode(13), 3),
            (RetryPolicy::Never, Some(5), ExitCode(11), 1),
        ];
        let started = cases.map(|(policy, max_retries, code, runs)| {
            let mut context =
                shell(r"echo >>runs; cp runs <LOG_DIR>; exit \$((10 + \$(wc -l <runs)))");
            context.retry = RetryContext { policy, max_retries, ..RetryContext::default() };
            (self.master.run(context), code, runs)
        });
        for (container, code, runs) in started {
            assert_eq!(self.master.wait_for_end(&container).exit_code, code);
            assert_eq!(
                fs::read(log_file(&self.node.log_dir(), &container, "runs")).unwrap().len(),
                runs
            );
        }
    }

    fn check_release(&mut self) {
        let container =
            self.master.run(shell("trap 'echo stopped' TERM; echo ready; sleep 600 & wait"));
        self.wait_for_output(&container, "ready");
        self.master.release(&container);
        self.wait_for_output(&container, "stopped");
    }

    fn check_refusals(&mut self) {
        let mut spark_shuffle = shell("true");
        spark_shuffle.service_data.insert("spark_shuffle".into(), Vec::new());
        let container = self.master.allocate(small());
        let refusal = self.master.launch(&container, spark_shuffle).unwrap_err();
        assert_eq!(refusal.class, ErrorClass::InvalidAuxService);
        assert_has(&refusal.message, "spark.shuffle.service.enabled");
        self.master.release(&container);

        let mut docker = shell("true");
        docker.environment.insert("YARN_CONTAINER_RUNTIME_TYPE".into(), "docker".into());
        let container = self.master.allocate(small());
        assert_has(&self.master.launch(&container, docker).unwrap_err().message, "docker");
        self.master.release(&container);

        let kerberos = self.rm.site().clone().set("hadoop.security.authentication", "kerberos");
        let mut refused = OurNm::start(&kerberos);
        wait_until("the node refuses to start", || refused.daemon.exit_code().is_some());
        assert_ne!(refused.daemon.exit_code(), Some(0));
        assert_has(&refused.daemon.log(), "Kerberos");
    }

    fn check_keddah_run(&self) {
        let conf_dir = self.rm.admin.conf_dir();
        let arguments = ["run", "--conf", conf_dir.to_str().unwrap(), "-n", "2", "--"];
        let mut command = self.rm.admin.scratch.keddah(&arguments);
        let finished = command.args(["sh", "-c", "echo $((6 * 7))"]).run().expect_code(0);
        assert_eq!(finished.stdout.lines().filter(|line| line.ends_with("42")).count(), 2);
        let mut failing = self.rm.admin.scratch.keddah(&arguments);
        failing.args(["sh", "-c", "exit 24"]).run().expect_code(24);
    }

    fn check_labels_and_custom_resources(&mut self) {
        let add_label = ["rmadmin", "-addToClusterNodeLabels", "tuskers"];
        self.rm.admin.yarn(&add_label).run().expect_code(0);
        let site = Site::new()
            .set("yarn.resource-types", WIDGETS)
            .set(format!("yarn.nodemanager.resource-type.{WIDGETS}"), 2)
            .set("yarn.nodemanager.node-labels.provider", "config")
            .set("yarn.nodemanager.node-labels.provider.configured-node-partition", "tuskers");
        let labelled = self.rest.add_node(&site.and(self.rm.site()));
        let report = self.rest.node(&labelled.id);
        assert_has(&report["nodeLabels"].to_string(), "tuskers");
        let resources = &report["totalResource"]["resourceInformations"]["resourceInformation"];
        let widgets = resources.as_array().unwrap().iter().find(|each| each["name"] == WIDGETS);
        assert_eq!(widgets.unwrap()["value"], 2);

        let resource = Resource { custom: [(WIDGETS.to_owned(), 1)].into(), ..small() };
        let ask = ResourceRequest {
            label: Some("tuskers".into()),
            ..ResourceRequest::anywhere(resource, 1)
        };
        let container = self.master.allocate_rows(vec![ask]).remove(0);
        assert_eq!(container.node.to_string(), labelled.id);
        self.master.launch(&container, shell("exit 5")).unwrap();
        assert_eq!(self.master.wait_for_end(&container).exit_code, ExitCode(5));
    }
}
