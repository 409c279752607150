//! Who a client certificate says its holder is. The subject is read before anyone has vouched for it.

use rustls::pki_types::CertificateDer;

const OID: u8 = 0x06;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
const ORGANISATION: &[u8] = &[0x55, 0x04, 0x0a];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Caller {
    pub user: String,
    pub groups: Vec<String>,
}

impl Caller {
    pub(crate) fn of_certificate(certificate: &CertificateDer<'_>) -> Option<Self> {
        Self::of_subject(webpki::EndEntityCert::try_from(certificate).ok()?.subject())
    }

    /// As Kubernetes reads a subject: the common name is the user, and the organisations are its groups.
    fn of_subject(subject: &[u8]) -> Option<Self> {
        let mut caller = Self::default();
        for name in elements(subject)? {
            let (SET, attributes) = name else { return None };
            for attribute in elements(attributes)? {
                let (SEQUENCE, pair) = attribute else { return None };
                let [(OID, kind), (_, value)] = elements(pair)?[..] else { return None };
                match (kind, std::str::from_utf8(value)) {
                    (COMMON_NAME, Ok(name)) => caller.user = name.into(),
                    (ORGANISATION, Ok(group)) => caller.groups.push(group.into()),
                    _ => {}
                }
            }
        }
        caller.groups.push("system:authenticated".into());
        Some(caller).filter(|caller| !caller.user.is_empty())
    }
}

/// The tag and content of each DER element in a row. Not yasna, which a forged length can send into an endless loop.
fn elements(mut der: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let mut found = Vec::new();
    while let [tag, rest @ ..] = der {
        let (length, rest) = match rest {
            [length @ ..=0x7f, rest @ ..] | [0x81, length, rest @ ..] => (u16::from(*length), rest),
            [0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length.into())?;
        found.push((*tag, content));
        der = rest;
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_names_the_user_and_its_groups() {
        let caller = |names: &[(rcgen::DnType, &str)]| {
            let mut params = rcgen::CertificateParams::default();
            params.distinguished_name = rcgen::DistinguishedName::new();
            names.iter().for_each(|(kind, value)| params.distinguished_name.push(kind.clone(), *value));
            Caller::of_certificate(params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der())
        };
        let (group, unit) = ((rcgen::DnType::OrganizationName, "ops"), (rcgen::DnType::OrganizationalUnitName, "x"));
        let expected = Caller { user: "zoë".into(), groups: vec!["ops".into(), "system:authenticated".into()] };
        assert_eq!(caller(&[group.clone(), unit, (rcgen::DnType::CommonName, "zoë")]), Some(expected));
        assert_eq!(caller(&[group]), None);
        for long in ["n".repeat(200), "n".repeat(300)] {
            assert_eq!(caller(&[(rcgen::DnType::CommonName, &long)]).unwrap().user, long);
        }
    }

    #[test]
    fn a_forged_length_names_nobody() {
        let named = |value: &[u8]| {
            let wrap = |tag: u8, content: &[u8]| [&[tag, content.len() as u8], content].concat();
            Caller::of_subject(&wrap(SET, &wrap(SEQUENCE, &[&wrap(OID, COMMON_NAME), value].concat())))
        };
        assert_eq!(named(&[0x0c, 1, b'a']).unwrap().user, "a");
        let wraps_around = [0x0c, 0x88, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xf6];
        let endless = [&[SEQUENCE, 0x80], &wraps_around[..]].concat();
        for value in [&wraps_around[..], &endless, &[0x0c, 2, b'a'], &[0x0c, 0x82, 1], &[0x0c]] {
            assert_eq!(named(value), None, "{value:x?}");
        }
    }
}
