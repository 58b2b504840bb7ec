//! An unmanaged ApplicationMaster, through which a test decides every container.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keddah_model::*;
use keddah_test_support::hadoop::Site;
pub use keddah_test_support::shell;
use keddah_test_support::{Unmanaged, User, wait_for, wait_until};
use keddah_wire::*;
use tokio::runtime::Runtime;

pub struct Master {
    pub application: ApplicationId,
    runtime: Runtime,
    session: Unmanaged,
    last_request_id: i64,
    allocated: Vec<Container>,
    updated: Vec<Container>,
    completed: BTreeMap<ContainerId, ContainerStatus>,
}

pub fn small() -> Resource {
    Resource::new(64, 1)
}

/// Where a node with `log_dir` keeps one log of a container.
pub fn log_file(log_dir: &Path, container: &Container, name: &str) -> PathBuf {
    log_dir.join(format!("{}/{}/{name}", container.id.application(), container.id))
}

#[track_caller]
pub fn wait_for_text(file: &Path, text: &str) {
    wait_until(&format!("{text:?} is in {}", file.display()), || {
        std::fs::read_to_string(file).is_ok_and(|found| found.contains(text))
    });
}

impl Master {
    pub fn start(site: &Site) -> Self {
        Self::start_with(site, |_| {})
    }

    pub fn start_with(site: &Site, adjust: impl FnOnce(&mut Submission)) -> Self {
        let runtime = Runtime::new().unwrap();
        let session = runtime.block_on(Unmanaged::start(site, &User::ordinary(), adjust));
        Self {
            application: session.application,
            runtime,
            session,
            last_request_id: 0,
            allocated: Vec::new(),
            updated: Vec::new(),
            completed: BTreeMap::new(),
        }
    }

    fn exchange(&mut self, request: AllocateRequest) {
        let reply = self.runtime.block_on(self.session.allocate(request));
        self.allocated.extend(reply.allocated);
        self.updated.extend(reply.updated.into_iter().map(|update| update.container));
        self.completed.extend(reply.completed.into_iter().map(|status| (status.id, status)));
        assert!(reply.update_errors.is_empty(), "{:?}", reply.update_errors);
    }

    /// `rows` are the parts of one ask.
    pub fn allocate_rows(&mut self, mut rows: Vec<ResourceRequest>) -> Vec<Container> {
        self.last_request_id += 1;
        rows.iter_mut().for_each(|row| row.allocation_request_id = self.last_request_id);
        let count = rows[0].count as usize;
        self.exchange(AllocateRequest { asks: rows, ..AllocateRequest::default() });
        wait_until("the containers are allocated", || {
            self.exchange(AllocateRequest::default());
            self.allocated.len() >= count
        });
        std::mem::take(&mut self.allocated)
    }

    /// On the host of `node`.
    pub fn allocate_on(&mut self, node: &str, resource: Resource, count: usize) -> Vec<Container> {
        let row = |(place, relax_locality): (&str, bool)| ResourceRequest {
            place: place.to_owned(),
            relax_locality,
            ..ResourceRequest::anywhere(resource.clone(), count as u32)
        };
        let host = node.split_once(':').unwrap().0;
        self.allocate_rows([(host, true), ("/default-rack", false), ("*", false)].map(row).into())
    }

    pub fn allocate(&mut self, resource: Resource) -> Container {
        self.allocate_rows(vec![ResourceRequest::anywhere(resource, 1)]).remove(0)
    }

    fn node(&self, container: &Container) -> ContainerManagementClient {
        self.session.node(&container.node)
    }

    pub fn launch(&self, container: &Container, context: LaunchContext) -> RpcResult<()> {
        let request = vec![StartRequest { context, token: container.token.clone().unwrap() }];
        let mut started = self.runtime.block_on(self.node(container).start_containers(&request))?;
        started.containers.failed.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// A small container anywhere.
    pub fn run(&mut self, context: LaunchContext) -> Container {
        let container = self.allocate(small());
        self.launch(&container, context).unwrap();
        container
    }

    /// As its node tells it.
    pub fn status(&self, container: &Container) -> ContainerStatus {
        let (node, ids) = (self.node(container), vec![container.id]);
        let mut batch = self.runtime.block_on(node.container_statuses(&ids)).unwrap();
        batch.succeeded.pop().unwrap_or_else(|| panic!("{:?}", batch.failed))
    }

    pub fn stop(&self, container: &Container) {
        let (node, ids) = (self.node(container), vec![container.id]);
        assert_eq!(self.runtime.block_on(node.stop_containers(&ids)).unwrap().succeeded, ids);
    }

    pub fn signal(&self, container: &Container, command: SignalCommand) {
        let request = SignalRequest { container: container.id, command };
        self.runtime.block_on(self.node(container).signal_container(&request)).unwrap();
    }

    pub fn release(&mut self, container: &Container) {
        self.exchange(AllocateRequest {
            releases: vec![container.id],
            ..AllocateRequest::default()
        });
    }

    /// Has the ResourceManager agree to a new size. Returns the container with its new token.
    pub fn resize(&mut self, container: &Container, kind: UpdateKind, memory_mb: u64) -> Container {
        let resource = Some(Resource::new(memory_mb, container.resource.vcores));
        let update =
            UpdateRequest { version: container.version, container: container.id, kind, resource };
        self.exchange(AllocateRequest { updates: vec![update], ..AllocateRequest::default() });
        wait_for("the new size to be granted", || {
            self.exchange(AllocateRequest::default());
            self.updated.pop()
        })
    }

    /// Shows the node a container's new token.
    pub fn update(&self, container: &Container) {
        let (node, tokens) = (self.node(container), vec![container.token.clone().unwrap()]);
        let batch = self.runtime.block_on(node.update_containers(&tokens)).unwrap();
        assert_eq!(batch.failed, []);
    }

    /// As the ResourceManager tells it.
    pub fn wait_for_end(&mut self, container: &Container) -> ContainerStatus {
        wait_for(&format!("{} to end", container.id), || {
            self.completed.remove(&container.id).or_else(|| {
                self.exchange(AllocateRequest::default());
                self.completed.remove(&container.id)
            })
        })
    }

    pub fn report(&self) -> ApplicationReport {
        self.runtime.block_on(self.session.client.application_report(&self.application)).unwrap()
    }

    pub fn finish(&self) {
        self.runtime.block_on(self.session.finish());
    }
}
