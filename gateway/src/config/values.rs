//! Single values as people write them.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use ipnet::IpNet;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// Defines a type that is read from text by a check that may refuse it.
macro_rules! checked {
    ($(#[$meta:meta])* $name:ident($inner:ty) = $check:expr) => {
        $(#[$meta])*
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let check: fn(&str) -> Result<$inner, String> = $check;
                check(String::deserialize(from)?.trim()).map(Self).map_err(de::Error::custom)
            }
        }
    };
}

checked!(
    #[derive(Default)]
    Delay(Duration) = duration
);

checked!(
    Period(Duration) =
        |text| require(duration(text)?, |time| !time.is_zero(), "must be longer than zero")
);

checked!(
    Settle(Duration) = |text| require(
        duration(text)?,
        |time| *time <= crate::coherence::MAX_SETTLE,
        "can be 60s at most"
    )
);

checked!(
    Size(u64) = |text| {
        let size = text
            .parse::<bytesize::ByteSize>()
            .ok()
            .filter(|_| text.ends_with(char::is_alphabetic) || text == "0");
        size.map(|size| size.as_u64()).ok_or_else(|| {
            format!("{text:?} is not a size; write it as `512KiB`, `256MiB` or `2GB`")
        })
    }
);

checked!(
    Count(usize) = |text| {
        let count = text.parse().ok().filter(|count| (1..=1_000_000).contains(count));
        count.ok_or_else(|| "expected a whole number from 1 to 1000000".into())
    }
);

checked!(
    Address(SocketAddr) = |text| {
        let numeric = text
            .strip_prefix("localhost:")
            .map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
        numeric.parse().map_err(|_| format!("{text:?} is not an address; write it as `127.0.0.1:8080`, or `0.0.0.0:8080` for every interface"))
    }
);

checked!(
    Network(IpNet) = |text| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| format!("{text:?} is not an address or a network such as `10.0.0.0/8`"))
    }
);

checked!(Url(Uri) = url);

checked!(
    /// A scheme, a host and perhaps a port.
    Origin(Uri) = |text| require(url(text)?, |url| url.path() == "/" && url.query().is_none(), "leave out the path: requests keep their own")
);

checked!(
    /// Safe within a Redis key's name and a metric's label.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    Name(String) = |text| name(text, "-_.", "a name has only letters, digits, `-`, `_` and `.`")
);

checked!(
    Namespace(String) =
        |text| name(text, "-_.:", "a namespace has only letters, digits, `:`, `-`, `_` and `.`")
);

checked!(Method(http::Method) = method);

/// A value that reads itself from text.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.trim().parse().map(Self).map_err(de::Error::custom)
    }
}

/// A list, or one item in place of a list of one.
pub struct Many<T>(pub Vec<T>);

impl<T> Default for Many<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Many<Parsed<T>> {
    pub fn into_vec(self) -> Vec<T> {
        self.0.into_iter().map(|parsed| parsed.0).collect()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Many<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct OneOrMore<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMore<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                if text.contains(", ") {
                    return Err(E::custom("write several values in brackets, as `[a, b]`"));
                }
                Ok(vec![T::deserialize(StrDeserializer::new(text))?])
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(keys))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }

        from.deserialize_any(OneOrMore(PhantomData)).map(Self)
    }
}

fn require<T>(value: T, holds: impl FnOnce(&T) -> bool, otherwise: &str) -> Result<T, String> {
    Some(value).filter(holds).ok_or_else(|| otherwise.to_owned())
}

fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(366 * 86_400);
    // The parser takes `M` for months, and whoever types it mostly means minutes.
    let parsed = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    let parsed = parsed.ok_or_else(|| format!("{text:?} is not a duration; write it with a unit, as `250ms`, `30s`, `5m`, `1h 30m` or `7d`"))?;
    require(parsed, |time| *time <= LONGEST, "can be a year at most")
}

fn url(text: &str) -> Result<Uri, String> {
    let is_web = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
    };
    let url =
        text.parse().ok().filter(is_web).ok_or("expected a URL such as `http://127.0.0.1:3000`")?;
    let authority = url.authority().map_or("", |authority| authority.as_str());
    if authority.contains('@') {
        return Err("a URL cannot hold credentials here".into());
    }
    let has_bad_port = Some(authority) != url.host() && url.port_u16().is_none();
    require(url, |_| !has_bad_port, "a port is a number up to 65535")
}

fn name(text: &str, punctuation: &str, rule: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_alphanumeric() || punctuation.contains(c);
    require(text.to_owned(), |text| !text.is_empty() && text.chars().all(is_allowed), rule)
}

/// Any name is a valid method, so a slip would make a route that silently matches nothing.
fn method(text: &str) -> Result<http::Method, String> {
    const USUAL: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];
    let name = text.to_ascii_uppercase();
    let near = USUAL.iter().find(|usual| strsim::damerau_levenshtein(usual, &name) == 1);
    match (name.as_str(), near) {
        ("*" | "ALL" | "ANY", _) => Err("remove `methods` to match every method".into()),
        (_, Some(usual)) => Err(format!("{text:?} is not a method; did you mean `{usual}`?")),
        _ => name
            .parse()
            .map_err(|_| format!("{text:?} is not a method; write several as `[GET, PUT]`")),
    }
}
