//! The mutable map beside `BTreeMap`, imbl and blart.

use keyfold_benches::{Line, Report, Sample, heap_bytes, seconds};
use keyfold_index::{Direction, Map};

use crate::peers::{BTree, Blart, Hashed, Imbl, Store};
use crate::workload::{self, Workload, digest, number};

/// Something to measure on any map, which gives `N` figures.
trait Trial<const N: usize> {
    fn run<S: Store>(&self) -> [f64; N];

    fn samples<S: Store>(&self, report: &Report) -> (&'static str, [Sample; N]) {
        let runs: Vec<_> = (0..report.options.runs(3)).map(|_| self.run::<S>()).collect();
        (S::NAME, std::array::from_fn(|figure| Sample::of(runs.iter().map(|run| run[figure]))))
    }

    fn ordered_peers(&self, report: &Report) -> [(&'static str, [Sample; N]); 3] {
        [self.samples::<BTree>(report), self.samples::<Imbl>(report), self.samples::<Blart>(report)]
    }
}

/// `line` beside whichever peer has the lowest `figure`.
fn beside_best<const N: usize>(line: Line, peers: &[(&str, [Sample; N])], figure: usize) -> Line {
    let best = peers.iter().min_by(|a, b| a.1[figure].median.total_cmp(&b.1[figure].median)).expect("a peer");
    line.beside(format!("{} (best of {})", best.0, peers.len()), best.1[figure])
}

fn loaded<S: Store>(workload: &Workload) -> S {
    let mut map = S::default();
    workload.load(|key, value| map.insert(key, value));
    map
}

fn scan(map: &impl Store, direction: Direction) -> u64 {
    let mut sum = 0;
    map.scan(direction, |key, value| sum += digest(key, value));
    sum
}

struct Basics<'a>(&'a Workload);

const BASICS: [(&str, &str); 5] = [
    ("put", "ns a key"),
    ("get", "ns a key"),
    ("scan", "ns a key"),
    ("reverse scan", "ns a key"),
    ("memory", "bytes a key"),
];
const PUT: usize = 0;
const GET: usize = 1;
const SCAN: usize = 2;
const MEMORY: usize = 4;

impl Trial<5> for Basics<'_> {
    fn run<S: Store>(&self) -> [f64; 5] {
        let (workload, before) = (self.0, heap_bytes());
        let shuffled = |repeat| {
            let mut map = S::default();
            workload.load_shuffled(repeat, |key, value| map.insert(key, value));
            map
        };
        let earlier: f64 = (1..workload.repeats).map(|repeat| seconds(|| shuffled(repeat)).0).sum();
        let (last, map) = seconds(|| loaded::<S>(workload));
        [
            workload.per_key(earlier + last),
            workload.time_gets(|key| map.get(key).map(number)),
            workload.time_scan(|| scan(&map, Direction::Forward)),
            workload.time_scan(|| scan(&map, Direction::Reverse)),
            (heap_bytes() - before) as f64 / workload.keys.len() as f64,
        ]
    }
}

/// Put, get, scan and memory. A `standard` shape has targets, and is also set beside `BTreeMap` and
/// a hash table.
pub fn basics(report: &mut Report, workload: &Workload, standard: bool) {
    let trial = Basics(workload);
    let (_, ours) = trial.samples::<Map>(report);
    let map: Map = loaded(workload);
    let runs = 0..report.options.runs(3);
    let batched = Sample::of(runs.map(|_| workload.time_batched_gets(|keys| map.get_batch(keys))));
    drop(map);
    let peers = trial.ordered_peers(report);

    let line = |figure: usize| {
        Line::cost(format!("map {}: {}", BASICS[figure].0, workload.name), BASICS[figure].1, ours[figure])
    };
    let batched = Line::cost(format!("map get, batched: {}", workload.name), "ns a key", batched);
    // A batched get may meet the target for gets.
    let singles_suffice = beside_best(line(GET), &peers, GET).ratio() >= Some(2.0);
    for figure in 0..BASICS.len() {
        let line = beside_best(line(figure), &peers, figure);
        report.add(if standard && (figure != GET || singles_suffice) { line.target(2.0) } else { line });
    }
    let batched = beside_best(batched, &peers, GET);
    report.add(if standard && !singles_suffice { batched.target(2.0) } else { batched });
    if !standard {
        return;
    }
    let ((btree, btree_figures), (hashed, hashed_figures)) = (peers[0], trial.samples::<Hashed>(report));
    if workload.repeats == 1 {
        for figure in [PUT, GET, MEMORY] {
            report.add(line(figure).beside(btree, btree_figures[figure]).target(2.0));
        }
    } else {
        let mut list = Vec::new();
        workload.load(|key, value| list.push((key.to_vec(), value.to_vec())));
        let walk = || std::hint::black_box(&list).iter().map(|(key, value)| digest(key, value)).sum();
        let walks = Sample::of((0..report.options.runs(3)).map(|_| workload.time_scan(walk)));
        report.add(line(SCAN).beside("a `Vec` of pairs (the limit)", walks));
        report.add(line(PUT).beside(hashed, hashed_figures[PUT]));
    }
    report.add(line(GET).beside(hashed, hashed_figures[GET]));
}

struct Changes<'a> {
    workload: &'a Workload,
    hot_keys: Vec<Vec<u8>>,
}

impl Trial<3> for Changes<'_> {
    fn run<S: Store>(&self) -> [f64; 3] {
        let Self { workload, hot_keys } = self;
        let (mut map, value) = (loaded::<S>(workload), vec![7; workload.value_len]);
        let updates = workload.time(|| hot_keys.iter().for_each(|key| map.update(key, &value)));
        assert!(hot_keys.iter().all(|key| map.get(key) == Some(&value)));
        let churn = workload.time_probes(|| {
            for keys in workload.probes.chunks(workload.keys.len() / 2) {
                keys.iter().for_each(|key| assert!(map.remove(key)));
                keys.iter().for_each(|key| map.insert(key, &value));
            }
        });
        let (removal, ()) = seconds(|| workload.keys.iter().for_each(|key| assert!(map.remove(key))));
        assert_eq!(scan(&map, Direction::Forward), 0);
        [updates, churn, removal * 1e9 / workload.keys.len() as f64]
    }
}

/// Skewed updates and deletes.
pub fn changes(report: &mut Report, workload: &Workload) {
    let trial = Changes { workload, hot_keys: workload::zipf(&workload.keys) };
    let ((_, ours), peers) = (trial.samples::<Map>(report), trial.ordered_peers(report));
    for (figure, work) in ["Zipf updates", "delete and put back", "delete"].into_iter().enumerate() {
        let line = Line::cost(format!("map {work}: {}", workload.name), "ns a key", ours[figure]);
        report.add(beside_best(line, &peers, figure));
    }
}

struct Snapshots<'a> {
    workload: &'a Workload,
    every: usize,
}

impl Trial<1> for Snapshots<'_> {
    fn run<S: Store>(&self) -> [f64; 1] {
        let (mut map, mut held, mut puts) = (S::default(), S::default(), 0);
        let (time, ()) = seconds(|| {
            self.workload.load(|key, value| {
                map.insert(key, value);
                puts += 1;
                if puts % self.every == 0 {
                    held = map.clone();
                }
            });
        });
        self.workload.time_gets(|key| map.get(key).map(number));
        [time * 1e9 / puts as f64]
    }
}

/// Puts while a snapshot is held. Only imbl has snapshots too.
pub fn snapshots(report: &mut Report, workload: &Workload) {
    for every in [1, 1000] {
        let trial = Snapshots { workload, every };
        let ((_, [ours]), (peer, [theirs])) = (trial.samples::<Map>(report), trial.samples::<Imbl>(report));
        let work = format!("map put, a snapshot every {every}: {}", workload.name);
        report.add(Line::cost(work, "ns a key", ours).beside(peer, theirs));
    }
}
