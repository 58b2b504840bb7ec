//! What the tests ask of a ResourceManager, whether Hadoop's or ours.

use keddah_test_support::hadoop::{Client, Hdfs, OurNm, Site, StockRm, get_json};
use keddah_test_support::{RunToEnd, wait_for, wait_until};
use serde_json::Value;

pub fn aggregating() -> Site {
    Site::new().set("yarn.log-aggregation-enable", true)
}

/// With the `/tmp` that staging and log aggregation expect.
pub fn start_hdfs() -> Hdfs {
    let hdfs = Hdfs::start(&Site::new());
    hdfs.web("PUT", "/tmp", "op=MKDIRS&permission=1777").expect_code(0);
    hdfs
}

/// The ResourceManager's REST routes.
pub struct Rest(String);

impl Rest {
    pub fn of(site: &Site) -> Self {
        Self(site.get("yarn.resourcemanager.webapp.address").to_owned())
    }

    pub fn of_active(rm: &StockRm) -> Self {
        Self(rm.web_address().to_owned())
    }

    fn get(&self, route: &str) -> Value {
        get_json(&format!("http://{}/ws/v1/cluster/{route}", self.0)).unwrap_or_default()
    }

    pub fn node(&self, id: &str) -> Value {
        self.get(&format!("nodes/{id}"))["node"].take()
    }

    pub fn application(&self, id: &str) -> Value {
        self.get(&format!("apps/{id}"))["app"].take()
    }

    #[track_caller]
    pub fn wait_for_node(&self, id: &str, state: &str) {
        wait_until(&format!("{id} is {state}"), || self.node(id)["state"] == state);
    }

    /// Starts our NodeManager, and waits until it has registered.
    pub fn add_node(&self, site: &Site) -> OurNm {
        self.await_node(OurNm::start(site))
    }

    pub fn await_node(&self, mut node: OurNm) -> OurNm {
        let id = node.id.clone();
        node.daemon.wait_until("it has registered", |_| self.node(&id)["state"] == "RUNNING");
        node
    }

    /// What Hadoop's `yarn logs` prints for an application that succeeded in every respect.
    #[track_caller]
    pub fn logs_of_success(&self, client: &Client, id: &str) -> String {
        let report = wait_for("log aggregation to end", || {
            let report = self.application(id);
            let status = report["logAggregationStatus"].as_str()?;
            (!matches!(status, "NOT_START" | "RUNNING")).then_some(report)
        });
        let outcome = ["state", "finalStatus", "logAggregationStatus"].map(|field| &report[field]);
        assert_eq!(outcome, ["FINISHED", "SUCCEEDED", "SUCCEEDED"], "{report:#}");
        client.yarn(&["logs", "-applicationId", id]).run().expect_code(0).stdout
    }
}
