//! The commands as the server lists them, from their syntax: `COMMAND DOCS`, key specs and
//! redis-cli's hints.

use rl_core::primitive::Primitive;
use rl_core::syntax::{self, Keyword, Parameter, Syntax};

use crate::server::{Argument, Description, KeyAccess, Keys, Kind, Role};

pub fn mhit() -> Description {
    let pair = Argument::new("limits", Kind::Block(parameters(syntax::MHIT.required)));
    Description {
        least_arguments: 4,
        keys: Keys::Pairs,
        arguments: vec![pair.repeated(), Argument::new("words", Kind::String)],
        ..plain(&syntax::MHIT)
    }
}

pub fn usage() -> Description {
    Description {
        role: Role::Read,
        ..plain(&syntax::USAGE)
    }
}

pub fn reset() -> Description {
    let mut reset = plain(&syntax::RESET);
    (reset.arguments).push(Argument::new("policy", Kind::String).optional());
    reset
}

pub fn single(primitive: Primitive) -> Description {
    let syntax = primitive.syntax();
    let mut arguments = parameters(syntax.required);
    if primitive.counts() {
        let (now, deciding): (Vec<_>, Vec<_>) =
            (syntax.options.iter()).partition(|&&keyword| keyword == Keyword::Now);
        arguments.extend(options(&now));
        arguments.push(Argument::new("decide", Kind::Block(options(&deciding))).optional());
    } else {
        arguments.extend(options(syntax.options));
    }
    Description {
        since: "0.1.0",
        role: Role::Write,
        arguments,
        ..plain(syntax)
    }
}

pub fn all() -> Description {
    let rule = || {
        let algorithms = Primitive::ALL.map(|primitive| {
            let syntax = primitive.syntax();
            let mut arguments = parameters(&syntax.required[1..]);
            arguments.extend(settings(syntax.options));
            Argument::new(syntax.name, Kind::Block(arguments)).after(syntax.name)
        });
        let mut rule = parameters(syntax::ALL.required);
        rule.push(Argument::new("algorithm", Kind::OneOf(algorithms.into())));
        rule.extend(options(syntax::ALL.options));
        rule
    };
    let mut arguments = rule();
    let further = Argument::new("rule", Kind::Block(rule()));
    arguments.push(further.after("AND").optional().repeated());
    arguments.extend(modes(syntax::FIXED.options));
    Description {
        since: "0.1.0",
        role: Role::Write,
        keys: Keys::Declared,
        arguments,
        ..plain(&syntax::ALL)
    }
}

pub fn top() -> Description {
    Description {
        name: "rl.top".into(),
        summary: "Lists the most denied keys of the last minute or two.".into(),
        complexity: "O(1): it sorts a table of fixed size",
        since: "0.1.0",
        role: Role::Admin,
        least_arguments: 1,
        keys: Keys::Leading(Vec::new()),
        arguments: vec![
            Argument::new("count", Kind::Integer).optional(),
            Argument::new("shadow", Kind::Word)
                .after("SHADOW")
                .optional(),
        ],
    }
}

/// A write that takes its keys first, then its other required arguments, then its options.
pub fn plain(syntax: &Syntax) -> Description {
    let access = |parameter: &Parameter| match parameter.1 {
        syntax::Kind::Key => Some(KeyAccess::Update),
        syntax::Kind::ReadKey => Some(KeyAccess::Read),
        _ => None,
    };
    let mut arguments = parameters(syntax.required);
    arguments.extend(options(syntax.options));
    Description {
        name: format!("rl.{}", syntax.name.to_lowercase()),
        summary: syntax.summary.into(),
        complexity: syntax.complexity,
        since: "0.2.0",
        role: Role::Frugal,
        least_arguments: 1 + syntax.required.len(),
        keys: Keys::Leading(syntax.required.iter().filter_map(access).collect()),
        arguments,
    }
}

/// Keys come first in a list, so a key's place in it is the index of its key spec.
fn parameters(parameters: &[Parameter]) -> Vec<Argument> {
    let argument = |(place, &Parameter(name, kind))| {
        let kind = match kind {
            syntax::Kind::Key | syntax::Kind::ReadKey => Kind::Key(place),
            syntax::Kind::Count => Kind::Integer,
            syntax::Kind::Seconds => Kind::Double,
            syntax::Kind::Text => Kind::String,
        };
        Argument::new(name, kind)
    };
    parameters.iter().enumerate().map(argument).collect()
}

fn options(keywords: &[Keyword]) -> Vec<Argument> {
    settings(keywords).chain(modes(keywords)).collect()
}

fn settings(keywords: &[Keyword]) -> impl Iterator<Item = Argument> {
    (keywords.iter()).filter_map(|&keyword| match (keyword, keyword.spelling().role) {
        (Keyword::Limit, _) => Some(option(keyword)),
        (Keyword::Age, _) | (_, syntax::Role::Mode) => None,
        (_, syntax::Role::Once) => Some(option(keyword).optional()),
        (_, syntax::Role::Repeated) => Some(option(keyword).optional().repeated()),
    })
}

fn modes(keywords: &[Keyword]) -> Option<Argument> {
    let modes: Vec<_> = (keywords.iter())
        .filter(|keyword| keyword.spelling().role == syntax::Role::Mode)
        .map(|&keyword| match keyword {
            Keyword::Refund if keywords.contains(&Keyword::Age) => {
                let with_age = vec![option(keyword), option(Keyword::Age).optional()];
                Argument::new("refund", Kind::Block(with_age))
            }
            _ => option(keyword),
        })
        .collect();
    (!modes.is_empty()).then(|| Argument::new("mode", Kind::OneOf(modes)).optional())
}

fn option(keyword: Keyword) -> Argument {
    let (word, mut values) = (keyword.word(), parameters(keyword.spelling().values));
    let argument = match values.len() {
        0 => Argument::new(word, Kind::Word),
        1 => values.remove(0),
        _ => Argument::new(word, Kind::Block(values)),
    };
    argument.after(word)
}
