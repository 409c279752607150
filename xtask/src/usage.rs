//! What a process has used, as Linux reports it.

use anyhow::{Context, Result};

/// The unit of `/proc/PID/stat`, which Linux fixes for programs.
const TICKS_PER_SECOND: f64 = 100.0;

/// Of one process, without its children.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Usage {
    pub(crate) cpu_seconds: f64,
    pub(crate) rss_mib: f64,
    pub(crate) peak_rss_mib: f64,
    /// The part of the RSS that no file backs.
    pub(crate) anonymous_mib: f64,
}

impl Usage {
    pub(crate) fn of(id: u32) -> Result<Self> {
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{id}/{file}"));
        Self::parse(&read("stat")?, &read("status")?).with_context(|| format!("process {id} has ended"))
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The fields after the program's name, which may hold anything, begin with the third.
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()?;
        let mib = |field: &str| {
            let kib = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
            Some(kib.parse::<f64>().ok()? / 1024.0)
        };
        Some(Self {
            cpu_seconds: ticks / TICKS_PER_SECOND,
            rss_mib: mib("VmRSS:")?,
            peak_rss_mib: mib("VmHWM:")?,
            anonymous_mib: mib("RssAnon:")?,
        })
    }
}

#[cfg(test)]
mod test {
    use super::*;

    #[test]
    fn usage_is_user_and_system_time_without_the_childrens() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 91 92 93 150 25 700 800 20 0 1";
        let usage = Usage::parse(stat, "VmPeak:\t9999 kB\nVmHWM:\t  3072 kB\nVmRSS:\t  2048 kB\nRssAnon:\t1024 kB\n");
        assert_eq!(usage, Some(Usage { cpu_seconds: 1.75, rss_mib: 2.0, peak_rss_mib: 3.0, anonymous_mib: 1.0 }));
        assert_eq!(Usage::parse(stat, "State:\tZ (zombie)\n"), None);
    }
}
