//! Starting the command, and reading what it says.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.args(arguments.split_whitespace()).env_remove("PENSTOCK_TOKEN");
    command
}

/// What a command that has ended left behind.
pub(crate) struct Outcome {
    succeeded: bool,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn success(self) -> Self {
        assert!(self.succeeded, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn failure(self, cause: &str) {
        assert!(!self.succeeded && self.stderr.contains(cause), "{}", self.stderr);
    }
}

pub(crate) fn run(directory: &Path, arguments: &str, stdin: impl AsRef<[u8]>) -> Outcome {
    complete(command(arguments), directory, stdin)
}

/// Runs a line of `sh`, in which `$0` is the command.
pub(crate) fn shell(directory: &Path, line: &str) -> Outcome {
    let mut command = Command::new("sh");
    command.args(["-c", line, env!("CARGO_BIN_EXE_penstock")]).env_remove("PENSTOCK_TOKEN");
    complete(command, directory, "")
}

fn complete(command: Command, directory: &Path, stdin: impl AsRef<[u8]>) -> Outcome {
    let mut command = assert_cmd::Command::from_std(command);
    let output = command
        .current_dir(directory)
        .write_stdin(stdin.as_ref())
        .timeout(PATIENCE)
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    Outcome { succeeded: output.status.success(), stdout: output.stdout, stderr }
}

/// A command in the background, with pipes on all sides. It is killed when dropped.
pub(crate) struct Process {
    pub(crate) child: Child,
    stderr: BufReader<ChildStderr>,
}

impl Process {
    pub(crate) fn start(arguments: &str) -> Self {
        let mut command = command(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// Starts a command that listens, and returns it with its URL.
    pub(crate) fn listen(arguments: &str) -> (Self, String) {
        let mut process = Self::start(&format!("{arguments} --listen tcp://127.0.0.1:0"));
        let url = process.says("listening on ");
        (process, url)
    }

    /// The rest of its next line on standard error, which must have that start.
    pub(crate) fn says(&mut self, start: &str) -> String {
        let mut line = String::new();
        self.stderr.read_line(&mut line).unwrap();
        line.strip_prefix(start).expect(&line).trim_end().to_owned()
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for it to end by itself, with its standard input and output left as they are.
    pub(crate) fn outcome(mut self) -> Outcome {
        let start = Instant::now();
        while self.is_running() {
            assert!(start.elapsed() < PATIENCE, "the command hangs");
            thread::sleep(Duration::from_millis(2));
        }
        let (mut stdout, mut stderr) = (Vec::new(), String::new());
        self.stderr.read_to_string(&mut stderr).unwrap();
        self.child.stdout.take().map(|mut pipe| pipe.read_to_end(&mut stdout).unwrap());
        Outcome { succeeded: self.child.wait().unwrap().success(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The process may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
