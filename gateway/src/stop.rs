//! Tells each server that the gateway is stopping.

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn begin(&self) {
        self.0.send_replace(true);
    }

    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(self) {
        _ = self.0.subscribe().wait_for(|has_begun| *has_begun).await;
    }
}
