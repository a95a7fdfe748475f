fn main() {
    let rate = 3;
    let _task = procworker::spawn(2, |steps: u32| steps * rate);
}
