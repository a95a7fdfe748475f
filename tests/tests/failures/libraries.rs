//! Hosts in C and in Python that load procworker as part of a shared library.

use crate::fixtures::{c_host, c_host_built_with, install_plugin, run};
use crate::risky::assert_has;
use std::process::Command;

const EVERY_KIND: &str = "42 42 42 42 [4, 2], initialized: 1\n";

#[test]
fn a_c_host_runs_workers_tasks_functions_and_environments() {
    assert_eq!(run(c_host(&install_plugin("c-host")).arg("every-kind")), EVERY_KIND);
}

#[test]
fn a_c_host_runs_templates_and_forks() {
    assert_eq!(run(c_host(&install_plugin("forks")).arg("forks")), "42 42, stack: true\n");
}

#[test]
fn a_python_host_runs_them_too() {
    let scratch = install_plugin("python-host");
    let script = "import ctypes; ctypes.CDLL('./plugin.so').run_scenario(b'every-kind')";
    let printed = run(Command::new("python3").args(["-c", script]).current_dir(&scratch.0));
    assert_eq!(printed, EVERY_KIND);
}

#[test]
fn they_run_after_the_host_changed_directory() {
    assert_eq!(run(c_host(&install_plugin("moved")).args(["chdir", "every-kind"])), EVERY_KIND);
}

#[test]
fn they_run_the_loaded_build_after_its_file_was_replaced() {
    assert_eq!(
        run(c_host(&install_plugin("upgraded")).args(["replace", "every-kind"])),
        EVERY_KIND
    );
}

#[test]
fn they_run_from_a_path_that_the_loader_would_split() {
    assert_eq!(run(c_host(&install_plugin("My Plug-ins: new")).arg("every-kind")), EVERY_KIND);
}

#[test]
fn they_run_from_a_library_that_was_loaded_through_a_descriptor() {
    let scratch = install_plugin("descriptor");
    let script = "import ctypes, os; fd = os.open('plugin.so', os.O_RDONLY); \
                  ctypes.CDLL(f'/proc/self/fd/{fd}').run_scenario(b'every-kind')";
    let printed = run(Command::new("python3").args(["-c", script]).current_dir(&scratch.0));
    assert_eq!(printed, EVERY_KIND);
}

#[test]
fn a_host_that_closed_its_descriptors_needs_the_file() {
    let scratch = install_plugin("closed");
    assert_eq!(run(c_host(&scratch).args(["close-descriptors", "every-kind"])), EVERY_KIND);
    let report = run(c_host(&scratch).args(["close-descriptors", "replace", "every-kind"]));
    assert_has(
        report,
        "Spawn: Doubler could not start: a worker cannot load ./plugin.so: the file",
    );
}

#[test]
fn a_worker_has_none_of_the_hosts_descriptors() {
    let printed = run(c_host(&install_plugin("inherits")).args(["open", "inherits"]));
    assert_eq!(printed, "host: true, worker: false\n");
}

#[test]
fn a_crash_has_names_while_the_file_is_there_and_addresses_after() {
    let scratch = install_plugin("stacks");
    assert_has(run(c_host(&scratch).arg("crash")), "crash_in_the_plugin\n");
    assert_has(run(c_host(&scratch).args(["replace", "crash"])), "0: ./plugin.so+0x");
}

#[test]
fn a_crash_has_names_after_the_host_changed_directory() {
    let report = run(c_host(&install_plugin("moved-stacks")).args(["chdir", "crash"]));
    assert_has(report, "crash_in_the_plugin\n        at ");
}

#[test]
fn they_run_in_a_host_that_links_address_sanitizer() {
    let scratch = install_plugin("linked-sanitizer");
    let mut host = c_host_built_with(&scratch, &["-fsanitize=address"]);
    host.env_remove("LD_PRELOAD").args(["every-kind", "preloads", "shutdown"]);
    assert_eq!(run(&mut host), format!("{EVERY_KIND}None\nclean\n"));
}

#[test]
fn they_run_in_a_host_that_has_address_sanitizer_preloaded() {
    let scratch = install_plugin("preloaded-sanitizer");
    let sanitizer = run(Command::new("cc").arg("-print-file-name=libasan.so"));
    let sanitizer = sanitizer.trim_end();
    let mut host = c_host(&scratch);
    host.env("LD_PRELOAD", sanitizer).args(["every-kind", "preloads", "shutdown"]);
    assert_eq!(run(&mut host), format!("{EVERY_KIND}Some({sanitizer:?})\nclean\n"));
}

#[test]
fn a_worker_has_the_hosts_preloads_and_not_the_library() {
    let scratch = install_plugin("preloads");
    assert_eq!(run(c_host(&scratch).env_remove("LD_PRELOAD").arg("preloads")), "None\n");
    let printed = run(c_host(&scratch).env("LD_PRELOAD", "libm.so.6").arg("preloads"));
    assert_eq!(printed, "Some(\"libm.so.6\")\n");
}

#[test]
fn the_library_can_be_unloaded_only_while_it_has_no_threads() {
    let scratch = install_plugin("unloaded");
    assert_eq!(run(c_host(&scratch).arg("unload")), "loaded: 0, next descriptor: first\n");
    assert_has(run(c_host(&scratch).args(["preloads", "unload"])), "loaded: 1");
}
