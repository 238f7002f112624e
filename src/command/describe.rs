//! The commands as the server lists them: `COMMAND DOCS`, key specs and redis-cli's hints.

use crate::server::{Argument, Arity, Description, KeyAccess, Keys, Kind, Role};
use rl_core::parse::MAX_RULES;
use rl_core::{ALGORITHMS, Algorithm, Clock};

pub fn single(algorithm: &Algorithm) -> Description {
    let mut keys = vec![KeyAccess::Update];
    if algorithm.clock == Clock::Caller {
        keys.push(KeyAccess::Read);
    }
    let mut arguments = vec![Argument::new("key", Kind::Key(0))];
    arguments.extend(positional(algorithm, Kind::Key(1)));
    let arity = arguments.len() + 1;
    arguments.extend(now(algorithm));

    let mut deciding = limit(algorithm);
    deciding.push(mode());
    match algorithm.count {
        Some(_) => arguments.push(Argument::new("decide", Kind::Block(deciding)).optional()),
        None => arguments.extend(deciding),
    }
    Description {
        name: format!("rl.{}", algorithm.name.to_lowercase()),
        summary: algorithm.summary.into(),
        complexity: algorithm.complexity,
        since: "0.1.0",
        role: Role::Write,
        arity: Arity::AtLeast(arity),
        keys: Keys::Leading(keys),
        arguments,
    }
}

pub fn all() -> Description {
    let mut arguments = rule();
    let further = Argument::new("rule", Kind::Block(rule()));
    arguments.extend([further.after("AND").optional().repeated(), mode()]);
    Description {
        name: "rl.all".into(),
        summary: format!("Charges up to {MAX_RULES} limits, all of them or none."),
        complexity: "The sum of its rules",
        since: "0.1.0",
        role: Role::Write,
        arity: Arity::AtLeast(2),
        keys: Keys::Declared,
        arguments,
    }
}

pub fn top() -> Description {
    Description {
        name: "rl.top".into(),
        summary: "Lists the most denied keys of the last minute or two.".into(),
        complexity: "O(1): it sorts a table of fixed size",
        since: "0.1.0",
        role: Role::Admin,
        arity: Arity::AtLeast(1),
        keys: Keys::Leading(Vec::new()),
        arguments: vec![Argument::new("count", Kind::Integer).optional()],
    }
}

fn rule() -> Vec<Argument> {
    let algorithms = ALGORITHMS.iter().map(|algorithm| {
        let mut arguments = positional(algorithm, Kind::Key(0));
        arguments.extend(now(algorithm));
        arguments.extend(limit(algorithm));
        Argument::new(algorithm.name, Kind::Block(arguments)).after(algorithm.name)
    });
    let ban = vec![
        Argument::new("bankey", Kind::Key(0)),
        Argument::new("seconds", Kind::Double),
    ];
    vec![
        Argument::new("key", Kind::Key(0)),
        Argument::new("algorithm", Kind::OneOf(algorithms.collect())),
        (Argument::new("ban", Kind::Block(ban)).after("BAN")).optional(),
    ]
}

fn positional(algorithm: &Algorithm, prevkey: Kind) -> Vec<Argument> {
    let window = Argument::new("window", Kind::Double);
    match algorithm.clock {
        Clock::Server | Clock::ServerOrNow => vec![window],
        Clock::Caller => vec![
            Argument::new("prevkey", prevkey),
            window,
            Argument::new("idx", Kind::Integer),
            Argument::new("now", Kind::Double),
        ],
    }
}

fn now(algorithm: &Algorithm) -> Option<Argument> {
    (algorithm.clock == Clock::ServerOrNow).then(|| option("NOW", "unix-seconds", Kind::Double))
}

fn limit(algorithm: &Algorithm) -> Vec<Argument> {
    let mut arguments = vec![
        Argument::new("limit", Kind::Integer).after("LIMIT"),
        option("COST", "cost", Kind::Integer),
    ];
    if algorithm.takes_burst {
        arguments.push(option("BURST", "burst", Kind::Integer));
    }
    arguments
}

fn mode() -> Argument {
    let word = |word| Argument::new(word, Kind::Word).after(word);
    let refund = vec![word("REFUND"), option("AGE", "seconds", Kind::Double)];
    let modes = vec![
        word("PEEK"),
        word("FORCE"),
        Argument::new("refund", Kind::Block(refund)),
    ];
    Argument::new("mode", Kind::OneOf(modes)).optional()
}

fn option(token: &'static str, name: &str, kind: Kind) -> Argument {
    Argument::new(name, kind).after(token).optional()
}
