//! The user's code that runs where no caller can be told of its panic: destructors and wakers.
//!
//! Such code may panic, block, or call the library. So it runs behind [`catch_panic`], and never
//! while its thread holds one of the library's locks. Every value of the user's that the library
//! keeps is a [`UserOwned`], which ensures both on whichever thread drops the last reference.

use std::ops::Deref;

use cmdgraph_adapter::catch_panic;

use crate::sync::outside_locks;

/// Runs `code` as soon as this thread holds no lock, and logs a panic.
#[inline]
pub(crate) fn contained(what: &'static str, code: impl FnOnce() + Send + 'static) {
    outside_locks(move || {
        if let Err(error) = catch_panic(what, code) {
            tracing::warn!(%error, "a panic was ignored");
        }
    });
}

/// A closure, an error or another value of the user's, whose destructor is [`contained`].
pub(crate) struct UserOwned<T: Send + 'static>(std::mem::ManuallyDrop<T>);

impl<T: Send + 'static> UserOwned<T> {
    pub fn new(value: T) -> Self {
        Self(std::mem::ManuallyDrop::new(value))
    }
}

impl<T: Send + 'static> Deref for UserOwned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Send + 'static> Drop for UserOwned<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let value = unsafe { std::mem::ManuallyDrop::take(&mut self.0) };
        if std::mem::needs_drop::<T>() {
            contained("a destructor", move || drop(value));
        }
    }
}
