//! The faults, and what each may excuse.

use std::time::Duration;

use wakeful_e2e::tenants::Shape;

use crate::history::Lease;
use crate::limits::{KEEPALIVE, RETRY_PERIOD, seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Every open connection goes silent for good, with no FIN or RST.
    ForgetAll,
    ForgetOne,
    /// Nothing passes, and what was sent arrives afterwards.
    Partition,
    Refuse,
    /// Every reply comes this many milliseconds late.
    Slow(u64),
    /// A thin link, with round trips of this many milliseconds.
    SlowLink(u64),
    /// The way to the apiserver leads through an nginx at its defaults, which holds events.
    Nginx,
    /// Watches and lists of this resource deliver nothing, while pings are answered.
    HoldWatch(&'static str),
    /// Writes reach the apiserver only afterwards.
    HoldWrites,
    HoldLease(Lease),
    HoldBothLeases,
    /// Writes commit, and their replies are lost.
    LoseReplies,
    GoAway,
    Sigstop,
    Sigterm,
    Sigkill,
    RotateToken,
    Revoke(Permission),
    RestartApiserver,
    FreezeEtcd,
    /// The apiserver's watch cache behind this mirror hears nothing from etcd.
    StallCache(&'static str),
    /// An edit to an object of this mirror never reaches the watch cache.
    LoseEvent(&'static str),
    Compact,
    DeleteLease(Lease),
    /// The CRD of this name is deleted, with its objects, and installed again.
    RecreateCrd(&'static str),
    DeadWebhook(WebhookFailure),
    /// Another namespace takes this shape, at this percentage of its full size.
    HeavyTenant(Shape, usize),
    /// Not injected but observed: the apiserver or nginx was slow to answer the checker itself.
    Sluggish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Permission {
    Read,
    Write,
    Lease,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WebhookFailure {
    Refuses,
    Hangs,
}

/// A way in which a fault disturbs a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Harm {
    BlocksRenewals,
    BlocksMirrors,
    DelaysWrites,
    /// A process that is stopping waits for the answers to its writes and its releases.
    DelaysAnswers,
}

impl Fault {
    pub(crate) fn hits_every_replica(self) -> bool {
        use Fault::*;
        matches!(
            self,
            RestartApiserver
                | FreezeEtcd
                | StallCache(_)
                | LoseEvent(_)
                | Compact
                | DeleteLease(_)
                | DeadWebhook(_)
                | HeavyTenant(..)
                | RecreateCrd(_)
                | Sluggish
        )
    }

    /// What this fault adds to the round trip that a replica measures.
    pub(crate) fn round_trip(self) -> Duration {
        Duration::from_millis(match self {
            Self::Slow(delay) => delay,
            // The thin link's queue.
            Self::SlowLink(round_trip) => round_trip + 200,
            // One pong comes late, and the next ones soon take most of that back.
            Self::Partition | Self::Sluggish => 500,
            _ => 0,
        })
    }

    /// If this fault does `harm`, for how long that may go on after the fault has ended.
    pub(crate) fn aftermath(self, harm: Harm) -> Option<Duration> {
        use Fault::*;
        /// A reflector's longest backoff, and then a proof.
        const REPROOF: Duration = seconds(5);
        /// A renewal on a new connection takes four round trips, which this leaves well in time.
        const HARMLESS_MILLIS: u64 = 400;
        match (harm, self) {
            (Harm::BlocksRenewals | Harm::BlocksMirrors, Slow(..HARMLESS_MILLIS))
            | (Harm::BlocksRenewals, SlowLink(..HARMLESS_MILLIS)) => None,
            (Harm::BlocksMirrors, ForgetAll | ForgetOne) => Some(2 * KEEPALIVE + REPROOF),
            (Harm::BlocksRenewals, ForgetAll | ForgetOne) => Some(RETRY_PERIOD),
            (
                Harm::BlocksMirrors,
                HoldWatch(_) | StallCache(_) | RecreateCrd(_) | Revoke(Permission::Read),
            )
            | (
                Harm::BlocksMirrors,
                Partition | Refuse | Slow(_) | SlowLink(_) | Sigstop | RestartApiserver
                | FreezeEtcd | Sluggish,
            ) => Some(REPROOF),
            (
                Harm::BlocksRenewals | Harm::DelaysAnswers,
                HoldLease(_) | HoldBothLeases | Slow(_),
            )
            | (Harm::BlocksRenewals, Refuse | Revoke(Permission::Lease) | RestartApiserver)
            | (Harm::DelaysWrites | Harm::DelaysAnswers, HoldWrites)
            | (Harm::DelaysAnswers, DeadWebhook(WebhookFailure::Hangs))
            | (_, Partition | SlowLink(_) | Sigstop | FreezeEtcd | Sluggish) => {
                Some(Duration::ZERO)
            }
            _ => None,
        }
    }
}
