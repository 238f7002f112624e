//! One rule's record while a command reads and changes it, and the bytes that store the change.

use std::slice;

use super::head::{Encoded, Head, Use};
use super::{HOLE, Place, SIZE, Size, TAG};
use crate::Result;
use crate::algorithm::list::List;
use crate::algorithm::{Change, slots};
use crate::encoding::{Reader, Writer};
use crate::host::{Bytes, Patch, Patches};
use crate::policy::{Kind, Shape};

/// Spare bytes in a new head, so that its counts can grow a little where they lie.
const HEAD_SPARE: usize = 2;

/// With a body of this size, a head gets room for every field, so that a ban, a booking or a
/// settlement never has to move the body.
const LARGE_BODY: usize = 1024;
const FULL_HEAD: usize = 72;

pub struct Record<'a> {
    pub id: &'a [u8],
    pub shape: Shape,
    /// Where the record lies in the value. Its size is 0 if there is none.
    offset: u32,
    size: u32,
    /// Where its head lies, and how many bytes that may take.
    head_offset: u32,
    head_room: u8,
    head_changed: bool,
    pub head: Head,
    /// The stored slots, or the stored list without its padding.
    pub body: &'a [u8],
    pub list: List<'a>,
    body_change: Option<Change>,
}

impl<'a> Record<'a> {
    /// For a rule that has no record.
    #[inline(always)]
    pub fn new(id: &'a [u8], shape: Shape) -> Self {
        Self {
            id,
            shape,
            offset: 0,
            size: 0,
            head_offset: 0,
            head_room: 0,
            head_changed: false,
            head: Head::default(),
            body: &[],
            list: List::ABSENT,
            body_change: None,
        }
    }

    /// For a record that is no hole.
    pub fn of(place: Place<'a>) -> Result<Self> {
        let mut record = Self::new(
            place.id,
            Shape::read(place.id).ok_or_else(|| TAG.damaged())?,
        );
        record.read(place)?;
        Ok(record)
    }

    /// Fills a record that is new.
    #[inline(always)]
    pub fn read(&mut self, place: Place<'a>) -> Result<()> {
        self.try_read(place).ok_or_else(|| TAG.damaged())
    }

    #[inline(always)]
    fn try_read(&mut self, place: Place<'a>) -> Option<()> {
        let mut reader = Reader(place.rest);
        self.head_room = reader.field::<1>()? as u8;
        self.head
            .decode(reader.bytes(self.head_room.into())?, self.shape)?;
        self.offset = place.offset as u32;
        self.size = place.bytes.len() as u32;
        self.head_offset = self.offset + self.size + 1 - place.rest.len() as u32;
        match self.head.used {
            Use::Log { .. } => {
                self.list = List::at_start_of(reader.0)?;
                self.body = self.list.bytes();
                self.head.used = match self.list.len() {
                    0 => Use::None,
                    _ => Use::Log {
                        time: self.list.newest(),
                    },
                };
            }
            Use::Slots { .. } => self.body = slots::table(reader.0),
            _ => {}
        }
        Some(())
    }

    /// Forgets all but the override. It doesn't mark the record as changed, so it is stored only
    /// together with a later change.
    pub fn start_afresh(&mut self) {
        self.head = Head {
            limit: self.head.limit,
            override_limit: self.head.override_limit,
            override_end: self.head.override_end,
            ..Head::default()
        };
        (self.body, self.list) = (&[], List::ABSENT);
    }

    pub fn reset(&mut self) {
        // A reset reads no clock. It keeps the time of the last write, from which the key's expiry
        // is worked out for an override that stays.
        let written = self.head.last_write();
        self.start_afresh();
        self.change_head().written = written;
    }

    /// The head, for a change that must be stored. A log's time may be set without this.
    #[inline]
    pub fn change_head(&mut self) -> &mut Head {
        self.head_changed = true;
        &mut self.head
    }

    #[inline]
    pub fn change_body(&mut self, change: Change) {
        self.body_change = Some(change);
    }

    #[inline]
    pub fn has_changed(&self) -> bool {
        self.head_changed || self.body_change.is_some()
    }

    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.head.end(self.shape.window)
    }

    pub(super) fn offset(&self) -> usize {
        self.offset as usize
    }

    /// 0 if the rule has no record.
    #[inline]
    pub(super) fn stored_size(&self) -> usize {
        self.size as usize
    }

    /// Adds the patches that store the change where the record lies. Returns false, and adds none,
    /// if the record must get another size.
    #[inline(always)]
    pub(super) fn patch_in_place(&self, patches: &mut Patches) -> bool {
        let mut head = Encoded::new();
        if self.head_changed {
            self.head.encode(&mut head);
        }
        let head_offset = self.head_offset as usize;
        let fits = head.written().len() <= self.head_room.into();
        let Some(in_body) = self.body_patches().filter(|_| fits) else {
            return self.rebuild_in_place(patches);
        };
        if self.head_changed {
            patches.push(Patch {
                offset: head_offset,
                bytes: head.to_bytes(),
            });
        }
        for patch in in_body {
            patches.push(Patch {
                offset: head_offset + usize::from(self.head_room) + patch.offset,
                bytes: Bytes::from_slice(&patch.bytes),
            });
        }
        true
    }

    #[inline(never)]
    fn rebuild_in_place(&self, patches: &mut Patches) -> bool {
        let stays = self.size_after() == self.stored_size();
        if stays {
            patches.push(self.patch_at(self.offset(), self.stored_size()));
        }
        stays
    }

    /// `None` if the body is to be written anew.
    #[inline(always)]
    fn body_patches(&self) -> Option<&[Patch]> {
        match &self.body_change {
            None => Some(&[]),
            Some(Change::Patch(patch)) => Some(slice::from_ref(patch)),
            Some(Change::Patches(patches)) => Some(patches),
            Some(Change::Rewrite(_) | Change::Replace(_)) => None,
        }
    }

    /// The records that the rule lacks, 0 or 1, and the bytes that its change adds.
    pub fn growth(&self) -> Size {
        let bytes = match self.has_changed() {
            true => self.size_after().saturating_sub(self.stored_size()),
            false => 0,
        };
        Size {
            records: (self.stored_size() == 0).into(),
            bytes: bytes as isize,
        }
    }

    fn has_body(&self) -> bool {
        !matches!(self.head.used, Use::None)
    }

    /// All of the record after its size and before its body.
    fn front(&self) -> (Writer<9>, Encoded, usize) {
        let (mut id_length, mut head) = (Writer::new(), Encoded::new());
        id_length.number(self.id.len() as u64);
        self.head.encode(&mut head);
        let room = match head.written().len() {
            len if len <= self.head_room.into() && self.body_patches().is_some() => {
                self.head_room.into()
            }
            len if self.body_size() >= LARGE_BODY => len.max(FULL_HEAD),
            len if (len..FULL_HEAD).contains(&self.head_room.into()) => self.head_room.into(),
            len if self.shape.kind == Kind::Log => len,
            len => len + HEAD_SPARE,
        };
        (id_length, head, room)
    }

    /// The size of the changed record. It keeps its old size unless it would outgrow that, or
    /// leave most of it empty.
    pub(super) fn size_after(&self) -> usize {
        let (id_length, _, head_room) = self.front();
        let least =
            SIZE + id_length.written().len() + self.id.len() + 1 + head_room + self.body_size();
        match self.stored_size() {
            old if (least..=2 * least + 16 * HOLE).contains(&old) => old,
            _ => least,
        }
    }

    fn body_size(&self) -> usize {
        match &self.body_change {
            _ if !self.has_body() => 0,
            Some(Change::Rewrite(rewrite)) => rewrite.size(),
            Some(Change::Replace(bytes)) => bytes.len(),
            Some(Change::Patch(_) | Change::Patches(_)) | None => self.body.len(),
        }
    }

    /// The changed record, padded with zeros to `size`.
    pub(super) fn append_to(&self, out: &mut Vec<u8>, size: usize) {
        let end = out.len() + size;
        let (id_length, head, head_room) = self.front();
        out.extend_from_slice(&size.to_le_bytes()[..SIZE]);
        out.extend_from_slice(id_length.written());
        out.extend_from_slice(self.id);
        out.push(head_room as u8);
        let body = out.len() + head_room;
        out.extend_from_slice(head.written());
        out.resize(body, 0);
        match &self.body_change {
            _ if !self.has_body() => {}
            Some(Change::Replace(bytes)) => out.extend_from_slice(bytes),
            Some(Change::Rewrite(rewrite)) => rewrite.append_to(out, &self.list),
            _ => {
                out.extend_from_slice(self.body);
                for patch in self.body_patches().unwrap_or_default() {
                    out[body..][patch.offset..patch.end()].copy_from_slice(&patch.bytes);
                }
            }
        }
        out.resize(end, 0);
    }

    pub(super) fn patch_at(&self, offset: usize, size: usize) -> Patch {
        let mut bytes = Vec::with_capacity(size + 16);
        self.append_to(&mut bytes, size);
        let bytes = bytes.into();
        Patch { offset, bytes }
    }
}
