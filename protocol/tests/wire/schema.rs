//! Generates `schema/`.

use std::collections::BTreeSet;

use ac_protocol::{
    ErrorCode, Fault, Frame,
    agents::{Bindings, Inventory},
    channel::{Control, Opening},
    coding::{Content, FollowUp, Report, Runtimes, Sessions, Verdict},
    job::{JobAnswer, JobRef, JobSpec},
    pairing::{DeviceCode, DeviceRequest, OAuthError, RevokeRequest, Token, TokenRequest},
};
use schemars::{SchemaGenerator, schema_for};
use serde_json::{Value, json};

use crate::assert_checked_in;

/// The `type` of every frame.
pub fn frame_types() -> BTreeSet<String> {
    constants(&schema_for!(Frame).as_value()["oneOf"], "/properties/type/const")
}

/// Every error code that has a name.
pub fn error_codes() -> BTreeSet<String> {
    constants(&schema_for!(ErrorCode).as_value()["anyOf"], "/const")
}

fn constants(variants: &Value, pointer: &str) -> BTreeSet<String> {
    let variants = variants.as_array().unwrap().iter();
    variants.filter_map(|variant| Some(variant.pointer(pointer)?.as_str()?.to_owned())).collect()
}

/// Bodies carry no tag, so they have no common root: each is reached by its name in `$defs`.
fn bundle(title: &str, mut generator: SchemaGenerator) -> Value {
    let definitions = generator.take_definitions(true);
    json!({ "$schema": generator.settings().meta_schema, "title": title, "$defs": definitions })
}

#[test]
fn the_frame_schema_is_current() {
    assert_checked_in("schema/frames.json", &json!(schema_for!(Frame)));
}

#[test]
fn the_job_schema_is_current() {
    let mut generator = SchemaGenerator::default();
    generator.subschema_for::<JobSpec>();
    generator.subschema_for::<JobRef>();
    generator.subschema_for::<JobAnswer>();
    generator.subschema_for::<Fault>();
    generator.subschema_for::<FollowUp>();
    generator.subschema_for::<Verdict>();
    generator.subschema_for::<Content>();
    generator.subschema_for::<Report>();
    generator.subschema_for::<Sessions>();
    generator.subschema_for::<Runtimes>();
    generator.subschema_for::<Bindings>();
    generator.subschema_for::<Inventory>();
    assert_checked_in("schema/jobs.json", &bundle("Bodies of the job verbs", generator));
}

#[test]
fn the_channel_schema_is_current() {
    let mut generator = SchemaGenerator::default();
    generator.subschema_for::<Opening>();
    generator.subschema_for::<Control>();
    assert_checked_in(
        "schema/channels.json",
        &bundle("A channel's opening and messages", generator),
    );
}

#[test]
fn the_pairing_schema_is_current() {
    let mut generator = SchemaGenerator::default();
    generator.subschema_for::<DeviceRequest>();
    generator.subschema_for::<DeviceCode>();
    generator.subschema_for::<TokenRequest>();
    generator.subschema_for::<Token>();
    generator.subschema_for::<RevokeRequest>();
    generator.subschema_for::<OAuthError>();
    assert_checked_in("schema/pairing.json", &bundle("Bodies of pairing", generator));
}
