//! The timeline and the profile.

use crate::common::*;
use crate::*;
use serde_json::Value;

#[test]
fn the_timeline_and_the_profile_show_the_same_work_across_a_swap() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timeline.json");
    let (session, device) = open("vulkan");
    let (scope, kernel) = (session.scope(), add_kernel(&device));
    scope.start_timeline(&path).unwrap();
    scope.start_profile().unwrap();

    let buffer = upload(&device, &[0; 4096]);
    add(&device, kernel, buffer, 1).unwrap();
    download(&device, buffer, 4096);
    session.swap("vulkan").unwrap();
    add(&device, kernel, buffer, 1).unwrap();
    let profile = scope.stop_profile().unwrap();
    scope.stop_timeline().unwrap();

    let timeline: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap();
    let named = |category: &str, name: &str| {
        Vec::from_iter(
            events.iter().filter(|event| event["cat"] == category && event["name"] == name),
        )
    };
    let (calls, kernels) = (named("call", "run"), named("kernel", "add"));
    assert_eq!((calls.len(), kernels.len(), named("call", "swap").len()), (2, 2, 1));
    assert!(!named("submit", "submit").is_empty());
    for (call, kernel) in calls.iter().zip(&kernels) {
        assert!(call["ts"].as_f64() < kernel["ts"].as_f64() && call["tid"] != kernel["tid"]);
    }
    let track = events.iter().find(|event| event["tid"] == kernels[0]["tid"]).unwrap();
    assert_eq!(track["args"]["name"], format!("GPU: {}", device.properties().unwrap().name()));

    let microseconds: f64 = kernels.iter().map(|event| event["dur"].as_f64().unwrap()).sum();
    let row = profile.kernels["add"];
    assert_eq!((row.count, row.nanoseconds), (2, (microseconds * 1e3).round() as u64));
    let table = profile.to_string();
    assert!(table.lines().nth(1).unwrap().starts_with("add "), "{table}");
    assert!(table.contains("upload") && table.contains("download"), "{table}");
}

#[test]
fn a_long_timeline_is_whole_json_before_it_is_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timeline.json");
    let (session, device) = open("null");
    session.scope().start_timeline(&path).unwrap();
    for _ in 0..3000 {
        device.free(device.allocate(1).unwrap()).unwrap();
    }
    let timeline: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(timeline["traceEvents"].as_array().unwrap().len() > 2000);
}

#[test]
fn a_label_takes_the_place_of_a_name_also_after_a_swap() {
    let (session, device) = open("vulkan");
    let [first, second] = [(); 2].map(|()| add_kernel(&device));
    device.label_kernel(first, "early").unwrap();
    session.scope().start_profile().unwrap();
    device.label_kernel(second, "late").unwrap();
    let buffer = upload(&device, &[0; 4096]);
    add(&device, first, buffer, 1).unwrap();
    session.swap("vulkan").unwrap();
    [first, second].into_iter().for_each(|kernel| add(&device, kernel, buffer, 1).unwrap());
    let profile = session.scope().stop_profile().unwrap();
    let counts = Vec::from_iter(profile.kernels.iter().map(|(name, row)| (&name[..], row.count)));
    assert_eq!(counts, [("early", 2), ("late", 1)]);
    assert!(!profile.to_string().contains('#'), "{profile}");
}
