//! What every client of rl does. It has no I/O, no threads and no clock: it says which commands to
//! send, and is given their replies, the time and a random seed.
//!
//! A call on a [`Limiter`] makes a [`Job`], which the client steps until it is done:
//!
//! ```
//! use rl_client_core::{Charges, Identity, Limiter, Now, Outcome, Reply, Rules, Settings, Step};
//!
//! let settings = Settings { location: Some("redis://localhost".into()), ..Settings::default() };
//! let mut limiter = Limiter::new(settings)?;
//! let now = Now { unix_ms: 1_800_000_000_000, steady_ms: 0 };
//! let rules: Rules = "5/minute".parse()?;
//!
//! let mut job = limiter.hit(Charges::of(&Identity::user("42"), &rules));
//! let mut reply = None;
//! let outcome = loop {
//!     match limiter.step(&mut job, reply.take(), now) {
//!         // A real client writes `command.resp()` to the server of `command.key()`.
//!         Step::Send(_command) => reply = Some(Reply::NotRun("connection refused".into())),
//!         Step::Sleep(_ms) => {}
//!         Step::Done(outcome) => break outcome,
//!     }
//! };
//! let Outcome::Decided(decision) = outcome else { panic!("a hit is always decided") };
//! assert!(decision.allowed() && decision.degraded());
//! # Ok::<(), rl_client_core::Error>(())
//! ```
//!
//! After each job, and after [`Limiter::listed`], the client logs [`Limiter::notices`] and starts
//! whatever [`Limiter::background`] gives it. [`Guard`] says what to do for a request.

pub mod ban_list;
mod charges;
mod command;
mod decision;
mod error;
pub mod guard;
mod identity;
mod limiter;
mod record;
mod response;
pub mod rule;
pub mod setting;
pub mod url;

pub use charges::{Charge, Charges, Setting, Target, Value};
pub use command::{Command, Reply};
pub use decision::{Decision, Figures, Origin, Verdict};
pub use error::{Error, Level, Notice, Result};
pub use guard::Guard;
pub use identity::{DEFAULT_IPV6_PREFIX, Identity, parse_address, resolve_path};
pub use limiter::{Job, Limiter, Now, Outcome, RuleUsage, Settings, Step, Term, Usage, Via};
pub use record::Record;
pub use response::{HeaderChange, Headers, Refusal};
pub use rule::{Algorithm, Cost, Costs, IntoRule, Missing, OnError, Rate, Rule, Rules};
