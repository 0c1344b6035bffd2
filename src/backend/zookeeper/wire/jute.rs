//! Jute, ZooKeeper's encoding: big-endian numbers, and strings and lists behind their length.

use std::borrow::Cow;

use bytes::{Buf, BufMut};

pub(crate) struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    /// Appends what `write` writes, behind its length.
    pub(super) fn frame(out: &mut Vec<u8>, write: impl FnOnce(&mut Writer<'_>)) {
        let start = out.len();
        write(Writer(out).int(0));
        let length = (out.len() - start - 4) as i32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    pub(super) fn flag(&mut self, value: bool) -> &mut Self {
        self.0.put_u8(value.into());
        self
    }

    pub(super) fn int(&mut self, value: i32) -> &mut Self {
        self.0.put_i32(value);
        self
    }

    pub(super) fn long(&mut self, value: i64) -> &mut Self {
        self.0.put_i64(value);
        self
    }

    pub(super) fn bytes(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        self.int(value.as_ref().len() as i32).0.put_slice(value.as_ref());
        self
    }
}

/// Each method gives `None` if the input ends too soon.
pub(crate) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn flag(&mut self) -> Option<bool> {
        self.0.try_get_u8().ok().map(|byte| byte != 0)
    }

    pub(super) fn int(&mut self) -> Option<i32> {
        self.0.try_get_i32().ok()
    }

    pub(super) fn long(&mut self) -> Option<i64> {
        self.0.try_get_i64().ok()
    }

    pub(super) fn skip(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// A negative length stands for null, which reads as empty.
    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.int()?;
        self.skip(length.try_into().unwrap_or(0))
    }

    pub(super) fn text(&mut self) -> Option<Cow<'a, str>> {
        let bytes = self.bytes()?;
        Some(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
    }
}
