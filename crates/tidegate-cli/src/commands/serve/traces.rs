//! Where spans go, from OpenTelemetry's usual variables.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderName, HeaderValue};
use tidegate::Collector;

use crate::client::variable;

pub(super) fn collector() -> Result<Option<Collector>> {
    let from_base = |base: String| format!("{}/v1/traces", base.trim_end_matches('/'));
    let Some(url) = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT").map(from_base))
    else {
        return Ok(None);
    };
    ensure!(
        reqwest::Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")),
        "the OTLP endpoint must be a URL like http://localhost:4318"
    );
    let listed = variable("OTEL_EXPORTER_OTLP_TRACES_HEADERS")
        .or_else(|| variable("OTEL_EXPORTER_OTLP_HEADERS"))
        .unwrap_or_default();
    let headers = listed.split(',').filter(|pair| !pair.trim().is_empty()).map(header);
    let headers =
        headers.collect::<Option<_>>().context("the OTLP headers must be like name=value,name=value")?;
    let service = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "tidegate".into());
    Ok(Some(Collector { url, headers, service }))
}

fn header(pair: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = pair.split_once('=')?;
    let value: Vec<u8> = percent_decode_str(value.trim()).collect();
    Some((name.trim().parse().ok()?, HeaderValue::from_bytes(&value).ok()?))
}
