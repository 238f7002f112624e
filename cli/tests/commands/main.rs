//! The operators' commands, run as the real program against real servers.

mod ban_list;
mod callers;
mod doctor;
mod help;
mod in_force;
mod incident;
mod log;
mod log_formats;
mod manual;
mod migrate;
mod operator;
mod real_logs;
mod replay;
mod servers;
mod services;
mod support;
mod top;
