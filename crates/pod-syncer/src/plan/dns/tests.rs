use hickory_proto::{
    op::{Edns, Message, MessageType, OpCode, Query, ResponseCode},
    rr::{
        DNSClass, Name, RData, Record,
        RecordType::{self, *},
        rdata,
    },
};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::plan::{
    marks::{self, Origin},
    object::to_json,
    pod, slice,
    testing::{copy_of, identity, named, object, parse, seeded},
};

#[derive(Default)]
struct Known(Vec<(Copied, Arc<Object>)>);

impl Known {
    fn add(&mut self, kind: Copied, name: &str, mut body: Value) {
        let copy = copy_of("", &named(name)).meta;
        body["metadata"]["name"] = copy.name.into();
        for (field, marks) in [("labels", copy.labels), ("annotations", copy.annotations)] {
            marks.into_iter().for_each(|(key, value)| body["metadata"][field][key] = value.into());
        }
        let object = match kind {
            Copied::Pod => pod::project(parse(body)),
            Copied::Service => object(body),
            Copied::Slice => slice::project(parse(body)),
        };
        self.0.push((kind, object.into()));
    }

    fn pod(&mut self, name: &str, addresses: &[&str], ready: &str) {
        let addresses: Value = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        let body = json!({
            "metadata": {"labels": {"app": name.split('-').next()}, "annotations": {POD_NAME: format!("{name}.db")}},
            "spec": {"containers": [{"name": "a", "ports": [{"name": "sql", "containerPort": 5433}]}]},
            "status": {"podIPs": addresses, "conditions": [{"type": "Ready", "status": ready}]},
        });
        self.add(Copied::Pod, name, body);
    }

    fn headless(&mut self, name: &str, app: &str, mut spec: Value) {
        (spec["clusterIP"], spec["selector"]) = ("None".into(), json!({"app": app, marks::TENANT: identity().id}));
        self.add(Copied::Service, name, json!({"spec": spec}));
    }
}

impl Catalog for Known {
    fn service(&self, key: &Key) -> Option<Arc<Object>> {
        let name = identity().copy_name(&key.namespace, &key.name);
        self.find(Copied::Service, "", &Link::Copy, &|copy| copy.meta.name == name).pop()
    }

    fn find(&self, kind: Copied, namespace: &str, link: &Link, wanted: &dyn Fn(&Object) -> bool) -> Vec<Arc<Object>> {
        let is_linked = |object: &Object| {
            (matches!(link, Link::Copy | Link::Namespace) || object.links.contains(link))
                && (!link.is_namespaced() || Origin::claimed_by(object).unwrap().namespace == namespace)
        };
        let found = self.0.iter().filter(|(any, object)| *any == kind && is_linked(object) && wanted(object));
        found.map(|(_, object)| object.clone()).collect()
    }

    fn alias(&self, key: &Key) -> Option<String> {
        let list = "shop/inside web.shop.svc.dev.test\nshop/outside example.com\nshop/loop loop.shop.svc.dev.test\n\
            shop/spy kube-dns.kube-system.svc.host.test\nlinks/a example.com\n";
        aliases::listed(list).find(|(listed, _)| listed == key).map(|(_, target)| target.into())
    }

    fn has_aliases(&self, namespace: &str) -> bool {
        namespace == "links"
    }
}

fn known() -> Known {
    let mut known = Known::default();
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
    let spec = json!({"clusterIP": "10.96.0.7", "clusterIPs": ["10.96.0.7", "fd00::7"], "ports": ports});
    known.add(Copied::Service, "web", json!({"spec": spec}));
    known.headless("db", "db", json!({"ports": [{"name": "sql", "port": 5432, "targetPort": "sql"}]}));
    known.headless("peers", "db", json!({"publishNotReadyAddresses": true}));
    known.headless("empty", "none", json!({}));
    known.pod("db-0", &["10.1.0.1", "fd01::1"], "True");
    known.pod("db-1", &["10.1.0.2"], "False");
    known.add(Copied::Service, "manual", json!({"spec": {"clusterIP": "None"}}));
    let endpoints = json!([
        {"addresses": ["10.9.0.1"], "hostname": "one"}, {"addresses": ["10.9.0.2"], "conditions": {"ready": false}},
    ]);
    let labels = json!({"kubernetes.io/service-name": identity().copy_name("shop", "manual")});
    known.add(Copied::Slice, "manual-1", json!({"metadata": {"labels": labels}, "endpoints": endpoints}));
    known
}

fn name(text: &str) -> Name {
    Name::from_ascii(format!("{}.", text.replace('@', "shop.svc.dev.test"))).unwrap()
}

fn query(text: &str, kind: RecordType) -> Message {
    let mut query = Message::new(0, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(name(text), kind));
    query
}

fn boundary() -> Boundary {
    Boundary::new(["host.test"])
}

fn resolved(known: &Known, query: &[u8]) -> Option<Answer> {
    let (api_ip, dns_ip) = ("10.96.0.1".parse().ok(), "10.96.0.53".parse().ok());
    let mut answer = Answer::begin(query)?;
    answer.resolve(&Zone { domain: &name("dev.test"), catalog: known, api_ip, dns_ip }, &boundary());
    Some(answer)
}

fn begun(query: &Message) -> Answer {
    resolved(&known(), &query.to_vec().unwrap()).unwrap()
}

fn sent(answer: Answer, transport: Transport) -> Message {
    Message::from_vec(&answer.encode(transport).unwrap()).unwrap()
}

/// The records' data, or why there is none. `@` stands for the namespace's domain.
fn summary(answer: Answer) -> String {
    if answer.is_open() {
        return "forwarded".into();
    }
    let (code, reply) = (answer.code_name(), sent(answer, Transport::Tcp));
    let mut parts: Vec<String> = reply.answers.iter().map(|record| record.data.to_string()).collect();
    parts.extend((code != "NOERROR").then(|| code.into()));
    parts.extend(reply.authorities.iter().map(|record| record.record_type().to_string()));
    parts.join(", ").replace("shop.svc.dev.test.", "@")
}

#[test]
fn an_endpoint_lists_a_hundred_ports_at_most_and_any_port_by_its_name() {
    let mut known = known();
    let ports: Value = (1..=300).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    known.headless("wide", "db", json!({"ports": ports}));
    let ask = |name| summary(resolved(&known, &query(name, SRV).to_vec().unwrap()).unwrap());
    assert_eq!(ask("10-1-0-1.wide.@").split(", ").count(), 100);
    assert_eq!(ask("_p300._tcp.wide.@"), "0 100 300 10-1-0-1.wide.@, 0 100 300 fd01--1.wide.@");
}

#[test]
fn names_have_the_records_of_the_specification() {
    for (asked, kind, expected) in [
        ("web.@", A, "10.96.0.7"),
        ("WEB.Shop.SVC.dev.TEST", AAAA, "fd00::7"),
        ("web.@", MX, "SOA"),
        ("web.@", SRV, "0 100 80 web.@"),
        ("_http._tcp.web.@", SRV, "0 100 80 web.@"),
        ("_http._tcp.web.@", A, "SOA"),
        ("_tcp.web.@", SRV, "SOA"),
        ("_http._udp.web.@", SRV, "NXDOMAIN, SOA"),
        ("_ftp._tcp.web.@", SRV, "NXDOMAIN, SOA"),
        ("x.web.@", A, "NXDOMAIN, SOA"),
        ("example.com.@", A, "NXDOMAIN, SOA"),
        ("web.other.svc.dev.test", A, "NXDOMAIN, SOA"),
        ("@", A, "SOA"),
        ("links.svc.dev.test", A, "SOA"),
        ("other.svc.dev.test", A, "NXDOMAIN, SOA"),
        ("web.dev.test", A, "NXDOMAIN, SOA"),
        ("db.@", A, "10.1.0.1"),
        ("db-0.db.@", AAAA, "fd01::1"),
        ("10-1-0-1.db.@", A, "10.1.0.1"),
        ("db-1.db.@", A, "NXDOMAIN, SOA"),
        ("_sql._tcp.db.@", SRV, "0 100 5433 db-0.db.@"),
        ("peers.@", A, "10.1.0.1, 10.1.0.2"),
        ("db-0.peers.@", A, "NXDOMAIN, SOA"),
        ("peers.@", SRV, "0 100 0 10-1-0-1.peers.@, 0 100 0 10-1-0-2.peers.@, 0 100 0 fd01--1.peers.@"),
        ("empty.@", A, "NXDOMAIN, SOA"),
        ("manual.@", A, "10.9.0.1"),
        ("one.manual.@", A, "10.9.0.1"),
        ("10-1-0-2.shop.pod.dev.test", A, "10.1.0.2"),
        ("10-1-0-2.other.pod.dev.test", A, "NXDOMAIN, SOA"),
        ("10-1-0-3.shop.pod.dev.test", A, "NXDOMAIN, SOA"),
        ("kubernetes.default.svc.dev.test", A, "10.96.0.1"),
        ("kube-dns.kube-system.svc.dev.test", A, "10.96.0.53"),
        ("dns-version.dev.test", TXT, "1.1.0"),
        ("inside.@", A, "web.@, 10.96.0.7"),
        ("inside.@", CNAME, "web.@"),
        ("x.inside.@", A, "NXDOMAIN, SOA"),
        ("outside.@", A, "forwarded"),
        ("7.0.96.10.in-addr.arpa", PTR, "web.@"),
        ("1.0.96.10.in-addr.arpa", PTR, "kubernetes.default.svc.dev.test."),
        ("1.0.1.10.in-addr.arpa", PTR, "db-0.db.@, 10-1-0-1.peers.@"),
        ("1.0.9.10.in-addr.arpa", PTR, "one.manual.@"),
        ("7.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.d.f.ip6.arpa", PTR, "web.@"),
    ] {
        assert_eq!(summary(begun(&query(asked, kind))), expected, "{asked} {kind}");
    }
    assert_eq!(begun(&query("loop.@", A)).code_name(), "SERVFAIL");
}

#[test]
fn nothing_about_the_host_is_asked_upstream() {
    for (asked, kind, expected) in [
        ("example.com", A, "forwarded"),
        ("printer.office.local", A, "forwarded"),
        ("9.113.0.203.in-addr.arpa", PTR, "forwarded"),
        ("kubernetes.default.svc.HOST.test", A, "NXDOMAIN, SOA"),
        ("any.any.svc.cluster.local", SRV, "NXDOMAIN, SOA"),
        ("spy.@", A, "kube-dns.kube-system.svc.host.test., NXDOMAIN, SOA"),
        ("10.0.96.10.in-addr.arpa", PTR, "NXDOMAIN, SOA"),
        ("1.0.64.100.IN-ADDR.arpa", PTR, "NXDOMAIN, SOA"),
        ("9.113.0.203.in-addr.arpa", TXT, "NXDOMAIN, SOA"),
        ("09.113.0.203.in-addr.arpa", PTR, "NXDOMAIN, SOA"),
        ("96.10.in-addr.arpa", PTR, "NXDOMAIN, SOA"),
        ("a.0.0.0.0.6.a.0.f.f.f.f.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.ip6.arpa", PTR, "NXDOMAIN, SOA"),
        ("example.com", AXFR, "REFUSED"),
    ] {
        assert_eq!(summary(begun(&query(asked, kind))), expected, "{asked} {kind}");
    }
}

#[test]
fn nothing_about_the_host_comes_back() {
    let finished = |asked: &str, kind, data: Option<RData>| {
        let mut reply = Message::response(0, OpCode::Query);
        reply.add_answers(data.map(|data| Record::from_rdata(name(asked), 30, data)));
        reply.add_authority(Record::from_rdata(name("host.test"), 30, RData::NS(rdata::NS(name("ns.host.test")))));
        let mut answer = begun(&query(asked, kind));
        answer.finish(Some(reply), &boundary());
        summary(answer)
    };
    let (public, pointer) = ("9.113.0.203.in-addr.arpa", |target| Some(RData::PTR(rdata::PTR(name(target)))));
    assert_eq!(finished(public, PTR, pointer("example.com")), "example.com.");
    assert_eq!(finished(public, PTR, pointer("x.team-b.svc.host.test")), "NXDOMAIN");
    assert_eq!(finished(public, PTR, None), "NXDOMAIN");
    for target in ["x.team-b.svc.cluster.local", "10.0.96.10.in-addr.arpa"] {
        assert_eq!(finished("example.com", A, Some(RData::CNAME(rdata::CNAME(name(target))))), "NXDOMAIN");
    }
    assert_eq!(finished("outside.@", A, Some(RData::A("192.0.2.1".parse().unwrap()))), "example.com., 192.0.2.1");
}

#[test]
fn a_pods_resolv_conf_gives_the_upstream_and_the_hosts_domain() {
    let conf =
        ResolvConf::parse("# x\nsearch a.svc.host.test svc.host.test host.test\nnameserver 10.96.0.10\nnameserver ?");
    assert_eq!(
        conf,
        ResolvConf { servers: vec!["10.96.0.10:53".parse().unwrap()], cluster_domains: vec!["host.test".into()] }
    );
}

#[test]
fn an_answer_fits_what_the_client_takes_and_says_when_it_is_cut() {
    let mut known = Known::default();
    known.headless("db", "db", json!({}));
    (0..100).for_each(|n| known.pod(&format!("db-{n}"), &[&format!("10.1.0.{n}")], "True"));
    for (payload, transport, limit, whole) in [
        (None, Transport::Udp, 512, false),
        (Some(4096), Transport::Udp, 1232, false),
        (None, Transport::Tcp, 2000, true),
    ] {
        let mut query = query("Db.@", A);
        query.edns = payload.map(|size| Edns::new().set_max_payload(size).clone());
        let bytes = resolved(&known, &query.to_vec().unwrap()).unwrap().encode(transport).unwrap();
        let reply = Message::from_vec(&bytes).unwrap();
        assert!(bytes.len() <= limit && (whole || bytes.len() > limit - 32), "{} of {limit}", bytes.len());
        assert_eq!((reply.metadata.truncation, reply.answers.len() == 100), (!whole, whole));
        assert_eq!(reply.edns.is_some(), payload.is_some());
        assert!(reply.queries[0].name.eq_case(&name("Db.@")));
    }

    known.0.truncate(11);
    let reply = sent(resolved(&known, &query("db.@", SRV).to_vec().unwrap()).unwrap(), Transport::Udp);
    assert_eq!((reply.metadata.truncation, reply.answers.len(), reply.additionals.len()), (false, 10, 0));
}

#[test]
fn odd_queries_get_their_own_codes() {
    let code = |change: fn(&mut Message)| {
        let mut query = query("web.@", A);
        change(&mut query);
        let answer = resolved(&known(), &query.to_vec().unwrap())?;
        Some(u16::from(sent(answer, Transport::Udp).metadata.response_code))
    };
    assert_eq!(code(|query| query.metadata.message_type = MessageType::Response), None);
    assert_eq!(code(|query| query.metadata.op_code = OpCode::Notify), Some(ResponseCode::NotImp.into()));
    assert_eq!(code(|query| query.queries.clear()), Some(ResponseCode::FormErr.into()));
    assert_eq!(code(|query| query.queries[0].query_class = DNSClass::CH), Some(ResponseCode::Refused.into()));
    assert_eq!(code(|query| query.edns = Some(Edns::new().set_version(1).clone())), Some(ResponseCode::BADVERS.into()));
}

#[test]
fn the_list_of_aliases_is_bounded_and_holds_only_names() {
    let alias = |name: &str, target: &str| {
        object(json!({"metadata": {"name": name}, "spec": {"type": "ExternalName", "externalName": target}}))
    };
    let services = [alias("a", "example.com."), alias("b", "x\nshop/c y"), alias("c d", "x"), named("plain")];
    assert_eq!(aliases::list(services.iter()), "shop/a example.com\n");
    let many: Vec<Object> = (0..5000).map(|n| alias(&format!("s{n}"), "example.com")).collect();
    assert!((60_000..=65_536).contains(&aliases::list(many.iter()).len()));
}

#[test]
fn only_a_pod_with_both_names_has_one_in_dns() {
    let name = |spec: Value| to_json(&pod_name(&parse(spec)));
    assert_eq!(name(json!({"containers": [], "hostname": "db-0", "subdomain": "db"})), "db-0.db");
    assert_eq!(name(json!({"containers": [], "subdomain": "db"})), Value::Null);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_query_is_ignored_or_answered_within_a_datagram(
        damage in prop::collection::vec((0..60usize, any::<u8>()), 1..4), length in 8..80usize,
    ) {
        let mut bytes = query("_sql._tcp.db.@", SRV).to_vec().unwrap();
        let size = bytes.len();
        damage.into_iter().for_each(|(at, byte)| bytes[at % size] = byte);
        bytes.truncate(length);
        if let Some(answer) = resolved(&known(), &bytes) {
            let reply = answer.encode(Transport::Udp).unwrap();
            prop_assert!(reply.len() <= 512 && reply[..2] == bytes[..2]);
        }
    }
}
