//! A child process with a scratch folder, which can be killed, paused, restarted and measured.

use std::{
    ffi::OsStr,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpStream;

/// How to start a process. It runs in its own folder, and inherits no variable but `PATH`.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Written into its folder first.
    pub files: Vec<(String, String)>,
    /// The one core that it may use.
    pub core: Option<usize>,
}

impl Launch {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { program: program.as_ref().into(), ..Self::default() }
    }

    /// Adds arguments, with spaces between them.
    pub fn args(mut self, args: &str) -> Self {
        self.args.extend(args.split_whitespace().map(str::to_owned));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn file(mut self, name: &str, text: impl ToString) -> Self {
        self.files.push((name.to_owned(), text.to_string()));
        self
    }

    pub fn core(self, core: Option<usize>) -> Self {
        Self { core, ..self }
    }

    pub fn spawn(self) -> Result<Process> {
        let folder = TempDir::with_prefix("a2a-testbed-")?;
        self.files.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        let (child, watchdog) = self.start(folder.path())?;
        Ok(Process { launch: self, child, watchdog, folder })
    }

    fn start(&self, folder: &Path) -> Result<(Child, Child)> {
        let mut command = Command::new(if self.core.is_some() { Path::new("taskset") } else { &self.program });
        if let Some(core) = self.core {
            command.args(["-c", &core.to_string()]).arg(&self.program);
        }
        let log = fs::File::options().create(true).append(true).open(folder.join("log"))?;
        command
            .args(&self.args)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(self.env.clone());
        // In a group of its own, it does not get the terminal's Ctrl-C, and can be stopped in good order.
        command.current_dir(folder).process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child =
            command.spawn().with_context(|| format!("cannot run {}; is it installed?", self.program.display()))?;
        // Its input closes when this program ends in any way, and it then cleans up.
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", r#"read -r _; kill -9 "$0"; sleep 1; rm -rf "$1""#, &child.id().to_string()]).arg(folder);
        Ok((
            child,
            watchdog.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?,
        ))
    }
}

pub struct Process {
    pub launch: Launch,
    child: Child,
    watchdog: Child,
    folder: TempDir,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join("log")).unwrap_or_default()
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        for child in [&mut self.watchdog, &mut self.child] {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// Kills it if it runs, and starts it again in the same folder.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        (self.child, self.watchdog) = self.launch.start(self.folder.path())?;
        Ok(())
    }

    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another's.
        if self.status().is_none() {
            _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok()??;
        self.kill();
        Some(status)
    }

    pub async fn exit(&mut self) -> Result<ExitStatus> {
        crate::wait_for("a process to exit", || std::future::ready(self.status())).await
    }

    /// Waits until `ready`, and fails with the end of the log if it exits instead.
    pub async fn until<F: Future<Output = bool>>(&mut self, mut ready: impl FnMut() -> F) -> Result<()> {
        let name = self.launch.program.display().to_string();
        let outcome = crate::wait_for(&name, || {
            let (exited, ready) = (self.status().is_some(), ready());
            async move { if exited { Some(false) } else { ready.await.then_some(true) } }
        });
        let (started, log) = (outcome.await.unwrap_or(false), self.log());
        anyhow::ensure!(started, "{name} did not start: {}", log.lines().last().unwrap_or_default());
        Ok(())
    }

    /// Waits until it accepts connections on a loopback port.
    pub async fn until_listening(&mut self, port: u16) -> Result<()> {
        self.until(|| async move { TcpStream::connect(("127.0.0.1", port)).await.is_ok() }).await
    }

    /// User and system time so far. Linux only.
    pub fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks = fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
        Ok(Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32)
    }

    /// Resident bytes. Linux only.
    pub fn memory(&self) -> Result<u64> {
        let pages = fs::read_to_string(format!("/proc/{}/statm", self.child.id()))?;
        Ok(pages.split_whitespace().nth(1).unwrap_or_default().parse::<u64>()? * rustix::param::page_size() as u64)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Lets a server be used as its process.
macro_rules! is_a_process {
    ($server:ty) => {
        impl std::ops::Deref for $server {
            type Target = crate::Process;

            fn deref(&self) -> &Self::Target {
                &self.process
            }
        }

        impl std::ops::DerefMut for $server {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.process
            }
        }
    };
}
pub(crate) use is_a_process;
