//! From the bytes of a query to those of its answer.

use hickory_proto::{
    op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RData, RecordType},
    serialize::binary::{BinDecodable, BinEncodable, BinEncoder},
};

use super::{
    Boundary, Zone,
    boundary::is_reverse,
    zone::{Found, record, reversed},
};

/// The most that passes nearly every network unfragmented.
const MAX_DATAGRAM: u16 = 1232;
const MAX_ALIASES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transport {
    Udp,
    Tcp,
}

pub(crate) struct Answer {
    message: Message,
    /// What the client takes in one datagram.
    datagram: u16,
    /// The question that has yet to be answered.
    open: Option<Query>,
}

fn edns() -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(MAX_DATAGRAM);
    edns
}

impl Answer {
    /// `None` for what deserves no answer. Answering an answer could start an endless exchange.
    pub(crate) fn begin(query: &[u8]) -> Option<Self> {
        let asked = Header::from_bytes(query).ok()?.metadata;
        let mut message = Message::response(asked.id, asked.op_code);
        message.metadata = Metadata::response_from_request(&asked);
        message.metadata.recursion_available = true;
        let mut answer = Self { message, datagram: 512, open: None };
        answer.message.metadata.response_code = match Message::from_vec(query) {
            _ if asked.message_type != MessageType::Query => return None,
            _ if asked.op_code != OpCode::Query => ResponseCode::NotImp,
            Ok(query) => answer.take(query),
            Err(_) => ResponseCode::FormErr,
        };
        Some(answer)
    }

    fn take(&mut self, query: Message) -> ResponseCode {
        self.datagram = query.max_payload().min(MAX_DATAGRAM);
        self.message.edns = query.edns.as_ref().map(|_| edns());
        let [question] = &query.queries[..] else { return ResponseCode::FormErr };
        self.message.queries.push(question.clone());
        if query.version() > 0 {
            return ResponseCode::BADVERS;
        }
        if question.query_class != DNSClass::IN || matches!(question.query_type, RecordType::AXFR | RecordType::IXFR) {
            return ResponseCode::Refused;
        }
        self.open = Some(question.clone());
        ResponseCode::NoError
    }

    pub(crate) fn code_name(&self) -> &'static str {
        match self.message.metadata.response_code {
            ResponseCode::NoError => "NOERROR",
            ResponseCode::NXDomain => "NXDOMAIN",
            ResponseCode::Refused => "REFUSED",
            ResponseCode::ServFail => "SERVFAIL",
            _ => "other",
        }
    }

    /// Ends a question that is still open.
    pub(crate) fn close(&mut self, code: ResponseCode) {
        if self.open.take().is_some() {
            self.message.metadata.response_code = code;
        }
    }

    /// Answers from the tenant's records. The question stays open only if it is to be forwarded.
    pub(crate) fn resolve(&mut self, zone: &Zone<'_>, boundary: &Boundary) {
        for hop in 0..=MAX_ALIASES {
            let Some(Query { name, query_type: kind, .. }) = self.open.clone() else { return };
            let (found, apex) = if zone.domain.zone_of(&name) {
                (zone.look_up(&name, kind), zone.domain.clone())
            } else {
                match reversed(&name).and_then(|address| zone.look_up_address(address, kind)) {
                    None if boundary.may_forward(&name, kind) => return,
                    found => (found, if is_reverse(&name) { name.trim_to(2) } else { name.base_name() }),
                }
            };
            self.message.metadata.authoritative |= hop == 0;
            if found.as_ref().is_none_or(|found| found.data.is_empty()) {
                self.message.authorities.push(record(&apex, zone.soa()));
            }
            match found {
                Some(found) => self.add(&name, kind, found),
                None => self.close(ResponseCode::NXDomain),
            }
        }
        self.close(ResponseCode::ServFail);
    }

    fn add(&mut self, name: &Name, kind: RecordType, Found { mut data, additionals }: Found) {
        self.open = match &data[..] {
            [RData::CNAME(alias)] if ![RecordType::CNAME, RecordType::ANY].contains(&kind) => {
                Some(Query::query(alias.0.clone(), kind))
            }
            _ => None,
        };
        // Many clients use only the first address, and a query's ID is random.
        let turn = usize::from(self.message.metadata.id).checked_rem(data.len()).unwrap_or_default();
        data.rotate_left(turn);
        self.message.answers.extend(data.into_iter().map(|data| record(name, data)));
        self.message.additionals = additionals;
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// The open question for an upstream server. Nothing else of the client's query goes with it.
    pub(crate) fn for_upstream(&self, id: u16) -> Option<Vec<u8>> {
        let mut query = Message::new(id, MessageType::Query, OpCode::Query);
        query.metadata.recursion_desired = true;
        query.add_query(self.open.clone()?).set_edns(edns());
        query.to_vec().ok()
    }

    /// Whether `reply` is about the open question.
    pub(crate) fn is_answered_by(&self, id: u16, reply: &Message) -> bool {
        reply.metadata.id == id
            && reply.metadata.message_type == MessageType::Response
            && reply.queries == self.open.as_slice()
    }

    /// Whether bytes that do not decode say that the whole reply is to be had over TCP.
    pub(crate) fn is_cut_short(id: u16, reply: &[u8]) -> bool {
        Header::from_bytes(reply).is_ok_and(|header| header.metadata.id == id && header.metadata.truncation)
    }

    /// Takes in what an upstream server said, or that none did.
    pub(crate) fn finish(&mut self, reply: Option<Message>, boundary: &Boundary) {
        let Some(question) = &self.open else { return };
        let Some(mut reply) = reply else { return self.close(ResponseCode::ServFail) };
        let is_hidden = !reply.answers.iter().all(|record| boundary.may_return(record));
        // A reverse name that is hidden must look like any that has no record.
        if is_hidden || (is_reverse(&question.name) && reply.answers.is_empty()) {
            return self.close(ResponseCode::NXDomain);
        }
        reply.authorities.retain(|record| record.record_type() == RecordType::SOA && boundary.may_return(record));
        self.message.answers.append(&mut reply.answers);
        self.message.authorities = reply.authorities;
        self.close(match reply.metadata.response_code {
            code @ (ResponseCode::NoError | ResponseCode::NXDomain) => code,
            _ => ResponseCode::ServFail,
        });
    }

    /// What does not fit is left out: first the additional records, and then, with the truncation flag, answers.
    pub(crate) fn encode(mut self, transport: Transport) -> Option<Vec<u8>> {
        let limit = if transport == Transport::Udp { self.datagram } else { u16::MAX };
        let encode = |message: &Message| {
            let mut bytes = Vec::with_capacity(512);
            let mut encoder = BinEncoder::new(&mut bytes);
            encoder.set_max_size(limit);
            message.emit(&mut encoder).ok()?;
            let length = encoder.offset();
            bytes.truncate(length);
            Some(bytes)
        };
        let whole = encode(&self.message)?;
        if self.message.additionals.is_empty() || !Header::from_bytes(&whole).ok()?.metadata.truncation {
            return Some(whole);
        }
        self.message.additionals.clear();
        encode(&self.message)
    }
}
