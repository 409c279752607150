//! Requests whose answer is passed on as it comes: a log, or a connection that changes protocol.

use http::{HeaderMap, Method, Response, StatusCode};
use hyper::body::Incoming;

use super::{ApiError, Call, Client, url::object_path};
use crate::{Key, Kind};

impl Client {
    /// Calls an object's subresource and returns the answer unread, whatever its status. After a 101,
    /// `hyper::upgrade::on` gives the connection.
    ///
    /// It stores nothing, so a standby may use it. The deadline covers only the answer's head.
    pub async fn relay(
        &self,
        method: Method,
        (kind, key, subresource): (&Kind, &Key, &str),
        query: &[(&str, String)],
        headers: HeaderMap,
    ) -> Result<Response<Incoming>, ApiError> {
        // Not a `Query`, which leaves out empty values: a command's argument may be one.
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let call = Call::new(method, format!("{}?{query}", object_path(kind, key, Some(subresource))?)).accept("*/*");
        let mut request = call.request(false)?;
        request.headers_mut().extend(headers);
        let mut measured = self.shared.metrics.start(&call.method);
        let answer = tokio::time::timeout(self.timeout, self.shared.transport.send(request)).await;
        let response = answer.map_err(|_| ApiError::Timeout(self.timeout))??;
        measured.answered(response.status());
        if response.status() == StatusCode::FORBIDDEN {
            self.shared.forbidden.notify_one();
        }
        Ok(response)
    }
}
