//! The operators' commands, run as the real program against real servers.

mod callers;
mod doctor;
mod help;
mod incident;
mod manual;
mod migrate;
mod operator;
mod real_logs;
mod replay;
mod servers;
mod services;
mod support;
mod top;
