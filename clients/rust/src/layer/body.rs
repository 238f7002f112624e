//! The body of a response that passed the layer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::Slot;

pin_project! {
    /// The service's own body, frame for frame, or a refusal's.
    #[derive(Debug, Default)]
    pub struct ResponseBody<B> {
        #[pin]
        passed: Option<B>,
        refusal: Bytes,
        // Held until the last frame, or until the caller goes and the body is dropped.
        slot: Option<Slot>,
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn passed(body: B, slot: Option<Slot>) -> Self {
        Self {
            passed: Some(body),
            refusal: Bytes::new(),
            slot,
        }
    }

    pub(super) fn refusal(refusal: Bytes) -> Self {
        Self {
            passed: None,
            refusal,
            slot: None,
        }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        match this.passed.as_pin_mut() {
            Some(body) => {
                let frame = ready!(body.poll_frame(cx));
                if !matches!(frame, Some(Ok(_))) {
                    *this.slot = None;
                }
                Poll::Ready(frame)
            }
            None if this.refusal.is_empty() => Poll::Ready(None),
            None => Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.refusal))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.passed {
            Some(body) => body.is_end_stream(),
            None => self.refusal.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.passed {
            Some(body) => body.size_hint(),
            None => SizeHint::with_exact(self.refusal.len() as u64),
        }
    }
}
