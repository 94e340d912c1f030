//! A shop's events, as nested and irregular JSON.
//!
//! Fields are optional, and come in another order from each kind of client. `device.version` and `error.code`
//! are numbers in some rows and text in others, and `props` is a map with a long tail of rare keys.

use std::io::Write;

use anyhow::Result;
use fastrand::Rng;

use crate::dataset::Column;

/// DuckDB is told the whole shape, so that it stores each nested field as a column.
pub const COLUMNS: [Column; 12] = [
    ("id", "VARCHAR"),
    ("time", "BIGINT"),
    ("type", "VARCHAR"),
    ("session", "VARCHAR"),
    ("duration_ms", "INTEGER"),
    (
        "user",
        "STRUCT(id INTEGER, name VARCHAR, plan VARCHAR, verified BOOLEAN, address STRUCT(country VARCHAR, city VARCHAR))",
    ),
    (
        "device",
        "STRUCT(os VARCHAR, version JSON, mobile BOOLEAN, screen STRUCT(width INTEGER, height INTEGER))",
    ),
    ("page", "STRUCT(path VARCHAR, referrer VARCHAR, query VARCHAR)"),
    (
        "cart",
        "STRUCT(currency VARCHAR, total DECIMAL(15,2), items STRUCT(sku VARCHAR, qty INTEGER, price DECIMAL(15,2))[])",
    ),
    ("error", "STRUCT(code JSON, message VARCHAR, retried BOOLEAN)"),
    ("tags", "VARCHAR[]"),
    ("props", "MAP(VARCHAR, JSON)"),
];

const TYPES: [&str; 7] = ["view", "click", "scroll", "search", "add_to_cart", "purchase", "error"];
const SYSTEMS: [&str; 5] = ["Android", "iOS", "Windows", "macOS", "Linux"];
const SCREENS: [(u32, u32); 6] =
    [(390, 844), (412, 915), (820, 1180), (1366, 768), (1920, 1080), (2560, 1440)];
const FIRST_NAMES: [&str; 10] =
    ["Anna", "Li", "Omar", "Zoë", "Priya", "José", "Tom", "Søren", "美咲", "Олена"];
const LAST_NAMES: [&str; 8] =
    ["Smith", "Müller", "O'Brien", "Nguyen", "García", "Okafor", "Kowalski", "佐藤"];
const PLACES: [[&str; 3]; 9] = [
    ["US", "Chicago", "USD"],
    ["US", "San José", "USD"],
    ["DE", "Köln", "EUR"],
    ["GB", "Leeds", "GBP"],
    ["BR", "São Paulo", "BRL"],
    ["IN", "Pune", "INR"],
    ["JP", "大阪", "JPY"],
    ["PL", "Łódź", "PLN"],
    ["NO", "Tromsø", "NOK"],
];
const WORDS: [&str; 12] =
    ["boots", "tent", "kettle", "lamp", "wool", "jacket", "stove", "rope", "map", "flask", "café", "sale"];

/// The names of an object's fields, and their JSON.
type Members = Vec<(&'static str, String)>;

/// Writes `rows` events in the order of their times. A user has about 100 of them, and a session about 3.
pub fn write(out: &mut impl Write, rows: u64) -> Result<()> {
    let (mut random, mut time) = (Rng::with_seed(16), 1_767_225_600_000_u64);
    let mut sessions = Vec::from_iter((0..200).map(|_| random.u64(..)));
    for _ in 0..rows {
        time += random.u64(1..2000);
        let session = &mut sessions[random.usize(..200)];
        if random.u32(..3) == 0 {
            *session = random.u64(..);
        }
        writeln!(out, "{}", event(&mut random, time, *session, *session % (rows / 100)))?;
    }
    Ok(())
}

fn event(random: &mut Rng, time: u64, session: u64, user_id: u64) -> String {
    let (kind, system) = (*skewed(random, &TYPES), *skewed(&mut Rng::with_seed(session), &SYSTEMS));
    let place = skewed(&mut Rng::with_seed(!user_id), &PLACES);
    let longest = 1 << random.u32(6..16);
    let mut members = vec![
        ("id", text(format!("{time:011x}{:09x}", random.u64(..1 << 36)))),
        ("time", time.to_string()),
        ("type", text(kind)),
        ("session", text(format!("{session:016x}"))),
        ("duration_ms", random.u32(..longest).to_string()),
        ("device", device(&mut Rng::with_seed(!session), system)),
    ];
    if !session.is_multiple_of(11) {
        members.push(("user", user(user_id, place)));
    }
    if random.u32(..10) != 0 {
        members.push(("page", page(random, kind)));
    }
    match kind {
        "add_to_cart" | "purchase" => members.push(("cart", cart(random, place[2]))),
        "error" => members.push(("error", error(random))),
        _ => {}
    }
    if random.u32(..3) == 0 {
        members.push(("tags", list((0..random.u32(..4)).map(|_| text(skewed(random, &WORDS))))));
    }
    if random.u32(..4) == 0 {
        members.push(("props", props(random)));
    }
    // One client sorts its fields, and a rare one keeps them in a hash map.
    match system {
        "iOS" => members.sort(),
        "Linux" => random.shuffle(&mut members),
        _ => {}
    }
    object(members)
}

fn user(id: u64, [country, city, _]: &[&str; 3]) -> String {
    let random = &mut Rng::with_seed(id);
    let name = format!("{} {}", skewed(random, &FIRST_NAMES), skewed(random, &LAST_NAMES));
    let mut members: Members = vec![("id", id.to_string()), ("name", text(name))];
    if random.bool() {
        members.push(("plan", text(skewed(random, &["free", "plus", "business"]))));
    }
    members.push(("verified", random.bool().to_string()));
    if random.u32(..5) != 0 {
        members.push(("address", object([("country", text(country)), ("city", text(city))])));
    }
    object(members)
}

fn device(random: &mut Rng, system: &str) -> String {
    let (major, is_mobile) = (random.u32(10..18), matches!(system, "Android" | "iOS"));
    let version =
        if system == "Android" { major.to_string() } else { text(format!("{major}.{}", random.u32(..7))) };
    let mut members: Members =
        vec![("os", text(system)), ("version", version), ("mobile", is_mobile.to_string())];
    if random.u32(..4) != 0 {
        let (width, height) = SCREENS[random.usize(..3) + if is_mobile { 0 } else { 3 }];
        members.push(("screen", object([("width", width.to_string()), ("height", height.to_string())])));
    }
    object(members)
}

fn page(random: &mut Rng, kind: &str) -> String {
    let path = format!("/shop/{}/{}", skewed(random, &WORDS), random.u32(..20_000));
    let referrer =
        *skewed(random, &[None, Some("https://search.example/"), Some("https://news.example/outdoors")]);
    let mut members: Members = vec![("path", text(path)), ("referrer", referrer.map_or("null".into(), text))];
    if kind == "search" {
        let [first, second] = [(); 2].map(|()| skewed(random, &WORDS));
        let phrases = [format!("{first} {second}"), format!("\"{first} {second}\""), format!("{first} ⛺")];
        members.push(("query", text(skewed(random, &phrases))));
    }
    object(members)
}

fn cart(random: &mut Rng, currency: &str) -> String {
    let (money, mut total) = (|cents: u32| format!("{}.{:02}", cents / 100, cents % 100), 0);
    let items = list((0..random.u32(1..5)).map(|_| {
        let (sku, quantity) = (random.u32(..20_000), *skewed(random, &[1, 2, 3, 6]));
        let price = 99 + sku * 7919 % 300 * 50;
        total += quantity * price;
        object([
            ("sku", text(format!("SKU-{sku:05}"))),
            ("qty", quantity.to_string()),
            ("price", money(price)),
        ])
    }));
    object([("currency", text(currency)), ("total", money(total)), ("items", items)])
}

fn error(random: &mut Rng) -> String {
    let (code, message) = match random.u32(..3) {
        0 => ("404".into(), format!("no item \"SKU-{:05}\"", random.u32(..))),
        1 => (
            "500".into(),
            format!("TypeError: cart is undefined\n\tat total (app.js:{})", random.u32(..9000)),
        ),
        _ => (text("E_CACHE"), format!(r"cannot write C:\Temp\shop\{:x}.tmp", random.u32(..))),
    };
    object([("code", code), ("message", text(message)), ("retried", random.bool().to_string())])
}

/// A few of 2,000 keys, of which the first are common and most are rare.
fn props(random: &mut Rng) -> String {
    let mut numbers = Vec::from_iter((0..random.u32(1..4)).map(|_| 2000_f64.powf(random.f64()) as u32));
    numbers.sort_unstable();
    numbers.dedup();
    object(numbers.into_iter().map(|number| {
        let value = match number % 3 {
            0 => random.bool().to_string(),
            1 => text(skewed(random, &["control", "a", "b"])),
            _ => format!("{:.3}", random.f64()),
        };
        (format!("exp_{number}"), value)
    }))
}

/// One of `choices`, the earlier ones more often.
fn skewed<'a, T>(random: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[random.usize(..choices.len()).min(random.usize(..choices.len()))]
}

fn text(text: impl AsRef<str>) -> String {
    serde_json::Value::from(text.as_ref()).to_string()
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}

fn object(members: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let members = members.into_iter().map(|(name, value)| format!("{}:{value}", text(name)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}
