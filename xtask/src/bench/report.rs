//! The table of results, in Markdown.

use super::server::Server;

pub const HEADING: &str = "\
| Workload | Server | Requests per CPU-second | Range | To the best peer | Requests/s | p99 | Core busy |
| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |
";

pub struct Sample {
    pub per_cpu_second: f64,
    pub per_second: f64,
    pub p99_millis: f64,
    /// The share of its core that the server used.
    pub busy: f64,
}

/// One server's samples of one workload.
pub struct Series {
    pub server: Server,
    pub samples: Vec<Sample>,
}

pub fn rows(title: &str, all: &[Series]) -> String {
    let peers = all.iter().filter(|series| series.server != Server::Keygate);
    let best_peer = peers.map(Series::score).fold(f64::NAN, f64::max);
    let row = |series: &Series| {
        let scores = series.sorted(|sample| sample.per_cpu_second);
        format!(
            "| {title} | {} | {} | {}–{} | {:.2}x | {} | {:.1} ms | {:.0}% |\n",
            series.server,
            rounded(series.score()),
            rounded(scores[0]),
            rounded(scores[scores.len() - 1]),
            series.score() / best_peer,
            rounded(series.median(|sample| sample.per_second)),
            series.median(|sample| sample.p99_millis),
            series.median(|sample| sample.busy) * 100.0,
        )
    };
    all.iter().map(row).collect()
}

impl Series {
    pub fn new(server: Server) -> Self {
        Self { server, samples: Vec::new() }
    }

    fn score(&self) -> f64 {
        self.median(|sample| sample.per_cpu_second)
    }

    fn median(&self, figure: fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().map(figure))
    }

    fn sorted(&self, figure: fn(&Sample) -> f64) -> Vec<f64> {
        let mut figures: Vec<_> = self.samples.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    }
}

/// To the nearest hundred, as the digits below are noise.
fn rounded(rate: f64) -> String {
    match (rate / 100.0).round() as u64 * 100 {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", large / 1000, large % 1000),
    }
}

pub fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(server: Server, scores: &[f64]) -> Series {
        let sample = |&per_cpu_second| Sample {
            per_cpu_second,
            per_second: 900.0,
            p99_millis: 2.0,
            busy: 0.5,
        };
        Series { server, samples: scores.iter().map(sample).collect() }
    }

    #[test]
    fn medians_are_compared_with_the_best_peer() {
        let all = [
            series(Server::Keygate, &[90_000.0, 10_000.0, 60_040.0]),
            series(Server::Haproxy, &[20_000.0]),
            series(Server::Nginx, &[50_000.0, 30_000.0]),
        ];
        assert_eq!(
            rows("Hit", &all),
            "| Hit | keygate | 60,000 | 10,000–90,000 | 1.50x | 900 | 2.0 ms | 50% |\n\
             | Hit | HAProxy | 20,000 | 20,000–20,000 | 0.50x | 900 | 2.0 ms | 50% |\n\
             | Hit | nginx | 40,000 | 30,000–50,000 | 1.00x | 900 | 2.0 ms | 50% |\n"
        );
    }
}
