//! Runs other people's scripts in Lua 5.1, a C library that they can crash or hang.
//!
//! Neither can be caught inside a process. In a worker, each costs one script and gets a report.

use mlua_sys as lua;
use procworker::{Restart, worker};
use std::ffi::{CStr, CString};
use std::time::Duration;

/// Holds a raw pointer, so it is neither `Send` nor serializable. It never leaves its process.
#[worker]
struct Lua(*mut lua::lua_State);

#[worker]
impl Lua {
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
    #[worker(flatten, timeout = "1s")]
    pub fn eval(&mut self, script: &str) -> Result<String, String> {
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

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: nothing uses the state after this.
        unsafe { lua::lua_close(self.0) }
    }
}

const COUNT: &str = "runs = (runs or 0) + 1; return 'run ' .. runs";

const SCRIPTS: [&str; 7] = [
    COUNT,
    "return nil + 1",
    COUNT,
    // Lua 5.1 matches a pattern by recursion, and never checks how deep that goes.
    "return string.find(('a'):rep(1e6), ('a?'):rep(1e6))",
    COUNT,
    "while true do end",
    COUNT,
];

fn main() -> procworker::Result<()> {
    let policy = Restart::on_crash().limit(10, Duration::from_secs(60));
    let lua = LuaProxy::new().restart(policy).memory_limit(256 << 20).spawn()?;
    for script in SCRIPTS {
        println!("> {script}");
        match lua.eval(script) {
            Ok(value) => println!("{value}\n"),
            Err(error) if error.state_lost() => println!("{error:?}\n"),
            Err(error) => println!("{error}\n"),
        }
    }
    println!(
        "Lua was restarted {} times, and this program never went down.",
        lua.handle().restarts()
    );
    Ok(())
}
