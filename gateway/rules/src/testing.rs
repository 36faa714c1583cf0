use http::{HeaderMap, HeaderName, HeaderValue};
use proptest::test_runner::{Config, RngSeed};

pub fn headers(lines: &[(&str, &str)]) -> HeaderMap {
    let field = |(name, value): &(&str, &str)| {
        (name.parse::<HeaderName>().unwrap(), value.parse::<HeaderValue>().unwrap())
    };
    lines.iter().map(field).collect()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Config::default() }
}
