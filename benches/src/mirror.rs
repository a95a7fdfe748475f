//! The worker that most cases call: it returns what it is sent.

use meter::work::{Frame, Small};
use procworker::worker;

#[worker]
pub struct Mirror;

#[worker]
impl Mirror {
    pub fn new() -> Self {
        Self
    }
    pub fn small(&self, message: Small) -> Small {
        message
    }
    pub fn bytes(&self, message: Vec<u8>) -> Vec<u8> {
        message
    }
    pub fn floats(&self, message: Vec<f32>) -> Vec<f32> {
        message
    }
    pub fn byte_frame(&self, message: Frame<u8>) -> Frame<u8> {
        message
    }
    pub fn float_frame(&self, message: Frame<f32>) -> Frame<f32> {
        message
    }
}
