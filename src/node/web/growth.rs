//! Tells followers when files in a directory change. All share one inotify instance, of which a
//! user may have few.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub struct Watcher(OnceLock<Option<(Arc<Instance>, AbortOnDropHandle<()>)>>);

struct Instance {
    inotify: pipe::Receiver,
    by_descriptor: Mutex<HashMap<i32, watch::Sender<()>>>,
}

pub struct Subscription {
    instance: Arc<Instance>,
    descriptor: i32,
    changes: watch::Receiver<()>,
}

impl Watcher {
    /// `None` if the directory does not exist or the kernel has no room for the watch.
    pub fn subscribe(&self, directory: &Path) -> Option<Subscription> {
        let instance = self.0.get_or_init(|| Instance::start().ok()).as_ref()?.0.clone();
        let events = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DONT_FOLLOW;
        let mut senders = instance.senders();
        let descriptor = inotify::add_watch(&instance.inotify, directory, events).ok()?;
        let changes = senders.entry(descriptor).or_default().subscribe();
        drop(senders);
        Some(Subscription { instance, descriptor, changes })
    }
}

impl Instance {
    fn start() -> io::Result<(Arc<Self>, AbortOnDropHandle<()>)> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // Only for its readiness, which tokio offers for no other descriptor without unsafe code.
        let inotify = pipe::Receiver::from_owned_fd_unchecked(inotify)?;
        let instance = Arc::new(Self { inotify, by_descriptor: Mutex::default() });
        let task = AbortOnDropHandle::new(tokio::spawn(instance.clone().relay()));
        Ok((instance, task))
    }

    fn senders(&self) -> MutexGuard<'_, HashMap<i32, watch::Sender<()>>> {
        self.by_descriptor.lock().unwrap()
    }

    async fn relay(self: Arc<Self>) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        while self.inotify.readable().await.is_ok() {
            let _ = self.inotify.try_io(|| {
                let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
                loop {
                    if let Some(sender) = self.senders().get(&events.next()?.wd()) {
                        sender.send_replace(());
                    }
                    if events.is_buffer_empty() {
                        return Ok(());
                    }
                }
            });
            // The kernel merges repeated events meanwhile, so a chatty job costs little.
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }
}

impl Subscription {
    pub async fn changed(&mut self) {
        self.changes.changed().await.ok();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut senders = self.instance.senders();
        self.changes = watch::channel(()).1;
        if senders.get(&self.descriptor).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.descriptor);
            inotify::remove_watch(&self.instance.inotify, self.descriptor).ok();
        }
    }
}
