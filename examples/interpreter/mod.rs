//! A thin wrapper of Lua 5.1, a C library that a script can crash or hang.

use mlua_sys as lua;
use std::ffi::{CStr, CString};

/// Holds a raw pointer, so it is neither `Send` nor serializable. It never leaves its process.
pub struct Interpreter(*mut lua::lua_State);

impl Interpreter {
    pub fn new() -> Self {
        // SAFETY: the state is used only once it is known to exist.
        unsafe {
            let state = lua::luaL_newstate();
            assert!(!state.is_null(), "no memory for an interpreter");
            lua::luaL_openlibs(state);
            Self(state)
        }
    }

    /// Gives what the script returns, or Lua's own error.
    pub fn run(&self, script: &str) -> Result<String, String> {
        let script = CString::new(script).map_err(|error| error.to_string())?;
        // SAFETY: the state is live, and the text is copied before its value is popped.
        unsafe {
            let failed = lua::luaL_loadstring(self.0, script.as_ptr()) != 0
                || lua::lua_pcall(self.0, 0, 1, 0) != 0;
            let text = lua::lua_tostring(self.0, -1);
            let text = if text.is_null() { c"nil" } else { CStr::from_ptr(text) };
            let text = text.to_string_lossy().into_owned();
            lua::lua_settop(self.0, 0);
            if failed { Err(text) } else { Ok(text) }
        }
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        // SAFETY: nothing uses the state after this.
        unsafe { lua::lua_close(self.0) }
    }
}
