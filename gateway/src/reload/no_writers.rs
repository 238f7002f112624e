//! Only Linux says when a file's writer has closed it. Elsewhere, a pause in the writing must do.

use std::path::PathBuf;

#[derive(Default)]
pub struct Writers {}

impl Writers {
    pub fn look(&mut self, _: &[PathBuf]) -> bool {
        false
    }
}
