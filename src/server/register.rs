//! Registers a command, with as much of its description as the server can take.

use std::ffi::{CString, c_char, c_int};
use std::{mem, ptr};

use redis_module::raw::{self, RedisModuleCommandArg, RedisModuleCommandKeySpec, RedisModuleCtx};

use super::{Argument, Description, Entry, KeyAccess, Keys, Kind, OK, Role, hidden_keys};

/// Counted from the end, where the last argument is -1.
const LAST_OF_PAIRS: c_int = -2;

/// Returns whether the server took it.
///
/// # Safety
/// `context` is the one that the server passed to `RedisModule_OnLoad`.
pub unsafe fn command(context: *mut RedisModuleCtx, command: &Description, entry: Entry) -> bool {
    let (flags, categories) = match command.role {
        Role::Write => ("write deny-oom fast", c"write fast"),
        Role::Frugal => ("write fast", c"write fast"),
        Role::Read => ("readonly", c"read slow"),
        Role::Admin => ("admin", c"admin dangerous slow"),
    };
    let mut arena = Arena::default();
    let flags = match command.keys {
        Keys::Declared if !hidden_keys::in_use() => arena.text(&format!("{flags} getkeys-api")),
        _ => arena.text(flags),
    };
    let (first_key, last_key, step) = match &command.keys {
        Keys::Leading(keys) if keys.is_empty() => (0, 0, 0),
        Keys::Leading(keys) => (1, keys.len() as c_int, 1),
        Keys::Pairs => (1, LAST_OF_PAIRS, 2),
        Keys::Declared => (1, 1, 1),
    };
    let name = arena.text(&command.name);
    let info = arena.info(command);

    // SAFETY: the caller vouches for the context. The arena keeps every pointer alive until the
    // server has copied what it points to.
    unsafe {
        let create = api!(RedisModule_CreateCommand);
        if create(context, name, entry.0, flags, first_key, last_key, step) != OK {
            return false;
        }
        // Key specs and docs came with 7.0, and ACL categories with 7.2.
        let Some(get_command) = raw::RedisModule_GetCommand else {
            return true;
        };
        let handle = get_command(context, name);
        let set_categories = raw::RedisModule_SetCommandACLCategories;
        api!(RedisModule_SetCommandInfo)(handle, &info) == OK
            && set_categories.is_none_or(|set| set(handle, categories.as_ptr()) == OK)
    }
}

static INFO_VERSION: raw::RedisModuleCommandInfoVersion = raw::RedisModuleCommandInfoVersion {
    version: 1,
    sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
    sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
    sizeof_arg: size_of::<RedisModuleCommandArg>(),
};

/// Owns what the C structures point to.
#[derive(Default)]
struct Arena {
    texts: Vec<Vec<u8>>,
    arguments: Vec<Vec<RedisModuleCommandArg>>,
    key_specs: Vec<Vec<RedisModuleCommandKeySpec>>,
}

impl Arena {
    fn text(&mut self, text: &str) -> *const c_char {
        let text = CString::new(text).expect("a description holds no NUL");
        keep(&mut self.texts, text.into_bytes_with_nul()).cast()
    }

    fn info(&mut self, command: &Description) -> raw::RedisModuleCommandInfo {
        raw::RedisModuleCommandInfo {
            version: &INFO_VERSION,
            summary: self.text(&command.summary),
            complexity: self.text(command.complexity),
            since: self.text(command.since),
            history: ptr::null_mut(),
            tips: ptr::null(),
            arity: -(command.least_arguments as c_int),
            key_specs: self.key_specs(&command.keys),
            args: self.arguments(&command.arguments),
        }
    }

    fn key_specs(&mut self, keys: &Keys) -> *mut RedisModuleCommandKeySpec {
        let mut specs: Vec<_> = match keys {
            Keys::Leading(keys) if keys.is_empty() => return ptr::null_mut(),
            Keys::Leading(keys) => (keys.iter().zip(1..))
                .map(|(access, position)| key_spec(position, access.flags()))
                .collect(),
            Keys::Pairs => {
                let mut spec = key_spec(1, KeyAccess::Update.flags());
                spec.fk.range.lastkey = LAST_OF_PAIRS;
                spec.fk.range.keystep = 2;
                vec![spec]
            }
            Keys::Declared if hidden_keys::in_use() => vec![key_spec(1, KeyAccess::Update.flags())],
            // Without these flags, ACL checks would trust the spec and see the first key alone.
            Keys::Declared => vec![key_spec(
                1,
                KeyAccess::Update.flags()
                    | raw::REDISMODULE_CMD_KEY_INCOMPLETE
                    | raw::REDISMODULE_CMD_KEY_VARIABLE_FLAGS,
            )],
        };
        specs.push(empty_key_spec());
        keep(&mut self.key_specs, specs)
    }

    fn arguments(&mut self, arguments: &[Argument]) -> *mut RedisModuleCommandArg {
        let mut list: Vec<_> = arguments.iter().map(|each| self.argument(each)).collect();
        list.push(empty_argument());
        keep(&mut self.arguments, list)
    }

    fn argument(&mut self, argument: &Argument) -> RedisModuleCommandArg {
        RedisModuleCommandArg {
            name: self.text(&argument.name),
            type_: match argument.kind {
                Kind::Key(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY,
                Kind::String => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
                Kind::Integer => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
                Kind::Double => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
                Kind::Word => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
                Kind::OneOf(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
                Kind::Block(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
            },
            key_spec_index: match argument.kind {
                Kind::Key(index) => index as c_int,
                _ => -1,
            },
            token: argument.token.map_or(ptr::null(), |token| self.text(token)),
            flags: argument.flags as c_int,
            subargs: match &argument.kind {
                Kind::OneOf(parts) | Kind::Block(parts) => self.arguments(parts),
                _ => ptr::null_mut(),
            },
            ..empty_argument()
        }
    }
}

fn keep<T>(owner: &mut Vec<Vec<T>>, mut items: Vec<T>) -> *mut T {
    let pointer = items.as_mut_ptr();
    owner.push(items);
    pointer
}

fn key_spec(position: c_int, flags: u32) -> RedisModuleCommandKeySpec {
    let mut spec = empty_key_spec();
    spec.flags = flags.into();
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = position;
    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
    spec.fk.range.keystep = 1;
    spec
}

/// Also ends a list.
fn empty_key_spec() -> RedisModuleCommandKeySpec {
    // SAFETY: it holds only integers and raw pointers.
    unsafe { mem::zeroed() }
}

/// Also ends a list.
fn empty_argument() -> RedisModuleCommandArg {
    // SAFETY: it holds only integers and raw pointers.
    unsafe { mem::zeroed() }
}
