//! Functions over numbers.

use super::{Args, Function, Outcome};
use crate::lang::value::{boolean, number, to_number};

/// Nomad's limit too.
const MAX_RANGE: u16 = 1024;

pub(super) const ALL: &[Function] = &[
    ("abs(number)", |a| number(a.float(0)?.abs())),
    ("ceil(number)", |a| number(a.float(0)?.ceil())),
    ("floor(number)", |a| number(a.float(0)?.floor())),
    ("signum(number)", |a| a.float(0).and_then(|n| number(if n == 0.0 { n } else { n.signum() }))),
    ("log(number, base)", |a| number(a.float(0)?.log(a.float(1)?))),
    ("pow(number, power)", |a| number(a.float(0)?.powf(a.float(1)?))),
    ("max(number, numbers...)", |a| fold(a, f64::max)),
    ("min(number, numbers...)", |a| fold(a, f64::min)),
    ("parseint(text, base)", |a| {
        let base = u32::try_from(a.integer(1)?).ok().filter(|base| (2..=36).contains(base));
        let parsed = i64::from_str_radix(&a.text(0)?, base.ok_or("the base must be 2 to 36")?);
        Ok(parsed.map_err(|_| "the text is not a number in that base")?.into())
    }),
    ("range(start?, limit, step?)", range),
    ("tonumber(value)", |a| to_number(a.get(0))),
    ("tobool(value)", |a| Ok(boolean(a.get(0))?.into())),
];

fn fold(args: &Args, pick: fn(f64, f64) -> f64) -> Outcome {
    let mut best = args.float(0)?;
    for index in 1..args.0.len() {
        best = pick(best, args.float(index)?);
    }
    number(best)
}

fn range(args: &Args) -> Outcome {
    let (start, limit) =
        if args.0.len() == 1 { (0.0, args.float(0)?) } else { (args.float(0)?, args.float(1)?) };
    let direction = if limit < start { -1.0 } else { 1.0 };
    let step = if args.0.len() == 3 { args.float(2)? } else { direction };
    if step * direction <= 0.0 && start != limit {
        return Err("the step must lead towards the limit".into());
    }
    let all = (0..=MAX_RANGE).map(|index| start + step * f64::from(index));
    let items: Vec<_> = all.take_while(|item| (limit - item) * direction > 0.0).collect();
    if items.len() > MAX_RANGE.into() {
        return Err(format!("a range holds at most {MAX_RANGE} numbers"));
    }
    items.into_iter().map(number).collect()
}
