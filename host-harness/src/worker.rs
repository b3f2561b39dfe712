//! A process that does what may crash or hang, seen from both sides. It reports over a socket that
//! stands in for its standard input, since drivers and layers print to its output.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) struct Worker {
    child: Child,
    reports: BufReader<Box<dyn Read + Send>>,
    timeout: u64,
}

/// Why no report came.
pub(crate) enum Silence {
    Ended(ExitStatus),
    Gone(std::io::Error),
    /// For this many seconds.
    Hung(u64),
}

impl Worker {
    /// Starts `maar` with the arguments that `arguments` adds. Each report may take `timeout` seconds.
    pub(crate) fn start(timeout: u64, arguments: impl FnOnce(&mut Command)) -> Result<Worker> {
        let mut command = Command::new(std::env::current_exe()?);
        arguments(&mut command);
        let reports = maar_os::child::listen(&mut command, Duration::from_secs(timeout))?;
        let child = command.spawn().context("can't start the process that runs the cases")?;
        Ok(Worker { child, reports: BufReader::new(Box::new(reports)), timeout })
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Silence> {
        let mut line = String::new();
        self.reports.read_line(&mut line).map_err(|_| Silence::Hung(self.timeout))?;
        serde_json::from_str(&line)
            .map_err(|_| self.child.wait().map_or_else(Silence::Gone, Silence::Ended))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl fmt::Display for Silence {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Silence::Ended(status) => write!(formatter, "the process ended with {status}"),
            Silence::Gone(error) => write!(formatter, "the process is gone: {error}"),
            Silence::Hung(seconds) => write!(formatter, "no answer within {seconds} s"),
        }
    }
}

/// The worker's side: a function that sends a report.
pub(crate) fn sender<T: Serialize>() -> Result<impl FnMut(T) -> Result<()>> {
    let mut socket = maar_os::child::to_listener()?;
    Ok(move |report| Ok(writeln!(socket, "{}", serde_json::to_string(&report)?)?))
}
