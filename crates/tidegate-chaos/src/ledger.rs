//! What the backend has seen, and which promises that broke. It uses none of Tidegate's code.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime};

const KEYS: u64 = 20;
const SITE_LIMIT: usize = 5;
const STEERED_LIMIT: usize = 4;
const MOST_VIOLATIONS: usize = 50;

/// The limits that a piece of work counts against, each with how many it allows at once.
fn limits(job: &str, n: u64) -> Vec<(String, usize)> {
    let (own, erp) = (|limit| (job.to_owned(), limit), ("erp".to_owned(), 6));
    let key = |keys, limit| (format!("{job}, key {}", n % keys), limit);
    match job {
        "bulk" => vec![own(200)],
        "lined" => vec![key(KEYS, 1)],
        "ordered" => vec![erp, key(KEYS, 1)],
        "once" | "command" => vec![erp],
        "keyed" | "patchy" => vec![key(2, 2)],
        "metered" => vec![key(2, 3)],
        "steered" => vec![own(STEERED_LIMIT)],
        // On each of two nodes, one slot and the extra one for runs that starve.
        "urgent" | "humble" => vec![("narrow".into(), 4)],
        "rated" | "costly" => vec![own(3)],
        "flaky" => vec![own(8)],
        "dark" | "shifted" | "slow" => vec![own(2)],
        "shell" => vec![own(1)],
        "handover" => vec![own(4)],
        "shared" | "request" => vec![("site".into(), SITE_LIMIT)],
        _ => vec![own(usize::MAX)],
    }
}

#[derive(Default)]
pub struct Ledger {
    in_use: HashMap<String, usize>,
    /// By limit: the most at once, and what it allows.
    pub peaks: BTreeMap<String, (usize, usize)>,
    /// By job, and then by number: whether it has succeeded. Absent if it has never begun.
    seen: HashMap<String, Vec<Option<bool>>>,
    done: HashMap<String, u64>,
    /// For each rate, when the starts so far would have been paid for.
    paid_at: HashMap<String, Instant>,
    /// By job: the latest break, and the starts in it.
    in_break: HashMap<String, (u64, usize)>,
    ticks: BTreeMap<String, u64>,
    /// By event: the run that it made.
    events: HashMap<u64, u64>,
    /// An operator's limit on `steered`, and how many starts have passed it.
    steering: Option<(usize, usize)>,
    /// Until then a node may be cut off, and serve routes on its equal share.
    pub unsettled_until: Option<Instant>,
    pub attempts: u64,
    pub violations: Vec<String>,
}

impl Ledger {
    pub fn complain(&mut self, violation: String) {
        if self.violations.len() < MOST_VIOLATIONS {
            eprintln!("VIOLATION: {violation}");
            self.violations.push(violation);
        }
    }

    fn standing(&self, job: &str, n: u64) -> Option<bool> {
        *self.seen.get(job)?.get(n as usize)?
    }

    pub fn is_done(&self, job: &str, n: u64) -> bool {
        self.standing(job, n) == Some(true)
    }

    pub fn done(&self, job: &str) -> u64 {
        self.done.get(job).copied().unwrap_or(0)
    }

    pub fn begin(&mut self, job: &str, n: u64, node: Option<&str>) {
        self.attempts += u64::from(job != "request");
        self.count(job, n);
        let is_busy = |other: &str| self.in_use.get(other).is_some_and(|count| *count > 0);
        let fault = match job {
            "lined" | "ordered" if n >= KEYS && !self.is_done(job, n - KEYS) => {
                "before the run ahead of it had ended"
            }
            "lined" | "ordered" if self.standing(job, n + KEYS).is_some() => "after the run behind it",
            "once" if self.standing(job, n).is_some() => "twice",
            "post" | "close" if is_busy("post") && is_busy("close") => "against its exclusion",
            "second" if !self.is_done("first", n) => "before its first step had ended",
            "placed" | "urgent" | "humble" if node == Some("n2") => "on a node outside its assignment",
            "metered" if self.is_too_soon(&format!("{job} {}", n % 2)) => "over its key's rate",
            "steered" if self.defies_operator() => "against an operator's limit",
            "rated" | "costly" if self.is_too_soon(job) => "over its rate",
            "dark" | "shifted" if self.is_in_break(job) => "during a break",
            _ => "",
        };
        if !fault.is_empty() {
            self.complain(format!("{job} {n} began {fault}"));
        }
        let seen = self.seen.entry(job.into()).or_default();
        seen.resize(seen.len().max(n as usize + 1), None);
        seen[n as usize].get_or_insert(false);
    }

    pub fn end(&mut self, job: &str, n: u64, has_succeeded: bool) {
        limits(job, n).into_iter().for_each(|(name, _)| *self.in_use.entry(name).or_default() -= 1);
        if has_succeeded && !self.is_done(job, n) {
            self.seen.get_mut(job).expect("it began")[n as usize] = Some(true);
            *self.done.entry(job.into()).or_default() += 1;
        }
    }

    fn count(&mut self, job: &str, n: u64) {
        let is_unsettled = self.unsettled_until.is_some_and(|until| Instant::now() < until);
        for (name, limit) in limits(job, n) {
            let count = *self.in_use.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            let is_excused = name == "site" && is_unsettled;
            if count > if is_excused { 2 * SITE_LIMIT } else { limit } {
                self.complain(format!("{name} had {count} at once, and its limit is {limit}"));
            }
            if limit < usize::MAX && !is_excused && !name.contains("key") {
                let peak = self.peaks.entry(name).or_insert((0, limit));
                peak.0 = count.max(peak.0);
            }
        }
    }

    /// Each rate comes to 20 starts a second. Beside the burst of one, the three that a job may have
    /// in flight can all have been delayed on their way here.
    fn is_too_soon(&mut self, job: &str) -> bool {
        let (now, spacing) = (Instant::now(), Duration::from_millis(50));
        let paid_at = self.paid_at.entry(job.into()).or_insert(now);
        *paid_at = now.max(*paid_at) + spacing;
        *paid_at > now + 4 * spacing
    }

    pub fn steer(&mut self, limit: Option<usize>) {
        self.steering = limit.map(|limit| (limit, 0));
    }

    /// Those that had started when the limit was set can still be on their way here.
    fn defies_operator(&mut self) -> bool {
        let Some((limit, passed)) = &mut self.steering else { return false };
        *passed += usize::from(self.in_use["steered"] > *limit);
        *passed > STEERED_LIMIT
    }

    /// The two that a job may have in flight can have started just before it.
    fn is_in_break(&mut self, job: &str) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (latest, starts) = self.in_break.entry(job.into()).or_default();
        if std::mem::replace(latest, now / 20_000) != now / 20_000 {
            *starts = 0;
        }
        // A node reads the database's clock a round trip late.
        let is_on = (100..4900).contains(&(now % 20_000));
        *starts += usize::from(is_on);
        is_on && *starts > 2
    }

    pub fn tick(&mut self, at: &str, run: u64) {
        let first = *self.ticks.entry(at.into()).or_insert(run);
        if first != run {
            self.complain(format!("the tick at {at} made runs {first} and {run}"));
        }
    }

    pub fn event(&mut self, id: u64, run: u64) {
        let first = *self.events.entry(id).or_insert(run);
        if first != run {
            self.complain(format!("event {id} made runs {first} and {run}"));
        }
    }

    /// Gives how many there were. `at` is like `2030-01-31T09:00:05Z`.
    pub fn check_ticks(&mut self) -> usize {
        let second =
            |at: &String| at[11..19].split(':').fold(0, |sum, part| sum * 60 + part.parse().unwrap_or(0));
        let mut times: Vec<&String> = self.ticks.keys().collect();
        // The latest may still be on their way, in any order.
        times.truncate(times.len().saturating_sub(3));
        let gaps = times.windows(2).filter(|pair| (second(pair[0]) + 1) % 86_400 != second(pair[1]));
        let gaps: Vec<String> =
            gaps.map(|pair| format!("no tick ran between {} and {}", pair[0], pair[1])).collect();
        gaps.into_iter().for_each(|gap| self.complain(gap));
        self.ticks.len()
    }
}

#[cfg(test)]
mod tests {
    use super::Ledger;

    fn complaints(work: &[(&str, u64)]) -> String {
        let mut ledger = Ledger::default();
        work.iter().for_each(|(job, n)| ledger.begin(job, *n, Some("n2")));
        ledger.violations.join("\n")
    }

    #[test]
    fn it_notices_each_kind_of_violation() {
        assert_eq!(complaints(&[("shell", 0), ("lined", 0), ("lined", 1), ("post", 0), ("once", 0)]), "");
        for (work, part) in [
            (&[("shell", 0), ("shell", 1)][..], "had 2 at once"),
            (&[("lined", 20)], "before the run ahead"),
            (&[("once", 0), ("once", 0)], "twice"),
            (&[("post", 0), ("close", 0)], "exclusion"),
            (&[("second", 0)], "first step"),
            (&[("placed", 0)], "assignment"),
            (&[("rated", 0); 40], "over its rate"),
            (&[("metered", 0); 20], "over its key's rate"),
        ] {
            assert!(complaints(work).contains(part), "{work:?}");
        }
    }

    #[test]
    fn it_notices_a_start_long_after_a_pause() {
        let mut ledger = Ledger::default();
        ledger.steer(Some(0));
        for n in 0..5 {
            assert!(ledger.violations.is_empty());
            ledger.begin("steered", n, None);
            ledger.end("steered", n, true);
        }
        assert_eq!(ledger.violations, ["steered 4 began against an operator's limit"]);
    }

    #[test]
    fn it_notices_a_missing_tick_and_a_double_one() {
        let mut ledger = Ledger::default();
        for (run, second) in (1..).zip([0, 1, 1, 3, 4, 5, 6]) {
            ledger.tick(&format!("2030-01-31T09:00:0{second}Z"), run);
        }
        ledger.check_ticks();
        assert_eq!(ledger.violations.len(), 2);
    }
}
