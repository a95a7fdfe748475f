//! The worker, which runs a script with all of Lua's libraries.

use mlua_sys as lua;
use procworker::worker;
use std::ffi::{CStr, CString};

#[worker]
pub struct Lua;

#[worker]
impl Lua {
    pub fn new() -> Self {
        Self
    }

    /// Gives what the script returns, or Lua's own error.
    #[worker(flatten)]
    pub fn eval(&self, script: &str) -> Result<String, String> {
        let script = CString::new(script).map_err(|error| error.to_string())?;
        // SAFETY: the state is used only while it exists, and the text is copied before it is closed.
        unsafe {
            let state = lua::luaL_newstate();
            assert!(!state.is_null(), "no memory for an interpreter");
            lua::luaL_openlibs(state);
            lua::lua_sethook(state, Some(stop_if_cancelled), lua::LUA_MASKCOUNT, 1000);
            let failed = lua::luaL_loadstring(state, script.as_ptr()) != 0
                || lua::lua_pcall(state, 0, 1, 0) != 0;
            let text = lua::lua_tostring(state, -1);
            let text = if text.is_null() { c"nil" } else { CStr::from_ptr(text) };
            let text = text.to_string_lossy().into_owned();
            lua::lua_close(state);
            if failed { Err(text) } else { Ok(text) }
        }
    }
}

/// Lua calls it after every thousand instructions.
unsafe extern "C-unwind" fn stop_if_cancelled(state: *mut lua::lua_State, _: *mut lua::lua_Debug) {
    if procworker::is_cancelled() {
        // SAFETY: the state is live, and the error jumps out of a frame that has nothing to drop.
        unsafe { lua::luaL_error(state, c"cancelled".as_ptr()) };
    }
}
