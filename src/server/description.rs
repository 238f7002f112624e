//! What the server is told about a command.

use redis_module::raw;

pub struct Description {
    pub name: String,
    pub summary: String,
    pub complexity: &'static str,
    /// The version of rl that brought the command.
    pub since: &'static str,
    pub role: Role,
    /// The command's name counts as one. Redis 6.2 cannot be told, so a handler must check it too.
    pub least_arguments: usize,
    pub keys: Keys,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// Quick, changes keys, and is refused when the server is out of memory.
    Write,
    /// A write that also runs on a full server. It asks `Call::is_out_of_memory` where it needs memory.
    Frugal,
    /// Works on a replica and on a full server. It opens its key with `Call::open_to_read`.
    Read,
    Admin,
}

pub enum Keys {
    /// The first arguments, one each.
    Leading(Vec<KeyAccess>),
    /// Pairs of a key to update and one other argument, and then one last argument. The handler
    /// must refuse a call that has another shape.
    Pairs,
    /// The first argument, and others that the handler names through `Call::declare_keys`. The
    /// command must take the first key as its only argument, if only to reply with an error.
    Declared,
}

#[derive(Clone, Copy)]
pub enum KeyAccess {
    Read,
    Update,
}

impl KeyAccess {
    pub(super) fn flags(self) -> u32 {
        raw::REDISMODULE_CMD_KEY_ACCESS
            | match self {
                Self::Read => raw::REDISMODULE_CMD_KEY_RO,
                Self::Update => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
            }
    }
}

pub enum Kind {
    /// With the index of its key spec.
    Key(usize),
    String,
    Integer,
    Double,
    /// A token without a value.
    Word,
    OneOf(Vec<Argument>),
    Block(Vec<Argument>),
}

pub struct Argument {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) token: Option<&'static str>,
    pub(super) flags: u32,
}

impl Argument {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.to_lowercase(),
            kind,
            token: None,
            flags: 0,
        }
    }

    pub fn after(mut self, token: &'static str) -> Self {
        self.token = Some(token);
        self
    }

    pub fn optional(mut self) -> Self {
        self.flags |= raw::REDISMODULE_CMD_ARG_OPTIONAL;
        self
    }

    /// Its token, if [`Self::after`] has given it one, is repeated with it.
    pub fn repeated(mut self) -> Self {
        self.flags |= raw::REDISMODULE_CMD_ARG_MULTIPLE;
        if self.token.is_some() {
            self.flags |= raw::REDISMODULE_CMD_ARG_MULTIPLE_TOKEN;
        }
        self
    }
}
