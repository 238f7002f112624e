//! One rule's record while a command reads and changes it, and the bytes that store the change.

use std::slice;

use super::head::{Encoded, Head, Use};
use super::{HOLE, Record, SIZE, TAG};
use crate::Result;
use crate::algorithm::list::{Change, List, Rewrite};
use crate::algorithm::slots;
use crate::encoding::{Reader, Writer};
use crate::host::{Bytes, Patch, Patches};
use crate::policy::{Kind, Shape};

/// Spare bytes in a new head, so that its counts can grow a little where they lie.
const HEAD_SPARE: usize = 2;

pub struct Entry<'a> {
    id: &'a [u8],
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
    edit: Option<Edit>,
}

/// A change to a record's body. A patch's offset counts from the start of the body.
pub enum Edit {
    Patch(Patch),
    Patches(Vec<Patch>),
    Rewrite(Rewrite),
    Replace(Vec<u8>),
}

impl From<Change> for Edit {
    #[inline]
    fn from(change: Change) -> Self {
        match change {
            Change::Patch(patch) => Self::Patch(patch),
            Change::Patches(patches) => Self::Patches(patches),
            Change::Rewrite(rewrite) => Self::Rewrite(rewrite),
        }
    }
}

impl<'a> Entry<'a> {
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
            edit: None,
        }
    }

    /// For a record that is no hole.
    pub fn of(record: Record<'a>) -> Result<Self> {
        let mut entry = Self::new(
            record.id,
            Shape::read(record.id).ok_or_else(|| TAG.damaged())?,
        );
        entry.read(record)?;
        Ok(entry)
    }

    #[inline(always)]
    pub fn read(&mut self, record: Record<'a>) -> Result<()> {
        self.try_read(record).ok_or_else(|| TAG.damaged())
    }

    #[inline(always)]
    fn try_read(&mut self, record: Record<'a>) -> Option<()> {
        let mut reader = Reader(record.rest);
        self.head_room = reader.field::<1>()? as u8;
        self.head = Head::decode(reader.bytes(self.head_room.into())?, self.shape)?;
        self.offset = record.offset as u32;
        self.size = record.bytes.len() as u32;
        self.head_offset = self.offset + self.size + 1 - record.rest.len() as u32;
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

    /// Forgets all but the override. It doesn't mark the entry as changed, so it is stored only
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
    pub fn change_body(&mut self, edit: impl Into<Edit>) {
        self.edit = Some(edit.into());
    }

    #[inline]
    pub fn has_changed(&self) -> bool {
        self.head_changed || self.edit.is_some()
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
        match &self.edit {
            None => Some(&[]),
            Some(Edit::Patch(patch)) => Some(slice::from_ref(patch)),
            Some(Edit::Patches(patches)) => Some(patches),
            Some(Edit::Rewrite(_) | Edit::Replace(_)) => None,
        }
    }

    /// The records that the rule lacks, 0 or 1, and the bytes that its change adds.
    pub fn growth(&self) -> (usize, usize) {
        let bytes = match self.has_changed() {
            true => self.size_after().saturating_sub(self.stored_size()),
            false => 0,
        };
        (usize::from(self.stored_size() == 0), bytes)
    }

    fn has_body(&self) -> bool {
        !matches!(self.head.used, Use::None)
    }

    /// All of the record after its size and before its body.
    fn front(&self) -> (Writer<4>, Encoded, usize) {
        let (mut id_length, mut head) = (Writer::new(), Encoded::new());
        id_length.number(self.id.len() as u64);
        self.head.encode(&mut head);
        let room = match head.written().len() {
            len if len <= self.head_room.into() => self.head_room.into(),
            len if self.shape.kind == Kind::Log => len,
            len => len + HEAD_SPARE,
        };
        (id_length, head, room)
    }

    /// The size of the changed record. It keeps its old size unless it would outgrow that, or
    /// leave most of it empty.
    pub(super) fn size_after(&self) -> usize {
        let (id_length, _, head_room) = self.front();
        let body = match &self.edit {
            _ if !self.has_body() => 0,
            Some(Edit::Rewrite(rewrite)) => rewrite.size(),
            Some(Edit::Replace(bytes)) => bytes.len(),
            Some(Edit::Patch(_) | Edit::Patches(_)) | None => self.body.len(),
        };
        let least = SIZE + id_length.written().len() + self.id.len() + 1 + head_room + body;
        match self.stored_size() {
            old if (least..=2 * least + 16 * HOLE).contains(&old) => old,
            _ => least,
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
        match &self.edit {
            _ if !self.has_body() => {}
            Some(Edit::Replace(bytes)) => out.extend_from_slice(bytes),
            Some(Edit::Rewrite(rewrite)) => rewrite.append_to(out, &self.list),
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
