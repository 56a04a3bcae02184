//! Seeded mutations of sample inputs. `PITON_FUZZ_SEEDS=A..B` picks other seeds than a quick few.

use fastrand::Rng;

const QUICK_SEEDS: std::ops::Range<u64> = 0..1500;

/// What parsers find awkward, whatever their language.
const PIECES: &str = "\" ' ` \\ { } [ ] ( ) ${ %{ {{ }} $${ <<E\n /* # , . .. : @ / = - * ? | \0 \x1b \
                      \n \r é \u{feff} 0 -1 1e999 0x 4294967296 99999999999999999999 null";

/// Calls `check` with one mutated sample for each seed. If it panics, the input is printed.
pub fn run(samples: &[&str], mut check: impl FnMut(&str)) {
    let seeds = std::env::var("PITON_FUZZ_SEEDS").map_or(QUICK_SEEDS, |text| {
        let number = |text: &str| text.parse().expect("PITON_FUZZ_SEEDS is A..B");
        let (from, to) = text.split_once("..").expect("PITON_FUZZ_SEEDS is A..B");
        number(from)..number(to)
    });
    for seed in seeds {
        let input = Input { seed, text: mutate(samples, &mut Rng::with_seed(seed)) };
        check(&input.text);
    }
}

struct Input {
    seed: u64,
    text: String,
}

impl Drop for Input {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} gave {:?}", self.seed, self.text);
        }
    }
}

fn mutate(samples: &[&str], rng: &mut Rng) -> String {
    let pieces: Vec<_> = PIECES.split(' ').collect();
    let span = |text: &str, most: usize, rng: &mut Rng| {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        start..text.floor_char_boundary(start + rng.usize(..=most))
    };
    let mut text = samples[rng.usize(..samples.len())].to_owned();
    for _ in 0..rng.u8(1..4) {
        let other = samples[rng.usize(..samples.len())];
        let new = match rng.u8(..8) {
            0 => String::new(),
            1..4 => pieces[rng.usize(..pieces.len())].into(),
            4..7 => other[span(other, 24, rng)].into(),
            _ => other[span(other, 12, rng)].repeat(1 << rng.u8(..11)),
        };
        let place = span(&text, 3, rng);
        text.replace_range(place, &new);
    }
    text
}
