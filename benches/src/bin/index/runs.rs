//! Runs in memory-mapped files, beside fst.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use anyhow::Result;
use fst::Streamer;
use keyfold_benches::{Line, Report, Sample, seconds};
use keyfold_index::{Cursor, Direction, KeyRange, Layers, Markers, Run, RunBuilder};

use crate::workload::{Workload, digest, number};

type Rows = [(Vec<u8>, Vec<u8>)];

fn sorted(workload: &Workload) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rows = Vec::new();
    workload.load(|key, value| rows.push((key.to_vec(), value.to_vec())));
    rows.sort_unstable();
    // A copy lies in memory in its own order.
    rows.clone()
}

fn map_run(path: &Path) -> keyfold_index::Result<Run> {
    // SAFETY: the file is in a folder of our own, and is not written while the run lives.
    unsafe { Run::map(path) }
}

fn write_run<'a>(path: &Path, rows: impl IntoIterator<Item = &'a (Vec<u8>, Vec<u8>)>) -> Run {
    let write = || -> Result<Run> {
        let mut builder = RunBuilder::new(File::create(path)?);
        rows.into_iter().try_for_each(|(key, value)| builder.push(key, Some(value)))?;
        builder.finish()?;
        Ok(map_run(path)?)
    };
    write().expect("the run is written")
}

/// fst holds only a number for each key, where the run holds the whole value.
fn write_fst(path: &Path, rows: &Rows) -> fst::Map<memmap2::Mmap> {
    let write = || -> Result<_> {
        let mut builder = fst::MapBuilder::new(BufWriter::new(File::create(path)?))?;
        rows.iter().try_for_each(|(key, value)| builder.insert(key, number(value)))?;
        builder.finish()?;
        // SAFETY: the file is in a folder of our own, and is not written while the map lives.
        Ok(fst::Map::new(unsafe { memmap2::Mmap::map(&File::open(path)?)? })?)
    };
    write().expect("the fst is written")
}

fn scan(mut cursor: Cursor) -> u64 {
    let mut sum = 0;
    while let Some((key, value)) = cursor.next_row().expect("the run is whole") {
        sum += digest(key, value);
    }
    sum
}

fn scan_fst(fst: &fst::Map<memmap2::Mmap>) -> u64 {
    let (mut sum, mut stream) = (0, fst.stream());
    while let Some((key, value)) = stream.next() {
        sum += digest(key, &value.to_le_bytes());
    }
    sum
}

/// Building, reading and opening. `get_target` is the ratio to fst that gets should reach.
pub fn basics(report: &mut Report, workload: &Workload, get_target: Option<f64>) -> Result<()> {
    let (folder, rows) = (tempfile::tempdir()?, sorted(workload));
    let [run_path, fst_path, small_path] = ["run", "fst", "small"].map(|name| folder.path().join(name));
    let runs = report.options.runs(3);
    let sample = |time: &dyn Fn() -> f64| Sample::of((0..runs).map(|_| time()));
    let line = |work, unit, ours: Sample| Line::cost(format!("run {work}: {}", workload.name), unit, ours);
    let per_key = |total: f64| total / rows.len() as f64;

    let build = sample(&|| per_key(seconds(|| write_run(&run_path, &rows)).0 * 1e9));
    let (fst_build, fst) = seconds(|| write_fst(&fst_path, &rows));
    report.add(line("build", "ns a key", build).beside("fst", per_key(fst_build * 1e9)));
    let run = map_run(&run_path)?;
    let size = line("size", "bytes a key", per_key(run.size() as f64).into());
    report.add(size.beside("fst (numbers for values)", per_key(fst.as_fst().size() as f64)));

    // Both are read once before they are timed.
    workload.time_gets(|key| run.get(key).expect("the run is whole").map(number));
    fst.as_fst().verify()?;
    let gets = sample(&|| workload.time_gets(|key| run.get(key).expect("the run is whole").map(number)));
    let fst_gets = sample(&|| workload.time_gets(|key| fst.get(key)));
    let gets = line("get", "ns a key", gets).beside("fst", fst_gets);
    report.add(if let Some(target) = get_target { gets.target(target) } else { gets });
    let batched =
        sample(&|| workload.time_batched_gets(|keys| run.get_batch(keys).expect("the run is whole")));
    report.add(line("get, batched", "ns a key", batched).beside("fst", fst_gets));
    let fst_scan = sample(&|| workload.time_scan(|| scan_fst(&fst)));
    for (work, direction) in [("scan", Direction::Forward), ("reverse scan", Direction::Reverse)] {
        let ours = sample(&|| workload.time_scan(|| scan(run.cursor(&KeyRange::all(), direction))));
        report.add(line(work, "ns a key", ours).beside("fst, forward", fst_scan));
    }

    if workload.repeats == 1 {
        write_run(&small_path, &rows[..1000]);
        let open = |path: &Path, len: usize| {
            let open = || (0..1000).for_each(|_| assert_eq!(map_run(path).expect("a run").len(), len as u64));
            sample(&|| seconds(open).0 * 1e3)
        };
        let opening = line("open and close", "µs", open(&run_path, rows.len()));
        report.add(opening.beside("a run of 1,000 keys", open(&small_path, 1000)).target(0.5));
    }
    Ok(())
}

/// Reading and merging five runs whose keys interleave, beside one run of them all.
pub fn layers(report: &mut Report, workload: &Workload) -> Result<()> {
    let (folder, rows) = (tempfile::tempdir()?, sorted(workload));
    let [five, one] = [5, 1].map(|count| {
        let share = |run| rows.iter().filter(move |(_, value)| number(value) % count == run);
        Layers::new(
            [],
            (0..count).map(|run| write_run(&folder.path().join(format!("{count}-{run}")), share(run))),
        )
    });
    let gets =
        |layers: &Layers| workload.time_gets(|key| layers.get(key).expect("the runs are whole").map(number));
    // Both are read once before they are timed.
    gets(&five);
    gets(&one);
    let everything = |layers: &Layers| layers.cursor(&KeyRange::all(), Direction::Forward);
    let merge = |layers: &Layers| {
        let mut builder = RunBuilder::new(io::sink());
        builder.extend(everything(layers), Markers::Keep).expect("the runs are whole");
        assert_eq!(builder.len(), rows.len() as u64);
        builder.finish().expect("a sink takes anything");
    };
    let mut add = |work, time: &dyn Fn(&Layers) -> f64| {
        let [five, one] =
            [&five, &one].map(|layers| Sample::of((0..report.options.runs(3)).map(|_| time(layers))));
        report.add(
            Line::cost(format!("five layers, {work}: {}", workload.name), "ns a key", five)
                .beside("one run", one),
        );
    };
    add("get", &gets);
    add("scan", &|layers| workload.time_scan(|| scan(everything(layers))));
    add("merge", &|layers| workload.time(|| merge(layers)));
    Ok(())
}
