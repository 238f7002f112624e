//! The client against real servers. One binary, so that it links once.

mod cluster;
mod commands;
mod floods;
mod frameworks;
mod http_nesting;
mod http_policies;
mod http_responses;
mod limiter;
mod lone_hits;
mod memory;
mod operators;
mod other_processes;
mod outage;
mod paying_back;
mod rules;
mod sentinel;
mod slots;
mod support;
mod tls;
mod waiting;
