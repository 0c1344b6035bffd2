//! Durations as people type and read them.

use std::time::Duration;

const FORMS: &str = "write a duration such as 1.5 (seconds), 500ms, 30s, 5m or 1h30m";

/// Far beyond any real wait, and small enough to add to any clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.starts_with('-') {
        return Err(format!("it is negative; {FORMS}"));
    }
    let parsed = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        text.parse().ok().map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    } else if text.contains('M') {
        // humantime would read 5M as five months.
        None
    } else {
        humantime::parse_duration(text).ok()
    };
    match parsed {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err("it is over a hundred years; leave the option out for no limit".into()),
        None => Err(FORMS.into()),
    }
}

/// The two largest units, as in `7s`, `3m05s`, `2h10m` and `4d01h`.
pub fn brief(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn documented_forms_parse() {
        let forms = [("0", 0), ("1.5", 1500), (".5", 500), ("500ms", 500), ("1.5s", 1500), (" 30s ", 30_000)];
        for (text, millis) in
            forms.into_iter().chain([("5m", 300_000), ("1h30m", 5_400_000), ("1h 30m", 5_400_000)])
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn anything_doubtful_is_refused() {
        for text in
            ["", ".", "-1", "1,5", "1.2.3", "5M", "1h30", "inf", "nan", "1e3", "soon", "99999999999999999999"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ages_keep_two_units() {
        let shown = [7, 185, 7800, 349_200].map(|seconds| brief(Duration::from_secs(seconds)));
        assert_eq!(shown, ["7s", "3m05s", "2h10m", "4d01h"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 2000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn units_add_up(hours in 0..1000u64, minutes in 0..1000u64, millis in 0..100_000u64) {
            let total = Duration::from_millis((hours * 60 + minutes) * 60_000 + millis);
            prop_assert_eq!(parse(&format!("{hours}h{minutes}m{millis}ms")), Ok(total));
        }

        #[test]
        fn no_text_gives_an_unusable_duration(text in "([0-9]{0,21}[.]?[0-9]{0,21}(ns|ms|s|m|h|d|y|µ| |-)?){1,3}|\\PC*") {
            prop_assert!(parse(&text).map_or_else(|why| !why.is_empty(), |duration| duration <= LONGEST));
        }
    }
}
