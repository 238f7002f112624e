//! A connection to one server, for what isn't routed by a key.

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisError, RedisResult};

use super::{PATIENCE, Server, explain};

pub struct Link {
    pub address: String,
    connection: MultiplexedConnection,
}

impl Link {
    pub async fn to(server: &Server) -> RedisResult<Self> {
        let connection = server.connect(PATIENCE).await?;
        let address = server.address.clone();
        Ok(Self {
            address,
            connection,
        })
    }

    /// Like [`Self::to`], with an error that names the server.
    pub async fn open(server: &Server) -> Result<Self> {
        (Self::to(server).await).map_err(|error| explain(&error).context(server.address.clone()))
    }

    pub async fn send<R: FromRedisValue>(&mut self, command: &redis::Cmd) -> RedisResult<R> {
        command.query_async(&mut self.connection).await
    }

    /// Like [`Self::send`], with an error that names the server.
    pub async fn query<R: FromRedisValue>(&mut self, command: &redis::Cmd) -> Result<R> {
        let reply = self.send(command).await;
        reply.map_err(|error| self.blame(&error))
    }

    /// Sends the commands together, and returns the reply or the error of each.
    pub async fn each<R: FromRedisValue>(
        &mut self,
        commands: impl IntoIterator<Item = redis::Cmd>,
    ) -> Result<Vec<RedisResult<R>>> {
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command(command);
        }
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let replies = pipeline.ignore_errors().query_async(&mut self.connection);
        replies.await.map_err(|error| self.blame(&error))
    }

    pub fn blame(&self, error: &RedisError) -> anyhow::Error {
        explain(error).context(self.address.clone())
    }
}
