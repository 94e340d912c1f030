//! One compaction: the survey, the new base, the new mark, and deleting what they replace.

use keyfold_log::{DRAFT_SUFFIX, Error, Record, Result};
use keyfold_runtime::check_cancelled;

use super::survey::{Effort, Survey};
use super::survivors::Survivors;
use crate::appender::Appender;
use crate::base::BaseWriter;
use crate::cursor::Cursor;
use crate::folder::{self, BASE, Folder, SEGMENT};
use crate::forecast::Forecast;
use crate::frame::ENDS_BATCH;
use crate::locks::Mode;
use crate::mark::{Mark, Point};
use crate::session::Session;
use crate::{recovery, upgrade};

pub(crate) fn compact_fully(appender: &Appender) -> Result<()> {
    let folder = &appender.folder;
    upgrade::store_of(appender)?;
    let _kept = folder::keep_files(&folder.dir, &folder.identity.name, Mode::Exclusive, &folder.options)?;
    compact(appender, Effort::Full)
}

/// The caller has the exclusive right to delete the log's files.
pub(super) fn compact(appender: &Appender, effort: Effort) -> Result<()> {
    let folder = &*appender.folder;
    let mark = match effort {
        // The base then ends with a segment, and leaves no dead start of one on disk.
        Effort::Draining => Session::start(appender).and_then(|mut it| it.roll().map(|()| it.mark))?,
        _ => recovery::committed(folder, None)?.mark,
    };
    remove_drafts(folder)?;
    let now = folder.options.clock.now_ms();
    let survey = Survey::take(folder, &mark, effort, now)?;
    let rewrite = survey.end.offset > 0 && (effort == Effort::Full || survey.is_worthwhile());
    let base = rewrite.then(|| write_base(folder, &mark, &survey, now)).transpose()?;
    let mut session = Session::start(appender).inspect_err(|error| {
        if rewrite && matches!(error, Error::Interrupted(_)) {
            // No mark names the new base. If it stays, the next compaction replaces it.
            let _ = folder.options.files.remove(&folder::numbered(&folder.dir, mark.generation + 1, BASE));
        }
    })?;
    let arrived = session.mark.weight().saturating_sub(mark.weight());
    let mut extra_weight = session.mark.forecast.extra_weight;
    if let Some(NewBase { purged_end, extra_weight: of_base }) = base {
        extra_weight = extra_weight.saturating_sub(survey.extra_weight).saturating_add(of_base);
        if survey.end.offset == session.mark.end.offset {
            session.roll()?;
        }
        session.mark =
            Mark { generation: mark.generation + 1, base_end: survey.end.offset, purged_end, ..session.mark };
    }
    let size: u64 = folder.files_of(&session.mark)?.iter().map(|(_, len)| len).sum();
    session.mark.sealed_bytes = size - session.mark.end.byte;
    // The base may end inside a segment, whose start is then dead but stays on disk. The next compaction is due at
    // twice `surveyed`, so only half of the dead bytes count. Otherwise each round could be longer than the last.
    let first_segment = folder.segments_of(&session.mark)?.first().map(|&(segment, _)| segment);
    let dead = if rewrite && first_segment == Some(survey.end.segment) { survey.end.byte } else { 0 };
    let surveyed = size.saturating_add(extra_weight).saturating_sub(arrived.saturating_add(dead / 2));
    let futile_deletes = if effort == Effort::Draining && !rewrite { mark.forecast.deletes } else { 0 };
    let spent_deletes = if rewrite { survey.deletes } else { futile_deletes };
    let deletes = session.mark.forecast.deletes.saturating_sub(spent_deletes);
    let forecast = Forecast { surveyed, extra_weight, deletes, ..Forecast::EMPTY };
    session.mark.forecast = survey.revise(forecast, futile_deletes);
    session.leave_journal()?;
    session.publish_durably()?;
    session.remove_old_links()?;
    let published = session.mark;
    drop(session);
    remove_superseded(folder, &published)
}

/// Deletes what a compaction that was killed has left.
fn remove_drafts(folder: &Folder) -> Result<()> {
    let mut drafts = folder::names(&folder.dir)?.into_iter().filter(|name| name.ends_with(DRAFT_SUFFIX));
    drafts.try_for_each(|name| folder.options.files.remove(&folder.dir.join(name)))
}

/// Deletes the files that no mark from `mark` on relies on. Readers keep those that they have open.
fn remove_superseded(folder: &Folder, mark: &Mark) -> Result<()> {
    let remove =
        |number, extension| folder.options.files.remove(&folder::numbered(&folder.dir, number, extension));
    let first_needed = folder.segments_of(mark)?.first().map_or(0, |&(segment, _)| segment);
    let segments = folder::numbers(&folder.dir, SEGMENT)?.into_iter();
    segments
        .take_while(|&segment| segment < first_needed)
        .try_for_each(|segment| remove(segment, SEGMENT))?;
    let bases = folder::numbers(&folder.dir, BASE)?.into_iter();
    bases.filter(|&base| base != mark.generation).try_for_each(|base| remove(base, BASE))
}

struct NewBase {
    /// The offset past the last purged tombstone.
    purged_end: u64,
    extra_weight: u64,
}

/// Writes the next generation of the compacted part.
fn write_base(folder: &Folder, mark: &Mark, survey: &Survey, now: i64) -> Result<NewBase> {
    let (files, tuning) = (&folder.options.files, folder.options.tuning);
    let path = folder::numbered(&folder.dir, mark.generation + 1, BASE);
    let mut survivors = Survivors::new(survey.records, tuning.compaction_keys, || files.draft(&path));
    for_each_record(folder, mark, survey.end, |record| survivors.push(record.key.unwrap_or_default()))?;
    let mut survives = survivors.finish()?;
    let history = (survey.end, survey.lineage.clone());
    let mut base = BaseWriter::new(&folder.options, &path, folder.identity.id, history, survey.bytes)?;
    let mut purged_end = mark.purged_end;
    let mut tombstones = folder.settings()?.tombstone_retention(now);
    for_each_record(folder, mark, survey.end, |record| {
        let timestamp = tombstones.lasting_timestamp(&record);
        if survives.next() == Some(false) {
            return Ok(());
        }
        if record.value.is_none() && record.offset < survey.purge_end {
            purged_end = purged_end.max(record.offset + 1);
            return Ok(());
        }
        base.push(Record { timestamp, ..record })
    })?;
    base.finish().map(|extra_weight| NewBase { purged_end, extra_weight })
}

fn for_each_record(
    folder: &Folder,
    mark: &Mark,
    end: Point,
    mut visit: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    let mut cursor = Cursor::at_start(folder, mark)?;
    while let Some((frame, after)) = cursor.next(folder, mark)? {
        check_cancelled()?;
        frame.try_for_each(&mut visit)?;
        if frame.head.has(ENDS_BATCH) && after.offset >= end.offset {
            break;
        }
    }
    Ok(())
}
