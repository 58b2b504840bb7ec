use super::Manager;
use crate::cluster::Topic;
use keddah_model::{AllocateRequest, Allocation, FinishMaster, MasterRegistration, RegisterMaster};
use keddah_wire::{Caller, MasterExtension, MasterProtocol, RpcResult};

impl MasterProtocol for Manager {
    async fn register_master(
        &self,
        caller: &Caller,
        request: RegisterMaster,
    ) -> RpcResult<MasterRegistration> {
        let attempt = caller.am_token()?.attempt;
        self.driver.call(|cluster| cluster.register_master(attempt, &request)).await
    }

    async fn allocate(&self, caller: &Caller, request: AllocateRequest) -> RpcResult<Allocation> {
        let token = caller.am_token()?;
        let _turn = self.allocations.acquire().await;
        self.driver.call(|cluster| cluster.allocate(token, &request)).await
    }

    async fn finish_master(&self, caller: &Caller, request: FinishMaster) -> RpcResult<bool> {
        let attempt = caller.am_token()?.attempt;
        self.driver.call(|cluster| cluster.finish_master(attempt, &request)).await.map(|()| true)
    }
}

impl MasterExtension for Manager {
    async fn bequeath(&self, caller: &Caller, bequest: Vec<u8>) -> RpcResult<()> {
        let attempt = caller.am_token()?.attempt;
        self.driver.call(|cluster| cluster.bequeath(attempt, bequest)).await
    }

    async fn wait_for_allocation(&self, caller: &Caller, (): ()) -> RpcResult<()> {
        let attempt = caller.am_token()?.attempt;
        self.driver
            .wait(Topic::Master(attempt.application), |cluster| cluster.has_news_for(attempt))
            .await;
        Ok(())
    }
}
