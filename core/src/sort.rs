//! Sorting that suits the machine. The standard sort is the faster, but it recurses, can panic, and takes
//! kilobytes of flash for each key.

use core::cmp::Ordering;

/// The order of equal items differs between machines, so no result may depend on it.
pub(crate) fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if cfg!(target_os = "none") {
        heapsort(items, &|a, b| compare(a, b).is_lt());
    } else {
        items.sort_unstable_by(compare);
    }
}

pub(crate) fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

/// Fills `table` with its own indices and sorts them by `key`, ties in ascending order.
pub(crate) fn sort_indices<K: Ord>(table: &mut [u32], key: impl Fn(usize) -> K) {
    table.iter_mut().zip(0..).for_each(|(slot, index)| *slot = index);
    sort_by_key(table, |&index| (key(index as usize), index));
}

/// 32 bits that look random, for shaking an order in a way that can be repeated.
pub(crate) fn scramble(seed: u64) -> u64 {
    let mixed = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}

type IsLess<'a, T> = &'a dyn Fn(&T, &T) -> bool;

fn heapsort<T>(mut items: &mut [T], is_less: IsLess<'_, T>) {
    for parent in (0..items.len() / 2).rev() {
        sift_down(items, parent, is_less);
    }
    while let [greatest, .., last] = items {
        core::mem::swap(greatest, last);
        items = items.split_last_mut().map(|(_, heap)| heap).unwrap_or_default();
        sift_down(items, 0, is_less);
    }
}

fn sift_down<T>(heap: &mut [T], mut parent: usize, is_less: IsLess<'_, T>) -> Option<()> {
    loop {
        let (above, below) = heap.split_at_mut_checked(2 * parent + 1)?;
        let (upper, (left, rest)) = (above.get_mut(parent)?, below.split_first_mut()?);
        let (side, child) = match rest.first_mut() {
            Some(right) if is_less(left, right) => (2, right),
            _ => (1, left),
        };
        is_less(upper, child).then(|| core::mem::swap(upper, child))?;
        parent = 2 * parent + side;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn heapsort_agrees_with_the_standard_sort() {
        let mut rng = fastrand::Rng::with_seed(3);
        for len in (0..70).cycle().take(2000) {
            let mut items: Vec<_> = (0..len).map(|_| rng.u8(..40)).collect();
            let mut expected = items.clone();
            expected.sort_unstable();
            super::heapsort(&mut items, &|a, b| a < b);
            assert_eq!(items, expected);
        }
    }
}
