//! What a master leaves for later attempts. It is kept in the launch context that will start them.

use super::Cluster;
use super::records::{LaunchRecord, Write};
use super::submission::{MOST_CONTEXT_BYTES, MOST_CONTEXT_BYTES_IN_ALL, weight};
use keddah_model::{AttemptId, LaunchContext};
use keddah_wire::{BEQUEST, Credentials, ErrorClass, RpcResult};

impl Cluster {
    /// Only the current attempt may, so its successor has the last word that was accepted.
    pub fn bequeath(&mut self, attempt: AttemptId, bequest: Vec<u8>) -> RpcResult<()> {
        let id = attempt.application;
        let Some(earlier) = &self.of_master(attempt)?.context else { return Ok(()) };
        let mut credentials = Credentials::decode(&earlier.credentials)?;
        if credentials.secrets.get(BEQUEST).map_or(bequest.is_empty(), |held| *held == bequest) {
            return Ok(());
        }
        if bequest.len() > MOST_CONTEXT_BYTES {
            let problem = format!("a bequest has at most {} MB", MOST_CONTEXT_BYTES >> 20);
            return Err(ErrorClass::Yarn.with(problem));
        }
        credentials.secrets.insert(BEQUEST.to_owned(), bequest);
        let context = LaunchContext { credentials: credentials.encode(), ..earlier.clone() };
        let in_all = self.context_bytes - weight(earlier) + weight(&context);
        // Room of its own, so that submissions cannot stall the applications that run.
        if in_all > 2 * MOST_CONTEXT_BYTES_IN_ALL {
            return Err(ErrorClass::Retriable.with("there is no room for this bequest now"));
        }
        self.context_bytes = in_all;
        let record = LaunchRecord { application: id, context: context.clone() };
        self.write(Write::Launch(id, Some(Box::new(record))));
        self.applications.entry(id).and_modify(|application| application.context = Some(context));
        Ok(())
    }
}
