use anyhow::{Result, ensure};
use serde_json::json;

use super::{apply_example, await_reason, heading, readiness, seen, show, step};
use crate::Client;

const CART: [&str; 3] = ["ZService", "shop", "cart"];

/// A ZService and the shared objects become a Deployment, and its status follows the pods. Needs a simulated node.
pub fn zservice(host: &Client) -> Result<()> {
    heading("zservice: a short ZService and shared templates become a Deployment");
    apply_example(host, "host", "zservice/1-platform.yaml")?;
    apply_example(host, "host", "zservice/2-cart.yaml")?;
    let service = await_reason(host, CART, "Available")?;
    let deployment = host.get("Deployment", "shop", "cart")?;
    let [ready, all] = ["/status/readyReplicas", "/spec/replicas"].map(|field| show(&deployment, field));
    seen("host", format!("Deployment cart: {ready} of {all} ready"));
    let pod = &deployment["spec"]["template"]["spec"];
    for (source, pointer, expected) in [
        ("image, from project and registry", "/containers/0/image", "images.example.com/shop/cart:1.4.2"),
        ("requests, from the template", "/containers/0/resources/requests", "128Mi"),
        ("hosts, from the custom host", "/hostAliases", "db.example.com"),
    ] {
        let value = show(pod, pointer);
        ensure!(value.contains(expected), "{pointer} is {value}");
        seen("host", format!("  {source}: {value}"));
    }
    seen("host", readiness(&service));

    for (text, version, reason) in [
        ("Ask for a version that cannot be pulled", "missing", "ImagePullBackOff"),
        ("Go back to the version that works", "1.4.2", "Available"),
    ] {
        step(text);
        host.patch("ZService", "shop", "cart", &json!({"spec": {"version": version}}))?;
        seen("host", readiness(&await_reason(host, CART, reason)?));
    }
    Ok(())
}
