//! What a process has used, as Linux's `/proc` reports it.

use std::fs;

use crate::Process;

/// `/proc` counts processor time in hundredths of a second on every architecture.
const TICKS_PER_SECOND: f64 = 100.0;

fn path(process: &Process, file: &str) -> String {
    format!("/proc/{}/{file}", process.id())
}

fn read(process: &Process, file: &str) -> String {
    let path = path(process, file);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

/// User and system time of all its threads.
pub fn cpu_seconds(process: &Process) -> f64 {
    let stat = read(process, "stat");
    let (_, after_name) = stat.rsplit_once(") ").expect("a process name");
    let ticks = after_name.split(' ').skip(11).take(2).flat_map(str::parse::<f64>);
    ticks.sum::<f64>() / TICKS_PER_SECOND
}

/// User, system and interrupt time of every process, on all cores.
pub fn machine_cpu_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").expect("/proc/stat can be read");
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(7).flat_map(str::parse).collect();
    let [user, nice, system, _idle, _waiting, hard, soft] = ticks[..] else {
        panic!("/proc/stat does not start with processor times");
    };
    (user + nice + system + hard + soft) / TICKS_PER_SECOND
}

/// The memory that it holds now.
pub fn resident_mib(process: &Process) -> f64 {
    mebibytes(process, "VmRSS:")
}

/// The most memory that it has held.
pub fn peak_mib(process: &Process) -> f64 {
    mebibytes(process, "VmHWM:")
}

/// Starts [`peak_mib`] again from what is resident now.
pub fn reset_peak(process: &Process) {
    fs::write(path(process, "clear_refs"), "5").expect("the peak can be reset");
}

fn mebibytes(process: &Process, field: &str) -> f64 {
    number(&read(process, "status"), field).expect("a size in kB") as f64 / 1024.0
}

fn number(status: &str, field: &str) -> Option<u64> {
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    line.split_whitespace().next()?.parse().ok()
}

/// What a process holds, of the things that can leak.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Resident memory that no file backs.
    pub memory_kib: u64,
    /// Open files and sockets.
    pub descriptors: u64,
    /// Threads of the operating system.
    pub threads: u64,
}

impl Footprint {
    /// `None` if the process has ended.
    pub fn of(process: &Process) -> Option<Self> {
        let status = fs::read_to_string(path(process, "status")).ok()?;
        Some(Self {
            memory_kib: number(&status, "RssAnon:")?,
            descriptors: fs::read_dir(path(process, "fd")).ok()?.count() as u64,
            threads: number(&status, "Threads:")?,
        })
    }

    /// The smaller of each figure.
    pub fn least(self, other: Self) -> Self {
        Self {
            memory_kib: self.memory_kib.min(other.memory_kib),
            descriptors: self.descriptors.min(other.descriptors),
            threads: self.threads.min(other.threads),
        }
    }
}
