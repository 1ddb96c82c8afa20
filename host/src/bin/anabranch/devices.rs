//! `anabranch devices`

use anabranch::Device;
use serde_json::json;

use crate::report::Report;

pub fn list() -> Report {
    let mut report = Report::default();
    let mut devices = Vec::new();
    let mut unavailable = Vec::new();
    for device in Device::available() {
        report.line(&device.name(), device.description());
        devices.push(json!({ "name": device.name(), "description": device.description(), "streams": device.default_streams() }));
    }
    for missing in Device::unavailable() {
        report.line(&missing.name, format_args!("unavailable: {}", missing.reason));
        unavailable.push(json!({ "name": missing.name, "reason": missing.reason }));
    }
    report.field("devices", devices);
    report.field("unavailable", unavailable);
    report
}
