//! A cluster's options, and the JSON that describes it.

use crate::{cluster, idle, values};
use procworker::{Cluster, Error, ErrorKind, Member};
use serde_json::{Value, json};

fn variable(name: &str) -> Value {
    serde_json::from_str(&std::env::var(name).unwrap()).unwrap()
}

#[track_caller]
fn assert_config<T>(outcome: Result<T, Error>, words: &[&str]) {
    let error = outcome.err().expect("it was accepted");
    let text = error.to_string();
    assert!(
        error.kind() == ErrorKind::Config && words.iter().all(|word| text.contains(word)),
        "{text}"
    );
}

#[test]
fn each_member_finds_the_tf_config_layout_and_its_variables() {
    let cluster = cluster().config_var("TF_CONFIG").config_value("rpc_layer", "grpc").env("N", "5");
    let run = cluster.spawn((), |_: Member<Value>, ()| {
        assert_eq!(
            (variable("PROCWORKER_CLUSTER"), variable("N")),
            (variable("TF_CONFIG"), json!(5))
        );
        variable("TF_CONFIG")
    });
    let run = run.unwrap();
    let roles = json!({"chief": run.addresses("chief"), "worker": run.addresses("worker")});
    let expected =
        json!({"cluster": roles, "task": {"type": "worker", "index": 1}, "rpc_layer": "grpc"});
    assert_eq!(run.join().unwrap().values[2].value, expected);
}

#[test]
fn a_whole_tf_config_is_read_with_a_byte_order_mark_and_crlf() {
    let text = "\u{feff}{\r\n\"task\": {\"type\": \"ps\", \"index\": 0}, \"trial\": 7,\r\n\
                \"cluster\": {\"worker\": [\"w:1\"], \"ps\": [\"p:1\"]}}\r\n";
    let run = Cluster::from_json(text).unwrap().spawn((), |member: Member<String>, ()| {
        format!("{} {}", member.address(), variable("PROCWORKER_CLUSTER")["trial"])
    });
    assert_eq!(values(&run.unwrap().join().unwrap()), ["worker-0 w:1 7", "ps-0 p:1 7"]);
    for text in
        [r#"{"cluster": ["a:1"]}"#, r#"{"cluster": {"a": [""]}, "task": {"type": "evaluator"}}"#]
    {
        assert!(Cluster::from_json(text).is_ok(), "{text}");
    }
}

#[test]
fn bad_json_is_refused_with_which_and_where() {
    for (text, words) in [
        ("", &["line 1 column 0"][..]),
        ("{\r\n\"a\": [\"x\"],\r\n}", &["trailing comma", "line 3 column 1"]),
        ("[1]", &["an object such as", "line 1"]),
        ("{\"ps\": [\"x\"],\n \"ps\": []}", &["`ps` is given twice", "line 2 column 5"]),
        (r#"{"cluster": {"a": ["x"], "a": ["y"]}}"#, &["`a` is given twice", "column 28"]),
        ("{}", &["no members", "line 1 column 2"]),
        (r#"{"cluster": {"ps": []}}"#, &["no members", "column 22"]),
        (r#"{"": ["x"]}"#, &["needs a name", "column 3"]),
        ("{\n\"ps\": [80]}", &["`ps` needs a list", "line 2 column 9"]),
        (r#"{"cluster": {"ps": ["x"]}, "task": {"type": "sp"}}"#, &["`task.type`", "`sp`", "`ps`"]),
    ] {
        assert_config(Cluster::from_json(text), words);
    }
}

#[test]
fn options_that_make_no_sense_are_refused() {
    for (cluster, words) in [
        (Cluster::new().role("ps", 0), &["no members"][..]),
        (cluster().role("worker", 1), &["`worker` is given twice"]),
        (Cluster::from_json(r#"{"chief": ["a", "b"]}"#).unwrap(), &["at most one `chief`"]),
        (cluster().until_exit_of("boss"), &["`until_exit_of`", "`boss`", "`chief`, `worker`"]),
        (cluster().config_value("task", 1), &["`config_value`", "`task`"]),
        (cluster().config_var("A=B"), &["A=B"]),
    ] {
        assert_config(cluster.spawn((), idle), words);
    }
    let run = cluster().spawn((), idle).unwrap();
    assert_config(run.kill("ps", 0), &["`kill`", "`ps`"]);
    assert_config(run.restart("worker", 2), &["`restart`", "worker-2", "worker-1"]);
    assert_eq!(run.pid("worker", usize::MAX), None);
}

#[test]
fn a_tasks_index_may_be_in_quotes() {
    let read = |index: &str| {
        Cluster::from_json(&format!(
            r#"{{"cluster":{{"a":["a:1"]}},"task":{{"type":"a","index":{index}}}}}"#
        ))
    };
    assert!(read("0").is_ok() && read(r#""0""#).is_ok());
    assert!(read(r#""first""#).unwrap_err().to_string().contains(r#"`task.index` is "first""#));
}
