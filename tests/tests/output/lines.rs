//! How bytes are cut into lines.

use crate::printer::*;
use procworker::Output;

#[test]
fn odd_bytes_empty_lines_and_an_unfinished_last_line_arrive() {
    let printer = printer(Output::Collect);
    printer.write(b"a\xff\0b\r\n\nhalf \xe2\x82").unwrap();
    assert_eq!(texts(&printer.handle().output()), ["a\u{fffd}\0b", ""]);
    printer.write(b"\xac").unwrap();
    printer.handle().kill();
    assert_eq!(texts(&printer.handle().output())[2..], ["half €"]);
}

#[test]
fn a_progress_bar_shows_while_the_worker_runs() {
    let printer = printer(Output::Collect);
    printer.write(b"\r10%\r20%\r").unwrap();
    assert_eq!(texts(&printer.handle().output()), ["10%", "20%"]);
}

#[test]
fn a_huge_line_arrives_in_pieces() {
    let printer = printer(Output::Collect);
    let line = "€".repeat(1 << 20);
    printer.write(format!("{line}\n").as_bytes()).unwrap();
    let output = printer.handle().output();
    assert!(output.len() == 4 && texts(&output).concat() == line);
}
