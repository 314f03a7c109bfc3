//! JSON without its spacing, the order of its members, or the choice of its escapes.
//!
//! One pass of recursive descent copies the tokens, and sorts each object as it closes. Two texts have one form only if
//! they have the same content. So a number stays as it is written, and members with one name all stay, in their order.
//! A `serde_json::Value` would round the first and lose the second.

use std::ops::Range;

/// Where `serde_json` gives up too.
const MAX_DEPTH: usize = 128;

/// A longer object is replaced with its digest, so that the objects around it do not each copy it again.
const MAX_OBJECT_BYTES: usize = 64 << 10;

/// `None` if `text` is malformed or nests too deep.
pub(super) fn canonical(text: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Reader { rest: text, out: Vec::with_capacity(text.len() + 1), members: Vec::new() };
    reader.value(0)?;
    reader.peek().is_none().then_some(reader.out)
}

struct Reader<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    /// Those of the objects that are open.
    members: Vec<Member>,
}

/// Places in the output.
struct Member {
    name: Range<usize>,
    end: usize,
}

impl Reader<'_> {
    /// The first byte of the next token.
    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    fn skip(&mut self, token: u8) -> Option<()> {
        (self.peek()? == token).then(|| self.rest = &self.rest[1..])
    }

    fn copy(&mut self, length: usize) {
        let (token, rest) = self.rest.split_at(length);
        self.out.extend_from_slice(token);
        self.rest = rest;
    }

    /// Writes a comma after every value, so that a member looks the same wherever it is sorted to.
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'{' | b'[' if depth == MAX_DEPTH => return None,
            b'{' => self.object(depth + 1)?,
            b'[' => self.list(b'[', b']', |reader| reader.value(depth + 1))?,
            b'"' => self.string()?,
            _ => self.word()?,
        }
        self.out.push(b',');
        Some(())
    }

    /// A misspelt number or literal needs no check, because it matches only itself.
    fn word(&mut self) -> Option<()> {
        let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        let length = self.rest.iter().take_while(is_letter).count();
        (length > 0).then(|| self.copy(length))
    }

    fn string(&mut self) -> Option<()> {
        let (mut length, mut has_escapes) = (1, false);
        loop {
            length += memchr::memchr2(b'"', b'\\', self.rest.get(length..)?)? + 1;
            if self.rest[length - 1] == b'"' {
                break;
            }
            (length, has_escapes) = (length + 1, true);
        }
        if has_escapes {
            let (token, rest) = self.rest.split_at(length);
            serde_json::to_writer(&mut self.out, &serde_json::from_slice::<String>(token).ok()?).ok()?;
            self.rest = rest;
        } else {
            self.copy(length);
        }
        Some(())
    }

    fn list(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.skip(open)?;
        self.out.push(open);
        if self.peek()? != close {
            item(self)?;
            while self.skip(b',').is_some() {
                item(self)?;
            }
        }
        self.out.push(close);
        self.skip(close)
    }

    fn object(&mut self, depth: usize) -> Option<()> {
        let (start, first) = (self.out.len(), self.members.len());
        self.list(b'{', b'}', |reader| {
            let name_start = reader.out.len();
            reader.peek().filter(|&byte| byte == b'"')?;
            reader.string()?;
            let name = name_start..reader.out.len();
            reader.skip(b':')?;
            reader.value(depth)?;
            reader.members.push(Member { name, end: reader.out.len() });
            Some(())
        })?;

        let (out, members) = (&mut self.out, &mut self.members[first..]);
        if !members.is_sorted_by_key(|member| &out[member.name.clone()]) {
            // Stable, which keeps members with one name in their order.
            members.sort_by_key(|member| &out[member.name.clone()]);
            let end = out.len();
            for member in members {
                out.extend_from_within(member.name.start..member.end);
            }
            out.copy_within(end.., start + 1);
            out.truncate(end);
        }
        self.members.truncate(first);

        if out.len() - start > MAX_OBJECT_BYTES {
            let digest = blake3::hash(&out[start..]);
            out.truncate(start);
            // No token starts with this.
            out.push(b'#');
            out.extend_from_slice(digest.as_bytes());
        }
        Some(())
    }
}
