//! Shares values by a text, for as long as something else holds them.
//!
//! Threads that ask for one text wait for the first of them to make its value. Values for different
//! texts are made at the same time. A failure is not remembered.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub(crate) struct WeakCache<T>(Mutex<HashMap<String, Arc<Mutex<Weak<T>>>>>);

impl<T> WeakCache<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get_or_make<E>(
        &self,
        text: &str,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let slot = {
            let mut slots = lock(&self.0);
            // A slot that only the map holds is not locked, so this waits for no other thread.
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || lock(slot).strong_count() > 0);
            slots.entry(text.to_owned()).or_default().clone()
        };
        let mut held = lock(&slot);
        let value = held.upgrade().map_or_else(|| make().map(Arc::new), Ok)?;
        *held = Arc::downgrade(&value);
        Ok(value)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    fn get(cache: &WeakCache<u32>, text: &str, make: impl FnOnce() -> u32) -> Arc<u32> {
        cache.get_or_make(text, || Ok::<_, ()>(make())).unwrap()
    }

    #[test]
    fn a_value_lives_only_as_long_as_its_users() {
        let cache = WeakCache::new();
        assert_eq!(cache.get_or_make("a", || Err("failed")), Err("failed"));
        let first = get(&cache, "a", || 1);
        assert_eq!(*get(&cache, "a", || 2), 1);
        drop(first);
        assert_eq!(*get(&cache, "b", || 3), 3);
        assert_eq!(Vec::from_iter(lock(&cache.0).keys()), ["b"]);
        assert_eq!(*get(&cache, "a", || 4), 4);
    }

    #[test]
    fn equal_texts_are_made_once_and_different_ones_at_the_same_time() {
        let (cache, both, made) = (WeakCache::new(), Barrier::new(2), Mutex::new(Vec::new()));
        let values = thread::scope(|scope| {
            let ask = |text| {
                get(&cache, text, || {
                    lock(&made).push(text);
                    both.wait();
                    0
                })
            };
            let threads = ["a", "a", "a", "b", "b", "b"].map(|text| scope.spawn(move || ask(text)));
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(lock(&made).len(), 2);
        assert!(values.iter().all(|value| Arc::strong_count(value) == 3));
    }
}
