//! The client against real servers. One binary, so that it links once.

mod cluster;
mod commands;
mod frameworks;
mod http_policies;
mod http_responses;
mod limiter;
mod other_processes;
mod outage;
mod support;
mod vectors;
