//! The array and the queue against plain models.

use std::collections::VecDeque;
use std::rc::Rc;

use anabranch_core::*;
use fastrand::Rng;

#[test]
fn a_queue_agrees_with_a_deque() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let capacity = rng.usize(..5);
        let (mut queue, mut model, mut end) = (TensorQueue::new(vec![0; capacity]), VecDeque::new(), None);
        for value in 1..100 {
            let none = end.unwrap_or(QueueError::Empty);
            match rng.u8(..200) {
                0 => {
                    assert_eq!(queue.close().len(), capacity);
                    (model, end) = (VecDeque::new(), Some(QueueError::Closed));
                }
                1..3 => {
                    queue.finish();
                    end.get_or_insert(QueueError::Ended);
                }
                3..12 => {
                    queue.clear();
                    model.clear();
                }
                12..110 => {
                    let refusal = end.or((model.len() == capacity).then_some(QueueError::Full));
                    assert_eq!(queue.try_put().map(|slot| *slot = value).err(), refusal);
                    model.extend(refusal.is_none().then_some(value));
                }
                110..140 => assert_eq!(queue.try_get(), model.front().ok_or(none)),
                _ => assert_eq!(queue.try_pop().copied(), model.pop_front().ok_or(none), "seed {seed}"),
            }
            assert_eq!((queue.len(), queue.capacity()), (model.len(), capacity));
        }
    }
}

#[test]
fn an_array_agrees_with_a_vector() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let size = rng.bool().then(|| rng.usize(..=8));
        let mut array: TensorArray<(Rc<()>, u32), Fixed<8>> =
            size.map_or_else(TensorArray::growable, |size| TensorArray::fixed(size).unwrap());
        let (memory, mut model, mut has_memory) = (Rc::new(()), Vec::new(), [false; 8]);
        let value_of = |element: Option<&(Rc<()>, u32)>| element.map_or(0, |&(_, value)| value);
        for value in 1..60 {
            let (index, has_room) = (rng.usize(..10), rng.u8(..6) > 0);
            if rng.u8(..8) == 0 {
                array.clear().unwrap();
                model.clear();
            } else {
                let allocate =
                    || if has_room { Ok((Rc::clone(&memory), 0)) } else { Err(ArrayError::Closed) };
                let is_taken = index < size.unwrap_or(8) && (has_room || has_memory[index]);
                assert_eq!(array.write(index, allocate).map(|slot| slot.1 = value).is_ok(), is_taken);
                if is_taken {
                    model.resize(model.len().max(index + 1), 0);
                    (model[index], has_memory[index]) = (value, true);
                }
            }
            let indices = [rng.usize(..8), rng.usize(..4)];
            let gathered: Option<Vec<_>> = indices.iter().map(|&index| model.get(index).copied()).collect();
            assert_eq!(array.gather(&indices).ok().map(|parts| parts.map(value_of).collect()), gathered);
            assert_eq!(array.read(index).ok().map(value_of), model.get(index).copied());
            let padded = model.iter().copied().chain(std::iter::repeat(0)).take(size.unwrap_or(model.len()));
            assert!(array.stack().unwrap().map(value_of).eq(padded), "seed {seed}");
            assert_eq!(array.len(), Ok(model.len()));
            assert_eq!(Rc::strong_count(&memory), 1 + has_memory.iter().filter(|&&has| has).count());
        }
        assert_eq!((array.close(), Rc::strong_count(&memory)), (Ok(()), 1));
        assert_eq!([array.close(), array.clear(), array.read(0).map(drop)], [Err(ArrayError::Closed); 3]);
    }
}

#[test]
fn a_fixed_size_past_the_storage_is_refused() {
    let error = TensorArray::<u8, Fixed<4>>::fixed(5).unwrap_err();
    assert_eq!((error.needed, error.available), (5, 4));
}
