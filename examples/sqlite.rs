//! Wraps SQLite, a C library with handles and callbacks. Each statement is an object in the worker.

use libsqlite3_sys as c;
use procworker::worker;
use std::any::Any;
use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

#[worker]
struct Database(*mut c::sqlite3);

#[worker]
impl Database {
    pub fn open(path: &CStr) -> Result<Self, String> {
        let mut database = Self(null_mut());
        // SAFETY: both pointers are valid. The handle has to be closed even after a failure.
        let status = unsafe { c::sqlite3_open(path.as_ptr(), &raw mut database.0) };
        if status == c::SQLITE_OK { Ok(database) } else { Err(last_error(database.0)) }
    }

    #[worker(flatten)]
    pub fn prepare(&self, sql: &CStr) -> Result<StatementProxy, String> {
        let mut raw = null_mut();
        // SAFETY: the database is open, and the text ends in a NUL.
        unsafe { c::sqlite3_prepare_v2(self.0, sql.as_ptr(), -1, &raw mut raw, null_mut()) };
        if raw.is_null() {
            return Err(last_error(self.0));
        }
        Ok(procworker::object(Statement(raw)))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // SAFETY: nothing uses the handle after this, since a worker drops its objects first.
        unsafe { c::sqlite3_close(self.0) };
    }
}

#[worker]
struct Statement(*mut c::sqlite3_stmt);

#[worker]
impl Statement {
    /// Runs the statement, and gives the first number of its first row.
    ///
    /// SQLite calls `go_on` now and then, and gives up if that returns false.
    #[worker(flatten)]
    pub fn number(
        &mut self,
        parameter: i64,
        go_on: &mut dyn FnMut() -> bool,
    ) -> Result<i64, String> {
        let mut progress = Progress { go_on, panic: None };
        // SAFETY: the statement is alive, and the handler is removed before `progress` goes.
        let outcome = unsafe {
            let database = c::sqlite3_db_handle(self.0);
            c::sqlite3_reset(self.0);
            c::sqlite3_bind_int64(self.0, 1, parameter);
            c::sqlite3_progress_handler(
                database,
                10_000,
                Some(trampoline),
                (&raw mut progress).cast(),
            );
            let has_row = c::sqlite3_step(self.0) == c::SQLITE_ROW;
            c::sqlite3_progress_handler(database, 0, None, null_mut());
            if has_row { Ok(c::sqlite3_column_int64(self.0, 0)) } else { Err(last_error(database)) }
        };
        // Now that C is off the stack, a panic of the callback can go on.
        if let Some(panic) = progress.panic {
            resume_unwind(panic);
        }
        outcome
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        // SAFETY: nothing uses the handle after this.
        unsafe { c::sqlite3_finalize(self.0) };
    }
}

struct Progress<'a> {
    go_on: &'a mut dyn FnMut() -> bool,
    panic: Option<Box<dyn Any + Send>>,
}

/// A panic must not unwind through C. So this stores the panic, and tells SQLite to give up.
unsafe extern "C" fn trampoline(progress: *mut c_void) -> c_int {
    // SAFETY: `number` has passed its `Progress`, and does not touch it while SQLite runs.
    let progress = unsafe { &mut *progress.cast::<Progress<'_>>() };
    let goes_on = catch_unwind(AssertUnwindSafe(&mut progress.go_on)).unwrap_or_else(|panic| {
        progress.panic = Some(panic);
        false
    });
    c_int::from(!goes_on)
}

fn last_error(database: *mut c::sqlite3) -> String {
    // SAFETY: the handle is open or null, and for both SQLite gives a text.
    unsafe { CStr::from_ptr(c::sqlite3_errmsg(database)) }.to_string_lossy().into()
}

fn main() -> procworker::Result<()> {
    let database = DatabaseProxy::open(c":memory:").spawn()?;
    let sum = database.prepare(
        c"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) SELECT sum(i) FROM n",
    )?;

    let mut reports = 0;
    let total = sum.number(10_000, &mut || {
        reports += 1;
        true
    })?;
    println!("the sum is {total}, after {reports} reports of progress");
    assert_eq!(total, 50_005_000);

    // A callback can interrupt an endless sum, by its answer or by a panic.
    println!("{}", sum.number(i64::MAX, &mut || false).unwrap_err());
    let buggy = AssertUnwindSafe(|| sum.number(i64::MAX, &mut || panic!("a bug in the caller")));
    assert!(catch_unwind(buggy).is_err());
    println!("the statement still works: {}", sum.number(3, &mut || true)?);
    Ok(())
}
