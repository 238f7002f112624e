//! What the caller of a primitive asks: a rule, its algorithm's parameters, and the mode.

use super::{bucket, fixed, quota, slide};
use crate::syntax::{self, Syntax};

#[derive(Clone, Copy, PartialEq)]
pub enum Primitive {
    Slide,
    Fixed,
    Bucket,
    Quota,
}

impl Primitive {
    pub const ALL: [Self; 4] = [Self::Slide, Self::Fixed, Self::Bucket, Self::Quota];

    #[inline(always)]
    pub const fn syntax(self) -> &'static Syntax {
        match self {
            Self::Slide => &syntax::SLIDE,
            Self::Fixed => &syntax::FIXED,
            Self::Bucket => &syntax::BUCKET,
            Self::Quota => &syntax::QUOTA,
        }
    }

    /// Whether its command has a form without `LIMIT`, which only counts.
    #[inline(always)]
    pub const fn counts(self) -> bool {
        matches!(self, Self::Slide | Self::Fixed)
    }
}

pub struct Rule {
    pub parameters: Parameters,
    /// An index into the command's keys. Under `SLIDE` the next one is `prevkey`.
    pub key: usize,
    pub limit: u64,
    pub cost: u64,
    pub ban: Option<Ban>,
}

pub enum Parameters {
    Slide(slide::Parameters),
    Fixed(fixed::Parameters),
    Bucket(bucket::Parameters),
    Quota(quota::Parameters),
}

#[derive(Clone, Copy)]
pub struct Ban {
    /// An index into the command's keys.
    pub key: usize,
    pub duration: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// No mode was given: charge if there is room.
    Hit,
    Peek,
    Force,
    Refund {
        age: u64,
    },
}
