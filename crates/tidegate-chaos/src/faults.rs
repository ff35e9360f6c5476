//! What goes wrong. Each fault is over when its function returns.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use rand::RngExt;
use rand::rngs::StdRng;
use tidegate_lab::{Fault as Wire, Postgres};

use crate::cluster::{Cluster, LOST_AFTER, Node};

/// The node that is never restarted, so that its memory shows a leak.
pub const LASTING: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    Kill,
    Restart,
    /// For less than `lost_after`. No system can stop what a node does on thawing after longer.
    Freeze,
    /// Until the others have counted it as lost, and then it is killed.
    FreezeWithLock,
    Cut,
    Stall,
    Delay,
    LateCommit,
    CutAll,
    DatabaseCrash,
    /// To a synchronous standby.
    Failover,
}

impl Fault {
    pub fn strike(self, cluster: &mut Cluster, dice: &mut StdRng) -> Result<()> {
        let (any, mortal) = (dice.random_range(0..3), dice.random_range(0..LASTING));
        let span = LOST_AFTER.mul_f64(dice.random_range(0.0..1.75));
        let on_wire = |nodes: &[Node], fault: Wire| {
            nodes.iter().for_each(|node| node.proxy.set(fault));
            sleep(span);
            nodes.iter().for_each(|node| node.proxy.set(Wire::None));
        };
        match self {
            Self::Kill | Self::Restart => {
                cluster.nodes[mortal].end(if self == Self::Kill { SIGKILL } else { SIGTERM })?;
                sleep(span.saturating_sub(Duration::from_secs(2)));
                cluster.nodes[mortal].start()?;
            }
            Self::Freeze => {
                cluster.nodes[any].signal(SIGSTOP)?;
                sleep(span / 4);
                cluster.nodes[any].signal(SIGCONT)?;
            }
            Self::FreezeWithLock => {
                let node = &mut cluster.nodes[mortal];
                wait_to_strike(node, Wire::StallWithin("end_turn"))?;
                node.signal(SIGSTOP)?;
                sleep(2 * LOST_AFTER);
                node.end(SIGKILL).and_then(|()| node.start())?;
            }
            Self::Cut => on_wire(&cluster.nodes[any..=any], Wire::Cut),
            Self::Stall => on_wire(&cluster.nodes[any..=any], Wire::Stall),
            Self::Delay => on_wire(&cluster.nodes[any..=any], Wire::Delay(Duration::from_millis(30))),
            Self::CutAll => on_wire(&cluster.nodes, Wire::Cut),
            Self::LateCommit => wait_to_strike(&cluster.nodes[any], Wire::DeliverLate("COMMIT"))?,
            Self::DatabaseCrash => {
                cluster.database.crash();
                sleep(span);
                cluster.database.up();
                cluster.follow_database();
            }
            Self::Failover => fail_over(cluster)?,
        }
        Ok(())
    }
}

fn wait_for(what: &str, is_so: impl Fn() -> bool) -> Result<()> {
    let began = Instant::now();
    while !is_so() {
        ensure!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn wait_to_strike(node: &Node, fault: Wire) -> Result<()> {
    node.proxy.set(fault);
    wait_for("a node to commit", || node.proxy.fault() == Wire::None)
}

fn fail_over(cluster: &mut Cluster) -> Result<()> {
    let (primary, standby) = (&cluster.database, Postgres::standby_of(cluster.database.port));
    primary.administer("ALTER SYSTEM SET synchronous_standby_names = '*'");
    primary.administer("SELECT pg_reload_conf()");
    wait_for("the standby", || primary.administer("SELECT sync_state FROM pg_stat_replication") == "sync")?;
    // Commits from before it was synchronous may not have reached it yet.
    let caught_up = format!(
        "SELECT flush_lsn >= '{}' FROM pg_stat_replication",
        primary.administer("SELECT pg_current_wal_lsn()")
    );
    wait_for("the standby to catch up", || primary.administer(&caught_up) == "t")?;
    sleep(Duration::from_secs(1));
    cluster.database.crash();
    standby.administer("SELECT pg_promote()");
    cluster.database = standby;
    cluster.follow_database();
    Ok(())
}
