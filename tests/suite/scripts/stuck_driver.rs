//! Ending while another thread is inside the OpenCL driver.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::{Running, run};
use crate::support::pty::Pty;
use crate::support::{Home, tiny_granite};

/// It never returns from its first call, and like a real one does not survive its exit handlers.
const DRIVER: &str = r#"
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> i32;
    }
    extern "C" fn tear_down() {
        std::process::abort()
    }
    #[unsafe(no_mangle)]
    extern "C" fn clGetPlatformIDs() {
        unsafe { atexit(tear_down) };
        std::fs::write("entered", "").unwrap();
        loop {
            std::thread::park()
        }
    }
"#;

fn with_stuck_driver(home: &Home) -> Command {
    let library = home.path().join("driver.so");
    let mut rustc = Command::new("rustc");
    rustc.arg("-o").arg(&library);
    let built = run(rustc, &["-", "--edition=2024", "--crate-type=cdylib"], DRIVER);
    assert_eq!(built.status, 0, "{built:?}");
    let mut command = home.command();
    command.env("OPENCL_DYLIB_PATH", library);
    command
}

fn wait_until_entered(home: &Home) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !home.work().join("entered").exists() {
        assert!(Instant::now() < deadline, "the driver was never called");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_model_that_cannot_be_had_is_an_error_and_no_crash() {
    let (home, hub) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = with_stuck_driver(&home);
    command.env_remove("HF_HUB_OFFLINE").env("NO_PROXY", "127.0.0.1");
    command.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    let mut mica = Running::start(command, &["--no-stdin", "-m", "no/model", "q"]);

    wait_until_entered(&home);
    let mut client = hub.accept().unwrap().0;
    BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
    client.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n").unwrap();
    let (status, err) = mica.wait();
    assert!(status == Some(1) && err.contains("no/model"), "{status:?}: {err}");
}

#[test]
fn a_signal_still_ends_a_script_with_130() {
    let home = Home::new();
    let mut command = with_stuck_driver(&home);
    command.arg("-m").arg(tiny_granite());
    let mut mica = Running::start(command, &["--no-stdin", "q"]);
    wait_until_entered(&home);
    kill_process(Pid::from_child(&mica.0), Signal::INT).unwrap();
    assert_eq!(mica.wait(), (Some(130), String::new()));
}

#[test]
fn the_chat_can_still_be_left() {
    let home = Home::new();
    let mut pty = Pty::start(with_stuck_driver(&home).arg("-m").arg(tiny_granite()));
    pty.shows("Preparing the device");
    wait_until_entered(&home);
    assert_eq!(pty.send("/quit\r").wait(), 0);
}
