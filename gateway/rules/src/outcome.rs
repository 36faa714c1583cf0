//! What the cache did with a request. This one enum feeds `Cache-Status`, metrics and logs.

use std::fmt;

use strum::{EnumCount, EnumIter, IntoEnumIterator, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Hit(Tier),
    /// The cache was asked, and the upstream answered.
    Miss(Miss, Fill),
    /// The cache was not asked.
    Bypass(Bypass),
    /// The gateway answered by itself, with an error.
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Tier {
    L1,
    L2,
}

/// Why no entry was served; the names are RFC 9211's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Miss {
    UriMiss,
    VaryMiss,
    Stale,
}

/// What became of the upstream's response to a miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Stored,
    /// It was a 304, which confirmed a stale entry.
    Renewed,
    /// It was fetched for another request, and shared.
    Collapsed,
    /// Its head was sent on before its body had shown whether it can be stored.
    Streaming,
    Refused(Refusal),
}

/// Why a response was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Refusal {
    Status,
    NoStore,
    NoCache,
    Private,
    Credentials,
    SetCookie,
    Stream,
    NoLifetime,
    Expired,
    Vary,
    Tags,
    TooLarge,
    Purged,
    NoLease,
    StoreFailed,
    UpstreamFailed,
}

impl Refusal {
    /// Whether the next response for the same key is likely to be refused too.
    pub fn is_lasting(self) -> bool {
        !matches!(
            self,
            Self::Status | Self::Purged | Self::NoLease | Self::StoreFailed | Self::UpstreamFailed
        )
    }
}

/// Why a request was forwarded without the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Bypass {
    Method,
    NoRoute,
    CacheOff,
    OddPath,
    MissingClaim,
    Plugin,
    PluginFailed,
    RequestBody,
    Precondition,
    /// A `HEAD`, a range, or a request that says `no-store`, which found no entry and may not fill one.
    NoFill,
}

const FILLS: usize = 4 + Refusal::COUNT;

impl Outcome {
    /// Every outcome, in the order of [`Outcome::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        let fills = || {
            [Fill::Stored, Fill::Collapsed, Fill::Streaming, Fill::Renewed]
                .into_iter()
                .chain(Refusal::iter().map(Fill::Refused))
        };
        let misses =
            Miss::iter().flat_map(move |miss| fills().map(move |fill| Self::Miss(miss, fill)));
        std::iter::once(Self::Rejected)
            .chain(Tier::iter().map(Self::Hit))
            .chain(Bypass::iter().map(Self::Bypass))
            .chain(misses)
    }

    /// A dense index, for tables that the request path reads without hashing.
    pub fn index(self) -> usize {
        match self {
            Self::Rejected => 0,
            Self::Hit(tier) => 1 + tier as usize,
            Self::Bypass(bypass) => 1 + Tier::COUNT + bypass as usize,
            Self::Miss(miss, fill) => {
                let fill = match fill {
                    Fill::Stored => 0,
                    Fill::Collapsed => 1,
                    Fill::Streaming => 2,
                    Fill::Renewed => 3,
                    Fill::Refused(refusal) => 4 + refusal as usize,
                };
                1 + Tier::COUNT + Bypass::COUNT + miss as usize * FILLS + fill
            }
        }
    }

    /// The outcome's kind and reason.
    pub fn labels(self) -> (&'static str, &'static str) {
        match self {
            Self::Hit(tier) => ("hit", tier.into()),
            Self::Miss(_, Fill::Stored) => ("miss", "stored"),
            Self::Miss(_, Fill::Renewed) => ("miss", "renewed"),
            Self::Miss(_, Fill::Collapsed) => ("miss", "collapsed"),
            Self::Miss(_, Fill::Streaming) => ("miss", "streaming"),
            Self::Miss(_, Fill::Refused(refusal)) => ("miss", refusal.into()),
            Self::Bypass(bypass) => ("bypass", bypass.into()),
            Self::Rejected => ("rejected", "rejected"),
        }
    }
}

/// The value of `Cache-Status` (RFC 9211).
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, reason) = self.labels();
        match *self {
            Self::Hit(_) => write!(f, "keygate; hit; detail={reason}"),
            Self::Miss(miss, Fill::Stored | Fill::Collapsed) => {
                write!(f, "keygate; fwd={}; {reason}", <&str>::from(miss))
            }
            Self::Miss(_, Fill::Renewed) => write!(f, "keygate; fwd=stale; fwd-status=304"),
            Self::Miss(miss, _) => {
                write!(f, "keygate; fwd={}; detail={reason}", <&str>::from(miss))
            }
            Self::Bypass(Bypass::Method) => write!(f, "keygate; fwd=method"),
            Self::Bypass(_) => write!(f, "keygate; fwd=bypass; detail={reason}"),
            Self::Rejected => write!(f, "keygate; detail={reason}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_follow_the_order_of_all() {
        for (index, outcome) in Outcome::all().enumerate() {
            assert_eq!(outcome.index(), index, "{outcome:?}");
        }
    }

    #[test]
    fn every_status_is_a_structured_field() {
        for outcome in Outcome::all() {
            assert!(
                sfv::Parser::new(&outcome.to_string()).parse::<sfv::List>().is_ok(),
                "{outcome}"
            );
        }
        assert_eq!(Outcome::Hit(Tier::L1).to_string(), "keygate; hit; detail=l1");
        assert_eq!(
            Outcome::Miss(Miss::UriMiss, Fill::Stored).to_string(),
            "keygate; fwd=uri-miss; stored"
        );
    }
}
