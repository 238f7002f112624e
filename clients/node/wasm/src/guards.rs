//! Guards, for `src/http/guard.ts`.

use rl_client_core::guard::{PREFLIGHT_HEADERS, Path, Peer, Request, Source, Treatment};
use rl_client_core::rule::names;
use rl_client_core::{Guard, Headers, Result};

use crate::jobs::{Kind, Task, begin};
use crate::rules::{read_maybe_identity, read_value};
use crate::wire::{Reader, Writer};
use crate::{Done, State, record};

/// Gives its handle, after what it reads of a request.
pub fn new_guard(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    let rules: Result<_> = args.list(|args| {
        let rule = state.rules.read(args, now.unix_ms)?;
        let source = match (args.text(), args.maybe_number()) {
            (kind, Some(index)) => Source::Given {
                kind: kind.into(),
                index: index as usize,
            },
            ("ip", _) => Source::Ip,
            ("path", _) => Source::Path,
            (kind, _) => Source::Header { kind: kind.into() },
        };
        Ok((rule, source))
    });
    let guard = Guard::new(rules?, &args.pairs(), now.unix_ms)?;
    runner.limiter.refresh_ban_list(now);
    out.number(guard.reads_path());
    out.list(guard.header_names(), |out, name| _ = out.bytes(name));
    out.index(state.guards.insert(guard));
    Ok(())
}

pub fn drop_guard(state: &mut State, args: &mut Reader, _: &mut Writer) -> Done {
    state.guards.remove(args.index());
    Ok(())
}

/// A guard with callbacks is called twice: without their results, and with them if it asks.
pub fn admit(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    let guard = &state.guards[args.index()];
    let (bytes, at_first) = (args.maybe_bytes(), Default::default());
    let (outer, record) = state.records.get(bytes).unwrap_or(&at_first);
    let (method, template) = (args.text(), args.maybe_text());
    let request = Request {
        method,
        path: Path::Encoded(args.bytes()),
        // No exempt path is empty.
        inner_path: args.flag().then_some(Path::Encoded(b"")),
        peer: args.maybe_text().map_or(Peer::Unix, Peer::parse),
        headers: &read_lines(args),
        has_body: false,
    };
    let mut visit = guard.visit(&request, outer.as_ref());
    runner.notices.extend(visit.notice.take());
    let (listed, stage) = (runner.limiter.listed(&visit, now), args.text());
    if listed.is_some() || !visit.meets_rules() || stage == "skip" {
        let (decision, guard) = (listed.unwrap_or_default(), (visit.client, guard.headers()));
        runner.decided(decision, Some(guard), (&mut state.records, bytes), now, out);
        return Ok(());
    }
    if stage == "visit" {
        runner
            .head(Kind::Ask, now, out)
            .bytes(visit.client.identity.value());
        out.number(visit.treatment == Treatment::Allowed);
        return Ok(());
    }
    let given: Result<Vec<_>> = args.list(read_maybe_identity);
    let (given, values): (_, Vec<_>) = (given?, args.list(read_value));
    let route = template.map(|template| names::route(method, template));
    let charges = guard.charges(
        &request,
        &visit,
        route.as_deref(),
        &given,
        &values,
        now.unix_ms,
    )?;
    let task = Task {
        job: runner.limiter.admit(record, charges),
        guard: Some((visit.client, guard.headers())),
    };
    runner.advance(task, None, (&mut state.records, bytes), now, out)
}

pub fn header_names(_: &mut State, _: &mut Reader, out: &mut Writer) -> Done {
    for names in [&PREFLIGHT_HEADERS[..], &Headers::NAMES] {
        out.list(names, |out, name| _ = out.bytes(name));
    }
    Ok(())
}

/// The rate-limit headers of a response that has some of the application's own.
pub fn merge_headers(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (_, record) = state.records.take(args.maybe_bytes());
    record::write_headers(out, &record.headers(&read_lines(args)));
    Ok(())
}

/// Names and values, until a name is absent.
fn read_lines<'a>(args: &mut Reader<'a>) -> Vec<(&'a [u8], &'a [u8])> {
    std::iter::from_fn(|| Some((args.maybe_bytes()?, args.bytes()))).collect()
}
