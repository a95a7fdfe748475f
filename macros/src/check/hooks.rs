//! Checks the functions that save and restore a worker's state, and the one that runs first in a fork.

use super::{Checker, fail};
use crate::model::{Function, Interface, Role, Subject};
use crate::syntax::text;
use syn::{Error, Result, Type};

/// Reports the first mistake of the hooks, and then takes them away.
pub(super) fn check(interface: &mut Interface, subject: &Subject, errors: &mut Vec<Error>) {
    let Interface { hooks, functions, .. } = interface;
    let mistake = hooks.iter().find_map(|hook| {
        let checked = signature(hook).and_then(|()| Checker { function: hook, subject }.all());
        Some((&hook.name, hook.mistake.clone().or(checked.err())?))
    });
    match mistake {
        Some(_) if !errors.is_empty() => functions.retain(|function| !function.is_hook_too),
        // If the hook is a method too, its stub reports the mistake, and keeps calls from giving more errors.
        Some((name, mistake)) => match functions.iter_mut().find(|function| function.name == *name)
        {
            Some(method) => method.mistake = Some(mistake),
            None => errors.push(mistake),
        },
        None => match pair(hooks) {
            Ok(()) => return,
            Err(mistake) if errors.is_empty() => errors.push(mistake),
            Err(_) => {}
        },
    }
    hooks.clear();
}

fn signature(hook: &Function) -> Result<()> {
    let returns_nothing = text(&hook.result.ty) == "()";
    // Such a path is the `Ok` of an alias such as `fmt::Result`, which only the compiler knows.
    let is_unknown = matches!(&hook.result.ty, Type::Path(path) if path.qself.is_some());
    let has_self = hook.signature.as_ref().is_some_and(|signature| signature.receiver().is_some());
    let form = match (hook.role, hook.args.len()) {
        (Role::Save, 0) if has_self && !returns_nothing && !hook.streams => return Ok(()),
        (Role::Save, _) => "`save` gives the whole state: write it as `fn(&self) -> State`",
        (Role::AfterFork, 0) | (Role::Restore, 1)
            if has_self && (returns_nothing || is_unknown) && !hook.streams =>
        {
            return Ok(());
        }
        (Role::AfterFork, _) => {
            "`after_fork` has no caller: write it as `fn(&mut self)`, which may return `Result<(), E>`"
        }
        _ => {
            "`restore` takes what `save` gave: write it as `fn(&mut self, state: State)`, which \
             may return `Result<(), E>`"
        }
    };
    fail(&hook.name, form.into())
}

/// There may be one hook of each role, apart from versions that a `cfg` may choose between. `save` and `restore`
/// need each other.
fn pair(hooks: &[Function]) -> Result<()> {
    for (index, hook) in hooks.iter().enumerate() {
        let (own, reason, other_half) = match hook.role {
            Role::Save => ("save", "a worker has one state", Some((Role::Restore, "restore"))),
            Role::Restore => ("restore", "a worker has one state", Some((Role::Save, "save"))),
            _ => ("after_fork", "one method runs first in a fork", None),
        };
        let may_exclude =
            |other: &Function| !other.attrs.cfgs.is_empty() && !hook.attrs.cfgs.is_empty();
        let is_rival = |other: &&Function| other.role == hook.role && !may_exclude(other);
        if let Some(first) = hooks[..index].iter().find(is_rival) {
            let message = format!(
                "{reason}, and `{}` has `#[worker({own})]` already: merge the two",
                first.name
            );
            return fail(&hook.name, message);
        } else if let Some((role, other)) = other_half
            && hooks.iter().all(|other| other.role != role)
        {
            let message =
                format!("`{own}` needs its other half: mark a method `#[worker({other})]`");
            return fail(&hook.name, message);
        }
    }
    Ok(())
}
