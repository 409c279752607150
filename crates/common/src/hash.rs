//! The hash that goes into stored names and labels. Its output must never change.

use sha2::{Digest, Sha256};

/// 130 bits of the SHA-256 of the parts joined by NUL, as 26 lower-case base32 characters.
///
/// The result is valid in any name or label. No part may contain NUL, which no Kubernetes name can.
pub fn name_hash(parts: &[&str]) -> String {
    let mut text = data_encoding::BASE32_NOPAD.encode(&Sha256::digest(parts.join("\0")));
    text.truncate(26);
    text.make_ascii_lowercase();
    text
}

/// The SHA-256 of `bytes` in lower-case hexadecimal.
pub fn sha256_hex(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_hashes_keep_their_values() {
        assert_eq!(name_hash(&["team-a", "dev"]), "i7qlmrowrhyey5ebnfsvj7moc6");
        assert_eq!(sha256_hex(b"abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }
}
