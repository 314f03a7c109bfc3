//! JSON without its spacing, the order of its members, or the choice of its escapes.
//!
//! One pass of recursive descent sorts each object as it closes. Text that needs no change is copied in long runs, and
//! not token by token. Two texts have one form only if they have the same content. So a number stays as it is written,
//! and members with one name all stay, in their order. A `serde_json::Value` would round the first and lose the second.

use std::ops::Range;

/// Where `serde_json` gives up too.
const MAX_DEPTH: usize = 128;

/// A longer object is replaced with its digest, so that the objects around it do not each copy it again.
const MAX_OBJECT_BYTES: usize = 64 << 10;

/// `None` if `text` is malformed or nests too deep.
pub(super) fn canonical(text: &[u8]) -> Option<Vec<u8>> {
    let (out, members) = (Vec::with_capacity(text.len()), Vec::with_capacity(16));
    let mut reader = Reader { text, copied: 0, out, members, unsorted: Vec::with_capacity(256) };
    let end = reader.value(0, 0)?;
    let (end, None) = reader.token(end) else { return None };
    reader.copy_to(end);
    Some(reader.out)
}

/// Each rule takes the place in `text` where it begins, and gives the place after its end.
struct Reader<'a> {
    text: &'a [u8],
    /// The text before this place is in `out`. What has been read after it follows there as it is.
    copied: usize,
    out: Vec<u8>,
    /// Those of the objects that are open.
    members: Vec<Member>,
    /// The object that is being sorted.
    unsorted: Vec<u8>,
}

/// Places in the output.
struct Member {
    name: Range<usize>,
    end: usize,
    /// The byte after the name's quote, which nearly always settles the order without a call.
    initial: u8,
}

impl Reader<'_> {
    fn copy_to(&mut self, at: usize) {
        self.out.extend_from_slice(&self.text[self.copied..at]);
        self.copied = at;
    }

    fn leave_out(&mut self, range: Range<usize>) {
        self.copy_to(range.start);
        self.copied = range.end;
    }

    fn place_in_output(&self, at: usize) -> usize {
        self.out.len() + (at - self.copied)
    }

    /// The place and the first byte of the next token.
    #[inline]
    fn token(&mut self, at: usize) -> (usize, Option<u8>) {
        let at = if self.text.get(at).is_some_and(|&byte| byte <= b' ') { self.spaces(at) } else { at };
        (at, self.text.get(at).copied())
    }

    #[inline(never)]
    fn spaces(&mut self, at: usize) -> usize {
        let end = at + self.text[at..].iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n')).count();
        self.leave_out(at..end);
        end
    }

    #[expect(clippy::inline_always, reason = "so that only an object or an array costs a call")]
    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Option<usize> {
        match self.token(at) {
            (at, Some(b'"')) => self.string(at),
            (_, Some(b'{' | b'[')) if depth == MAX_DEPTH => None,
            (at, Some(b'{')) => self.object(at, depth + 1),
            (at, Some(b'[')) => self.array(at, depth + 1),
            (at, _) => self.word(at),
        }
    }

    /// A misspelt number or literal needs no check, because it matches only itself.
    #[inline]
    fn word(&self, at: usize) -> Option<usize> {
        let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        let length = self.text[at..].iter().take_while(is_letter).count();
        (length > 0).then_some(at + length)
    }

    #[inline]
    fn string(&mut self, at: usize) -> Option<usize> {
        let stop = quote_or_escape(self.text, at + 1)?;
        if self.text[stop] == b'"' { Some(stop + 1) } else { self.string_with_escapes(at, stop) }
    }

    #[inline(never)]
    fn string_with_escapes(&mut self, at: usize, mut stop: usize) -> Option<usize> {
        while self.text[stop] != b'"' {
            stop = quote_or_escape(self.text, stop + 2)?;
        }
        self.leave_out(at..stop + 1);
        serde_json::to_writer(&mut self.out, &serde_json::from_slice::<String>(&self.text[at..=stop]).ok()?).ok()?;
        Some(stop + 1)
    }

    #[inline]
    fn list(
        &mut self,
        open: usize,
        close: u8,
        mut item: impl FnMut(&mut Self, usize) -> Option<usize>,
    ) -> Option<usize> {
        let (mut at, mut next) = self.token(open + 1);
        while next != Some(close) {
            let end = item(self, at)?;
            (at, next) = self.token(end);
            match next? {
                b',' => at += 1,
                byte if byte != close => return None,
                _ => {}
            }
        }
        Some(at + 1)
    }

    #[inline(never)]
    fn array(&mut self, open: usize, depth: usize) -> Option<usize> {
        self.list(open, b']', |reader, at| reader.value(at, depth))
    }

    #[inline(never)]
    fn object(&mut self, open: usize, depth: usize) -> Option<usize> {
        let (start, first) = (self.place_in_output(open), self.members.len());
        let end = self.list(open, b'}', |reader, at| {
            let (quote, Some(b'"')) = reader.token(at) else { return None };
            let (name_start, at) = (reader.place_in_output(quote), reader.string(quote)?);
            let name = name_start..reader.place_in_output(at);
            // A name with escapes has been written out.
            let initial = *reader.out.get(name_start + 1).unwrap_or(&reader.text[quote + 1]);
            let (colon, Some(b':')) = reader.token(at) else { return None };
            let end = reader.value(colon + 1, depth)?;
            reader.members.push(Member { name, end: reader.place_in_output(end), initial });
            Some(end)
        })?;
        self.copy_to(end);
        self.sort(start, first);
        self.members.truncate(first);

        if self.out.len() - start > MAX_OBJECT_BYTES {
            let digest = blake3::hash(&self.out[start..]);
            self.out.truncate(start);
            // No token starts with this.
            self.out.push(b'#');
            self.out.extend_from_slice(digest.as_bytes());
        }
        Some(end)
    }

    /// Sorts the object that ends the output. It begins at `start`, and its members at `first`.
    fn sort(&mut self, start: usize, first: usize) {
        let (out, members) = (&mut self.out[..], &mut self.members[first..]);
        let name = |member: &Member| &out[member.name.clone()];
        // Stable, which keeps members with one name in their order.
        members.sort_by(|a, b| a.initial.cmp(&b.initial).then_with(|| name(a).cmp(name(b))));
        if members.is_sorted_by_key(|member| member.end) {
            return;
        }
        self.unsorted.clear();
        self.unsorted.extend_from_slice(&out[start..]);
        let mut at = start;
        for member in members {
            let text = &self.unsorted[member.name.start - start..member.end - start];
            out[at] = if at == start { b'{' } else { b',' };
            out[at + 1..][..text.len()].copy_from_slice(text);
            at += 1 + text.len();
        }
    }
}

/// The place of the next `"` or `\`. Most strings end before `memchr` would have begun, so this tests a word at a time.
#[inline]
fn quote_or_escape(text: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(word) = text.get(at..)?.first_chunk() {
        // The lowest bit that is set is in the first byte that matches.
        let matches = |byte: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        match matches(b'"') | matches(b'\\') {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    Some(at + text[at..].iter().position(|byte| matches!(byte, b'"' | b'\\'))?)
}
