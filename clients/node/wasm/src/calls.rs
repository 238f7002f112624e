//! The calls that an application makes on a limiter. Each gives its job's first step.

use rl_client_core::{Charges, Costs, Result, Target, Term, setting};

use crate::jobs::begin;
use crate::rules::{read_identity, read_value};
use crate::wire::{Reader, Writer};
use crate::{Done, State};

pub fn judge(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    let (call, timeout_ms, scope) = (args.text(), args.maybe_number(), args.maybe_text());
    let rules: Result<Vec<_>> =
        args.list(|args| Ok((read_identity(args)?, state.rules.read(args, now.unix_ms)?)));
    let (rules, values): (_, Vec<_>) = (rules?, args.list(read_value));
    let charges = Charges::direct(&rules, scope, &values, now.unix_ms)?;
    let job = match call {
        "hit" => runner.limiter.hit(charges),
        "peek" => runner.limiter.peek(charges),
        "charge" => runner.limiter.charge(charges),
        _ => runner.limiter.wait(charges, timeout_ms),
    };
    runner.start(job, &mut state.records, now, out)
}

/// Gives the changed record, before the step.
pub fn amend(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    let (client, mut record) = state.records.take(args.maybe_bytes());
    let limiter = &mut runner.limiter;
    let job = match args.text() {
        "settle" => limiter.settle(&mut record, &read_costs(args)?)?,
        "giveBack" => limiter.give_back(&mut record, &args.list::<_, Vec<_>>(Reader::index)),
        "refund" => limiter.refund(&mut record),
        "takeBack" => limiter.take_back(&mut record),
        "renew" => limiter.renew(&mut record),
        _ => limiter.release(&mut record),
    };
    state.records.write(out, (client, record));
    runner.start(job, &mut state.records, now, out)
}

pub fn operate(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    let (call, identity, scope) = (args.text(), read_identity(args)?, args.maybe_text());
    let rules: Result<Vec<_>> = args.list(|args| state.rules.read(args, now.unix_ms));
    let (limiter, rules) = (&runner.limiter, rules?);
    let job = match call {
        "usage" => limiter.usage(&identity),
        "reset" => limiter.reset(&identity, &rules, scope)?,
        "ban" => limiter.ban(&identity, args.number(), args.flag())?,
        _ => {
            let term = args.maybe_number().map_or(Term::Forever, Term::Ms);
            let limit = setting::count("limit", args.text())?;
            limiter.override_limit(&identity, &rules[0], scope, limit, term)?
        }
    };
    runner.start(job, &mut state.records, now, out)
}

pub fn close(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    let job = runner.limiter.close();
    runner.start(job, &mut state.records, now, out)
}

/// Takes the index of the decision that is settled, and the costs.
fn read_costs(args: &mut Reader) -> Result<Costs> {
    let index = args.index();
    let mut named = Vec::new();
    for value in args.list::<_, Vec<_>>(read_value) {
        let cost = setting::count("cost", &value.text)?;
        match value.target {
            Target::Name(name) => named.push((name, cost)),
            _ => return Ok(Costs::EveryOf(index, cost)),
        }
    }
    Ok(Costs::Named(named))
}
