//! A blocking gRPC client.

use std::ops::Deref;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use rl_gateway::envoy::messages::{Code, Descriptor, Entry, Request, Response, SHOULD_RATE_LIMIT};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

/// From text like `route=checkout,user=ada`.
pub fn descriptor(entries: &str) -> Descriptor {
    let entry = |text: &str| {
        let (key, value) = text.split_once('=').unwrap();
        let (key, value) = (key.to_owned().into(), value.to_owned().into());
        Entry { key, value }
    };
    Descriptor {
        entries: entries.split(',').map(entry).collect(),
        ..Descriptor::default()
    }
}

/// In the domain `edge`.
pub fn request(descriptors: impl IntoIterator<Item = Descriptor>) -> Request {
    Request {
        domain: "edge".into(),
        descriptors: descriptors.into_iter().collect(),
        hits_addend: 0,
    }
}

pub struct Client {
    sender: SendRequest<Bytes>,
    runtime: Runtime,
}

impl Client {
    pub fn connect(port: u16) -> Self {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let (sender, connection) = runtime.block_on(async {
            let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            stream.set_nodelay(true).unwrap();
            h2::client::handshake(stream).await.unwrap()
        });
        runtime.spawn(connection);
        Self { sender, runtime }
    }

    pub fn call(&self, request: &Request) -> Result<Answer, tonic::Status> {
        let reply = self.call_method(SHOULD_RATE_LIMIT, &request.encode_to_vec())?;
        Ok(Answer(Response::decode(&reply[..]).unwrap()))
    }

    /// Dropping the result cancels the call.
    pub fn begin(&self, path: &str, message: &[u8]) -> ResponseFuture {
        let head = http::Request::post(format!("http://rl{path}"));
        let head = head.header("content-type", "application/grpc");
        let mut sender = self.runtime.block_on(self.sender.clone().ready()).unwrap();
        let (response, mut stream) = sender.send_request(head.body(()).unwrap(), false).unwrap();
        let length = (message.len() as u32).to_be_bytes();
        let body = [&[0][..], &length, message].concat();
        stream.send_data(body.into(), true).unwrap();
        response
    }

    pub fn call_method(&self, path: &str, message: &[u8]) -> Result<Vec<u8>, tonic::Status> {
        let response = self.begin(path, message);
        self.runtime.block_on(async {
            let (head, mut body) = response.await.unwrap().into_parts();
            if let Some(status) = tonic::Status::from_header_map(&head.headers) {
                return Err(status);
            }
            let mut reply = Vec::new();
            while let Some(chunk) = body.data().await {
                reply.extend(chunk.unwrap());
            }
            assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
            Ok(reply.split_off(5))
        })
    }
}

#[derive(Debug)]
pub struct Answer(Response);

impl Deref for Answer {
    type Target = Response;

    fn deref(&self) -> &Response {
        &self.0
    }
}

impl Answer {
    pub fn allowed(&self) -> bool {
        assert_ne!(self.overall_code(), Code::Unknown);
        self.overall_code() == Code::Ok
    }

    pub fn codes(&self) -> Vec<Code> {
        self.statuses.iter().map(|status| status.code()).collect()
    }

    pub fn remaining(&self) -> Vec<u32> {
        self.statuses.iter().map(|it| it.limit_remaining).collect()
    }

    pub fn limits(&self) -> Vec<Option<u32>> {
        let limits = self.statuses.iter().map(|it| it.current_limit.as_ref());
        limits.map(|it| Some(it?.requests_per_unit)).collect()
    }

    /// The `duration_until_reset` of the first descriptor.
    pub fn seconds(&self) -> Option<u64> {
        Some(self.statuses[0].duration_until_reset?.seconds)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.response_headers_to_add.iter();
        Some(&headers.find(|it| it.key.eq_ignore_ascii_case(name))?.value)
    }

    pub fn body(&self) -> serde_json::Value {
        serde_json::from_slice(&self.raw_body).unwrap()
    }

    pub fn receipt(&self) -> Option<&str> {
        let [field] = &self.dynamic_metadata.as_ref()?.fields[..] else {
            panic!("{self:?}");
        };
        assert_eq!(field.key, "receipt");
        Some(&field.value.as_ref()?.text)
    }
}
