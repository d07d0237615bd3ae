//! Accounting for bytes that are in memory.

use bytes::Bytes;

/// Ties a permit to some bytes, so that it is released when the last copy of them is dropped.
pub fn with_permit(bytes: impl Into<Bytes>, permit: impl Send + 'static) -> Bytes {
    struct WithPermit<P>(Bytes, P);

    impl<P> AsRef<[u8]> for WithPermit<P> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    Bytes::from_owner(WithPermit(bytes.into(), permit))
}
