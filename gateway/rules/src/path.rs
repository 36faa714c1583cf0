//! The ways in which an upstream may read a request's path.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A request's path, read strictly.
#[derive(Debug, PartialEq)]
pub struct Path<'a> {
    /// What routes are matched against: decoded, apart from `%` and `/` within a segment,
    /// and without dot segments, empty segments or `;` parameters.
    pub normal: Cow<'a, str>,
    /// Upstreams disagree on what such a path names, so it is never cached.
    pub odd: bool,
}

impl<'a> Path<'a> {
    pub fn parse(raw: &'a str) -> Self {
        if is_plain(raw) {
            return Self { normal: Cow::Borrowed(raw), odd: false };
        }
        let odd = !raw.starts_with('/') || raw.contains("//") || raw.split('/').any(is_odd_segment);
        let normal = resolve(raw, |segment| {
            let decoded = percent_decode_str(segment).decode_utf8_lossy();
            decoded.replace('%', "%25").replace('/', "%2F")
        });
        Self { normal: Cow::Owned(normal), odd }
    }
}

/// The path as the most lenient upstream would read it: fully decoded, in lower case and without
/// a trailing slash. Purges go by this form, so that no spelling of a path escapes them.
pub fn fold(raw: &str) -> Cow<'_, str> {
    if is_plain(raw) && !raw.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return Cow::Borrowed(without_trailing_slash(raw));
    }
    let decoded = percent_decode_str(raw).decode_utf8_lossy().to_lowercase();
    let resolved = resolve(&decoded, |segment| segment.replace('%', "%25"));
    Cow::Owned(without_trailing_slash(&resolved).to_owned())
}

/// The collection that a folded path belongs to.
pub fn parent(folded: &str) -> Option<&str> {
    match folded.rsplit_once('/')? {
        ("", "") => None,
        ("", _) => Some("/"),
        (parent, _) => Some(parent),
    }
}

pub fn without_trailing_slash(path: &str) -> &str {
    path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path)
}

/// Whether every reading of `raw` is `raw` itself.
fn is_plain(raw: &str) -> bool {
    let mut previous = 0;
    raw.starts_with('/')
        && raw.bytes().all(|byte| {
            let starts_oddly = previous == b'/' && matches!(byte, b'/' | b'.');
            previous = byte;
            byte.is_ascii_graphic() && !matches!(byte, b'%' | b';' | b'\\') && !starts_oddly
        })
}

fn is_odd_segment(segment: &str) -> bool {
    let Ok(decoded) = percent_decode_str(segment).decode_utf8() else {
        return true;
    };
    let only_dots = decoded.starts_with('.') && decoded.chars().all(|c| matches!(c, '.' | ' '));
    let encoded_twice = escapes(&decoded).any(|byte| byte.is_some());
    only_dots
        || encoded_twice
        || decoded.chars().any(|c| c.is_control() || matches!(c, '/' | '\\' | ';'))
        || escapes(segment).any(|byte| byte.is_none_or(disguises_a_literal))
}

/// Some routers match before decoding and some after, so `/%6De` is `/me` to only some.
fn disguises_a_literal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_')
}

/// The byte that each `%` stands for, if it is well formed.
fn escapes(text: &str) -> impl Iterator<Item = Option<u8>> {
    text.split('%').skip(1).map(|rest| {
        let mut digits = rest.chars().map(|digit| digit.to_digit(16));
        Some((digits.next()?? * 16 + digits.next()??) as u8)
    })
}

/// RFC 3986 section 5.2.4, also dropping empty segments and `;` parameters.
fn resolve(path: &str, read: impl Fn(&str) -> String) -> String {
    let mut segments = Vec::new();
    let mut trailing_slash = false;
    for segment in path.split(['/', '\\']) {
        let segment = read(segment.split_once(';').map_or(segment, |(name, _)| name));
        trailing_slash = matches!(segment.as_str(), "" | "." | "..");
        if segment == ".." {
            segments.pop();
        } else if !trailing_slash {
            segments.push(segment);
        }
    }
    if trailing_slash {
        segments.push(String::new());
    }
    format!("/{}", segments.join("/"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ambiguous_paths_are_odd() {
        for (raw, normal) in [
            ("/public/%2F..%2Fme", "/public/%2F..%2Fme"),
            ("/public/../me", "/me"),
            ("/public/%2e%2E/me", "/me"),
            ("/public/..;/me", "/me"),
            ("/public\\..\\me", "/me"),
            ("/me;x.css", "/me"),
            ("//me", "/me"),
            ("/./me", "/me"),
            ("/%6De", "/me"),
            ("/a/%252e%252e", "/a/%252e%252e"),
            ("/me%00.css", "/me\0.css"),
            ("/100%", "/100%25"),
            ("/%ff", "/\u{fffd}"),
            ("*", "/*"),
        ] {
            assert_eq!(Path::parse(raw), Path { normal: normal.into(), odd: true }, "{raw}");
        }
    }

    #[test]
    fn ordinary_paths_are_not_odd() {
        for (raw, normal) in [
            ("/", "/"),
            ("/products/1/", "/products/1/"),
            ("/.well-known/jwks.json", "/.well-known/jwks.json"),
            ("/caf%C3%A9/a%20b", "/café/a b"),
            ("/users/a%40example.com", "/users/a@example.com"),
            ("/sale/50%25", "/sale/50%25"),
        ] {
            assert_eq!(Path::parse(raw), Path { normal: normal.into(), odd: false }, "{raw}");
        }
    }

    #[test]
    fn spellings_of_a_path_fold_together() {
        for raw in ["/products/1", "/Products/1/", "//products/./1;v=2", "/x/..%2Fproducts%2F%31"] {
            assert_eq!(fold(raw), "/products/1", "{raw}");
        }
    }

    #[test]
    fn the_root_has_no_parent() {
        assert_eq!(parent("/products/1"), Some("/products"));
        assert_eq!(parent("/products"), Some("/"));
        assert_eq!(parent("/"), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_reading_keeps_a_dot_or_empty_segment(raw in "(/|\\.|%2[eEfF5]|;|\\\\|a|B|é|%){0,12}") {
            for read in [Path::parse(&raw).normal, fold(&raw)] {
                prop_assert!(read.starts_with('/') && !read.contains("//"), "{read}");
                prop_assert!(read.split('/').all(|segment| segment != "." && segment != ".."), "{read}");
            }
        }

        #[test]
        fn a_path_that_is_not_odd_keeps_its_segments(raw in "/(/|\\.|%2[0eF5]|;|a|%){0,8}") {
            let path = Path::parse(&raw);
            prop_assert!(path.odd || path.normal.split('/').count() == raw.split('/').count());
        }
    }
}
